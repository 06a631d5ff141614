from pathlib import Path

import click

import et_tui
from et_engine.model.scope import Scope
from et_tui.cli.commands.open import show
from et_tui.console.options import Request, reports, scope_options
from et_tui.console.output import Output

_FILES = ("cpu.kineto.json.gz", "cpu.et.json.gz")


@click.command("demo")
@scope_options
@reports(csv=False)
def command(scope: Scope, out: Output) -> None:
    """Open the app on a sample: three steps of training a small transformer.

    \b
    Example:
      et-tui demo
    """
    package = Path(et_tui.__file__).parent
    # A wheel carries the samples inside the package; a checkout has them beside it.
    folder = package / "samples" if (package / "samples").is_dir() else package.parent / "samples"
    show(Request(tuple(folder / name for name in _FILES), scope, strict=False), out)
