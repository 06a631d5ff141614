import re

import click

from et_engine.workers import tuning
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.subjects.memory.opener import has_snapshots, snapshots_in


def _moment(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    if value is None or value in ("peak", "end", "failure") or re.fullmatch("[0-9]{1,18}", value):
        return value
    raise click.BadParameter("Use peak, end, failure or an event's number.")


@click.command("memory")
@reads_traces(cluster=True)
@click.option("--device", metavar="NAME", help="Such as cuda:0 or cpu; by default the fullest GPU.")
@click.option(
    "--by",
    type=click.Choice(["site", "op", "module", "source"]),
    default="site",
    help="What a row is. A site is an op, its module and its line.",
)
@click.option(
    "--at",
    metavar="WHEN",
    callback=_moment,
    help="When to list what is live: peak, end, failure, or a snapshot's event number. By "
    "default the peak, or a snapshot's last failure. The end shows a leak.",
)
@click.option("--top", type=click.IntRange(0), default=20, metavar="N", help="Rows; 0 for all.")
@reports()
def command(
    request: Request, device: str | None, by: str, at: str | None, top: int, out: Output
) -> None:
    """Show the peak of memory, what is live there, and growth from step to step.

    Give a trace that was recorded with profile_memory=True, or CUDA memory snapshots.

    \b
    Examples:
      et-tui memory trace.json.gz
      et-tui memory trace.json.gz --step 3 --by module
      et-tui memory trace.json.gz --at end --by source --json
      et-tui memory snapshot.pickle
    """
    tuning.import_numpy()
    from et_engine.job.treeless import NoTree
    from et_tui.subjects.memory.printing import print_trace

    try:
        print_trace(request, out, device, by, at or "peak", top)
    except NoTree as error:
        if not has_snapshots(error.found):
            raise
        from et_tui.subjects.memory.snapshot.printing import print_snapshots

        snapshots = snapshots_in(error.found, request.scope, request.strict)
        print_snapshots(snapshots, out, request.scope.rank, device, by, at, top)
