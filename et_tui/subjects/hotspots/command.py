import click
import polars as pl

from et_engine.analysis.hotspots.across import job_hotspots
from et_engine.analysis.hotspots.ranking import GROUPINGS, RANKINGS
from et_engine.browse.replayed import with_replayed
from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.subjects.hotspots import text

_IF_EMPTY = {
    "kernel": "No kernel in this scope. Copies, MTIA work and CUPTI ranges are under --by device.",
    "stall": "The launch queue never got 4 deep and then drained, so nothing stalled it.",
}


@click.command("hotspots")
@reads_traces(cluster=True)
@click.option("--by", type=click.Choice(list(GROUPINGS)), default="op", help="What a row is.")
@click.option(
    "--rank-by", type=click.Choice(list(RANKINGS)), help="The order; self time by default."
)
@click.option("--top", type=click.IntRange(0), default=20, metavar="N", help="Rows; 0 for all.")
@reports()
def command(request: Request, by: str, rank_by: str | None, top: int, out: Output) -> None:
    """Rank ops, kernels, modules, source lines or shapes by their cost.

    \b
    Examples:
      et-tui hotspots trace.json.gz
      et-tui hotspots trace.json.gz --by kernel --step 3 --top 5
    """
    with request.opened() as job:
        frame = job_hotspots(job, request.scope, by, rank_by)
        if by == "op" and not job.has_times:
            frame = _with_replayed(job, request.scope, frame, rank_by is None)
        if rank_by == "stall" and len(parts := split(job, request.scope)) > 1:
            job.warn(
                f"Stalls are ranked within a rank, and these are rank {parts[0].scope.rank}'s."
            )
    shown = text.filled(frame, RANKINGS.get(rank_by or ""))
    if_empty = _IF_EMPTY.get(rank_by or "") or _IF_EMPTY.get(by) or f"No {by} in this scope."
    if by == "kernel" and job.has_times and not job.has_streams:
        if_empty = "This trace has no kernels. Its ops are under --by op."
    out.rows(frame.head(top) if top else frame, shown, if_empty)


def _with_replayed(job: Job, scope: Scope, rows: pl.DataFrame, ranked: bool) -> pl.DataFrame:
    from et_tui.subjects.replay.untimed import replayed_times  # Only an ET needs replay imported.

    times = [each.by_name(own) for each, own in replayed_times(job, scope)]
    return with_replayed(rows, pl.concat(times), ranked=ranked) if times else rows
