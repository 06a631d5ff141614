from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from et_engine.base.errors import TraceError
from et_engine.model.scope import Scope
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output, warn
from et_tui.console.progress import progress_bar
from et_tui.subjects.replay.flags import Flags, replay_options

if TYPE_CHECKING:
    from et_engine.job.job import Job
    from et_engine.replay.selection import ReplaySelection


def _ids(context: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    try:
        return [int(word) for word in text.split(",")] if text is not None else []
    except ValueError:
        raise click.BadParameter("give ids with commas between, such as 12,40.") from None


@click.command("replay")
@reads_traces(required=False)
@click.option("--nodes", callback=_ids, metavar="ID,ID", help="These subtrees, as one sequence.")
@click.option("--op", metavar="NAME", help="Every call of this op in the scope.")
@click.option("--kernel", metavar="NAME", help="Every op in the scope that launched this kernel.")
@click.option("--critical-path", is_flag=True, help="The ops on the scope's critical path.")
@click.option("--again", metavar="RUN", help="A stored run's ops and settings; flags override.")
@replay_options
@click.option("--calls", is_flag=True, help="Print a row for each call, not for each name.")
@click.option("--top", type=click.IntRange(0), default=20, metavar="N", help="Rows; 0 for all.")
@reports()
def command(
    request: Request,
    nodes: list[int],
    op: str | None,
    kernel: str | None,
    critical_path: bool,
    again: str | None,
    flags: Flags,
    calls: bool,
    top: int,
    out: Output,
) -> None:
    """Run the ops of a scope again with torch, on made-up data, and time them.

    The run is stored: `et-tui runs` lists and compares runs.

    \b
    Examples:
      et-tui replay trace.json.gz et.json.gz --step 3
      et-tui replay et.json.gz --op aten::addmm --dtype bfloat16 --export repro.py
      et-tui replay ranks/ --step 3 --mode comm
      et-tui replay --again last --threads 1
    """
    from et_engine.replay import selection, store
    from et_engine.replay.protocol import Settings
    from et_engine.replay.runner import Replayer
    from et_tui.subjects.replay.outputs import replay_with_outputs
    from et_tui.subjects.replay.printing import print_run

    if sum(map(bool, (nodes, op, kernel, critical_path, again))) > 1:
        raise click.UsageError("Give one of --nodes, --op, --kernel, --critical-path and --again.")
    if (nodes or again) and request.scope != Scope():
        raise click.UsageError("--nodes and --again name their ops, and take no scope flag.")
    if not request.paths and not again:
        raise click.UsageError("Give a TRACE, or --again with a stored run.")
    earlier = None
    if again:
        earlier = store.load(again)
        if not request.paths:
            request = replace(request, paths=tuple(map(Path, earlier.paths)))
            if gone := next((path for path in request.paths if not path.exists()), None):
                fix = f"Give its new place: `et-tui replay TRACE --again {earlier.id}`."
                raise TraceError(f"The trace of that run is no longer at {gone}.", fix)
    settings = flags.over(earlier.settings if earlier else Settings())
    with Replayer() as replayer:
        replayer.warm_up(settings)  # Torch loads while the trace does.
        with request.opened() as job:
            if earlier:
                chosen = selection.of_run(job, earlier)
            else:
                chosen = _select(job, request.scope, nodes, op, kernel, critical_path)
        with progress_bar() as progress:
            run = replay_with_outputs(
                replayer, chosen.within(job), settings, flags, progress, request.paths
            )
    try:
        is_stored = bool(store.save(run))  # First, since printing ends us if the pipe is closed.
    except TraceError as error:
        is_stored = False
        warn(f"The run was not stored. {error}")
    print_run(run, out, each_call=calls, top=top)
    if is_stored and out.as_text:
        out.line(f"Stored as run {run.id}.")


def _select(
    job: "Job", scope: Scope, nodes: list[int], op: str | None, kernel: str | None, on_path: bool
) -> "ReplaySelection":
    from et_engine.job.across import one_rank
    from et_engine.replay import selection

    if nodes:
        return selection.of_job_nodes(job, nodes)
    if name := op or kernel:
        return selection.of_hotspot(job, scope, "op" if op else "kernel", name)
    if on_path:
        return selection.of_critical_path(*one_rank(job, scope))
    return selection.of_job(job, scope)
