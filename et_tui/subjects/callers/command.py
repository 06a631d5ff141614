from dataclasses import replace
from typing import TYPE_CHECKING

import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.toolkit import columns

if TYPE_CHECKING:
    import polars as pl

_FRAMES = {
    "own": "OWN",
    "modules": "MODULES",
    "none": "NONE",
    "all": "ALL",
    "libraries": "LIBRARIES",
}


@click.command("callers")
@reads_traces(cluster=True)
@click.option(
    "--of",
    "name",
    required=True,
    metavar="NAME",
    help="An op, kernel, module or frame, or a glob that fits one.",
)
@click.option("--depth", type=click.IntRange(1), default=3, metavar="N", help="Levels; default 3.")
@click.option(
    "--frames",
    type=click.Choice(list(_FRAMES)),
    default="own",
    help="The Python frames that count as callers; by default your own, and modules.",
)
@reports()
def command(request: Request, name: str, depth: int, frames: str, out: Output) -> None:
    """Show who calls an op or a kernel, bottom-up, and what it calls.

    \b
    Examples:
      et-tui callers trace.json.gz --of aten::copy_
      et-tui callers trace.json.gz --of '*flash_fwd*' --step 3 --depth 8
    """
    from et_engine.analysis.hotspots.callers import callers
    from et_engine.browse.tree import Frames

    with request.opened() as job:
        frame = callers(job, request.scope, name, depth, Frames[_FRAMES[frames]])
    if not out.as_text:
        out.rows(frame, ())
        return
    times = [c for c in (columns.SELF, columns.TOTAL, columns.DEVICE) if frame[c.key].sum()]
    for relation, title in (("caller", "called by"), ("callee", "calls")):
        rows = frame.filter(frame["relation"].is_in(["self", relation]))
        if len(rows) > 1 or relation == "caller":
            if relation == "callee":
                out.line()
            heading = replace(columns.NAME, title=title, format=str)
            out.table(_indented(rows), [heading, columns.CALLS, *times])


def _indented(rows: "pl.DataFrame") -> "pl.DataFrame":
    import polars as pl

    names = ["  " * depth + columns.name(name) for depth, name in rows["depth", "name"].rows()]
    return rows.with_columns(name=pl.Series(names))
