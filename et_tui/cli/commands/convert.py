from pathlib import Path

import click

from et_tui.cli.options import Request, reads_traces, reports
from et_tui.cli.output import Output, warn

_FORMATS = ("chakra", "et+", "parquet", "chrome", "dot", "graphml", "collapsed")


@click.command("convert")
@reads_traces()
@click.option("--to", type=click.Choice(_FORMATS), required=True, help="The format to write.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    metavar="OUT",
    help="The file to write; for chakra, the PREFIX of PREFIX.RANK.et.",
)
@click.option(
    "--keep-header",
    is_flag=True,
    help="Also write the header's host names, environment variables and other keys.",
)
@reports(csv=False)
def command(request: Request, to: str, output: Path, keep_header: bool, out: Output) -> None:
    """Write a trace, or a scope of it, in another format.

    \b
    chakra     protobuf for ASTRA-sim, a file for each rank
    et+        an ET with times and kernels, a file for each rank
    parquet    the table of nodes
    chrome     JSON for Perfetto: a small slice of a huge trace
    dot        calls and tensors for Graphviz
    graphml    the same for networkx, Gephi or yEd
    collapsed  stacks for a flame graph

    \b
    Examples:
      et-tui convert run/ --to chakra -o sim/run
      et-tui convert run.kineto.json.gz run.et.json.gz --to et+ -o run_plus.json
      et-tui convert huge.json.gz --step 3 --to chrome -o step3.json
    """
    from et_engine.writers.convert import convert, targets

    job = request.job()
    for warning in job.trace(request.scope.rank).warnings:
        warn(warning)
    wanted = targets(job, request.scope, to, output)
    for target in wanted:
        request.check_output(target.path, job)
    files = []
    for written in convert(job, to, wanted, keep_header):
        for note in written.notes:
            warn(f"{written.path.name}: {note}")
        files.append(vars(written))
        if out.as_text:
            out.line(f"Wrote {written.count:,} {written.unit} to {written.path}")
    if out.as_json:
        out.json({"format": to, "files": files})
