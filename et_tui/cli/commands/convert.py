from pathlib import Path

import click

from et_engine.base.errors import TraceError
from et_tui.console.options import Request, force_option, keep_header_option, reads_traces, reports
from et_tui.console.output import Output, warn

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
@force_option
@keep_header_option
@reports(csv=False)
def command(
    request: Request, to: str, output: Path, force: bool, keep_header: bool, out: Output
) -> None:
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
    from et_engine.writers.convert import convert, leftovers, targets
    from et_engine.writers.existing import check_outputs

    with request.opened() as job:
        wanted = targets(job, request.scope, to, output)
        check_outputs((target.path for target in wanted), request.inputs(job), force)
        stale = leftovers(job, to, wanted, output, request.inputs(job), force)
        files = convert(job, to, wanted, force=force, keep_header=keep_header)
    for written in files:
        for note in written.notes:
            warn(f"{written.path.name}: {note}")
        if out.as_text:
            out.line(f"Wrote {written.count:,} {written.unit} to {written.path}")
    for path in stale:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise TraceError(f"Cannot remove {path}: {error.strerror}.") from error
        if out.as_text:
            out.line(f"Removed {path}, which was of an earlier run")
    if out.as_json:
        out.json({"format": to, "files": list(map(vars, files)), "removed": stale})
