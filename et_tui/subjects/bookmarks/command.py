import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.subjects.bookmarks.text import columns_for


@click.command("bookmarks")
@reads_traces()
@reports()
def command(request: Request, out: Output) -> None:
    """List the nodes that you bookmarked in the app, with their notes.

    \b
    Examples:
      et-tui bookmarks trace.json.gz
      et-tui bookmarks ranks/ --step 3 --json
    """
    from et_engine.browse import bookmarks

    with request.opened() as job:
        rows = bookmarks.of_job(job, request.scope)
    if_empty = "No bookmarks. Press m on a row of the tree in the app."
    out.rows(rows, columns_for(len(job.ranks) > 1), if_empty)
