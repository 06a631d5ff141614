import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.toolkit import columns

_ROOT = columns.Column("root", "ET root")
_NAME = columns.text("name", "name", flex=1)


@click.command("threads")
@reads_traces(cluster=True)
@reports()
def command(request: Request, out: Output) -> None:
    """List threads and streams, each with the id of its root node.

    \b
    Example:
      et-tui threads trace.json.gz
    """
    from et_engine.analysis.listing import job_threads

    with request.opened() as job:
        frame = job_threads(job, request.scope)
    if out.as_json:
        rows = [r | {key: _number(r[key]) for key in ("pid", "tid")} for r in frame.to_dicts()]
        out.json({"rows": rows})
        return
    shown = [columns.RANK, columns.PID, columns.TID, _NAME, columns.ID]
    if job.has_et:
        shown.append(_ROOT)
    shown.append(columns.EVENTS)
    if job.has_times:
        shown.append(columns.BUSY)
    out.rows(frame, shown)


def _number(text: str) -> int | str:
    """Pids and tids are numbers in nearly every file, and words in a few."""
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 21 else text
