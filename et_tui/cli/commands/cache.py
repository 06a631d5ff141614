from datetime import datetime

import click

from et_engine.base import units
from et_tui.console.options import reports
from et_tui.console.output import Output
from et_tui.toolkit import columns

_USED = columns.Column("used", "last used", lambda at: f"{datetime.fromtimestamp(at):%F %R}")


@click.command("cache")
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
@click.option("--clear", is_flag=True, help="The same as the action `clear`.")
@reports()
def command(action: str, clear: bool, out: Output) -> None:
    """List or clear the cached indexes.

    ET_TUI_CACHE_DIR moves the cache, and ET_TUI_CACHE_GIB caps its size (20 by default).

    \b
    Examples:
      et-tui cache
      et-tui cache clear
    """
    from et_engine.base.files import cache_dir
    from et_engine.store import cache

    found, folder = cache.entries(), str(cache_dir())
    if cleared := clear or action == "clear":
        cache.clear()
    left = cache.entries()
    if not out.as_text or len(left):
        shown = [columns.text("source", "trace", flex=1), columns.BYTES, _USED]
        out.rows(left, shown, folder=folder)
    if out.as_text:
        count = len(found) - len(left) if cleared else len(found)
        size = sum(found["bytes"]) - sum(left["bytes"]) * cleared
        what = f"{count:,} {'index' if count == 1 else 'indexes'}, {units.size(size)}"
        out.line(f"Removed {what}, from {folder}." if cleared else f"{what}, in {folder}.")
