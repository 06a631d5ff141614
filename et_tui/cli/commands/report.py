from pathlib import Path

import click

from et_engine.base.files import whole_file
from et_tui.console.options import Request, force_option, keep_header_option, reads_traces
from et_tui.console.output import Output
from et_tui.report import DEFAULT_ROWS


@click.command("report")
@reads_traces()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="OUT",
    help="The file to write; standard output by default.",
)
@click.option(
    "--to",
    type=click.Choice(["markdown", "html"]),
    help="The format; html if OUT ends in .html, and else markdown.",
)
@click.option(
    "--top", type=click.IntRange(1), default=DEFAULT_ROWS, metavar="N", help="Rows in each table."
)
@force_option
@keep_header_option
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON: the format, and OUT or the text."
)
def command(
    request: Request,
    output: Path | None,
    to: str | None,
    top: int,
    force: bool,
    keep_header: bool,
    as_json: bool,
) -> None:
    """Write the verdict, the findings and pictures as Markdown or as one HTML page.

    \b
    Examples:
      et-tui report trace.json.gz -o report.html
      et-tui report trace.json.gz --step 3 --top 5 > report.md
    """
    from et_engine.job.across import one_rank
    from et_engine.writers.existing import check_folder, check_outputs
    from et_tui.report import html, markdown
    from et_tui.report.content import Report

    to = to or ("html" if output and output.suffix.lower() in (".html", ".htm") else "markdown")
    if output:
        check_folder(output)
        check_outputs([output], request.inputs(), force)
    with request.opened() as job:
        if output:
            check_outputs([output], request.inputs(job), force)
        covers_job = request.scope.rank is None
        blocks = Report(job, *one_rank(job, request.scope), top, keep_header, covers_job).blocks()
    text = html.write(blocks) if to == "html" else markdown.write(blocks)
    if output:
        with whole_file(output, force=force) as scratch:
            scratch.write_text(text, "utf-8")
    if as_json:
        Output().json({"format": to, "path": output, "text": None if output else text})
    elif output:
        Output().line(f"Wrote {output}")
    else:
        click.echo(text.encode(), nl=False)
