from typing import TYPE_CHECKING

import click

from et_engine.model.scope import Scope
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.toolkit import columns

if TYPE_CHECKING:
    import polars as pl

    from et_engine.job.job import Job

_MOST_INDENT = 30


@click.command("tree")
@reads_traces(cluster=True)
@click.option("--depth", type=click.IntRange(0), metavar="N", help="Only N levels below the top.")
@click.option("--match", metavar="GLOB", help="Only nodes whose whole or shown name fits.")
@reports()
def command(request: Request, depth: int | None, match: str | None, out: Output) -> None:
    """List nodes in tree order, with the ids that --node takes.

    \b
    Examples:
      et-tui tree trace.json.gz --depth 3
      et-tui tree trace.json.gz --match 'aten::addmm' --json
    """
    import polars as pl

    from et_engine.analysis.listing import job_tree

    with request.opened() as job:
        frame = job_tree(job, request.scope, depth, match)
        if not job.has_times:
            frame = _with_replayed(job, request.scope, frame)
    if out.as_text and len(frame):
        levels = (frame["depth"] - frame["depth"].min()).clip(0, 0 if match else _MOST_INDENT)
        short = {name: columns.name(name) for name in frame["name"].unique()}
        names = ["  " * n + short[name] for n, name in zip(levels, frame["name"], strict=True)]
        frame = frame.with_columns(name=pl.Series(names))
    shown = [columns.ID, columns.KIND, columns.text("name", "name", 30, flex=1)]
    if job.has_times:
        shown += [columns.DURATION, columns.SELF]
        if job.has_streams:
            shown.append(columns.time("device_total_ns", "GPU"))
    if job.has_et:
        shown += [columns.REPLAYED, columns.Column("source_id", "ET id")]
    out.rows(frame, shown, "No node fits.")


def _with_replayed(job: "Job", scope: Scope, rows: "pl.DataFrame") -> "pl.DataFrame":
    import polars as pl

    from et_tui.subjects.replay.untimed import replayed_times

    found = []
    for times, _ in replayed_times(job, scope):
        place = times.trace.place
        ids = rows.filter(rank=place.rank)["id"]
        beneath = times.beneath_each(ids.to_numpy() - place.first_id)
        found.append(pl.DataFrame({"id": ids, "replayed_ns": beneath}))
    return rows.join(pl.concat(found), "id", "left", maintain_order="left") if found else rows
