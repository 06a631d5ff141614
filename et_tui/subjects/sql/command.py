import click

from et_engine.sql.across import job_query
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output, warn
from et_tui.subjects.sql.text import columns_for

_PRINTED = 100  # Rows of a table, unless --top says otherwise.


@click.command("sql")
@reads_traces()
@click.argument("text", metavar="QUERY")
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"Rows; 0 for all. A table has {_PRINTED} by default, and JSON and CSV have all.",
)
@reports()
def command(request: Request, text: str, top: int | None, out: Output) -> None:
    """Query the trace in SQL. SHOW TABLES lists the tables, and DESCRIBE the columns of one.

    \b
    Examples:
      et-tui sql trace.json.gz "SHOW TABLES"
      et-tui sql trace.json.gz "SELECT id, name, dur_ns FROM nodes ORDER BY dur_ns DESC LIMIT 5"
      et-tui sql trace.json.gz --step 3 "SELECT sum(flops) FROM ops WHERE counted" --json
    """
    most = _PRINTED if top is None and out.as_text else top
    with request.opened() as job:
        frame = job_query(job, request.scope, text, most + 1 if most else None)
    out.rows(frame.head(most) if most else frame, columns_for(frame), "No rows.")
    if most and len(frame) > most and top is None:
        warn(f"These are the first {most} rows. Pass --top 0 for all.")
