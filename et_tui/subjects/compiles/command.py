import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.subjects.compiles import text
from et_tui.toolkit import columns


@click.command("compiles")
@reads_traces(cluster=True)
@reports()
def command(request: Request, out: Output) -> None:
    """List the frames that torch.compile compiled, how often, and their graph breaks.

    "again" counts the recompilations. "breaks" counts the runs that follow a graph break.

    \b
    Example:
      et-tui compiles trace.json.gz
    """
    from et_engine.analysis.compiles.across import job_compiled_frames

    with request.opened() as job:
        frames = job_compiled_frames(job, request.scope)
    ranks = [columns.RANK] if len(job.ranks) > 1 else []
    out.rows(frames, [*ranks, *text.COLUMNS, columns.Column("node", "id")], text.NOTHING)
    if out.as_text and text.lacks_lines(frames):
        out.line()
        out.paragraph("For functions and lines, use et-tui record, or with_stack=True.")
