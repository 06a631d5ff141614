import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output, warn
from et_tui.subjects.tensors import text as tensors_text

_PRINTED = 20


@click.command("tensors")
@reads_traces()
@click.option("--edges", "as_edges", is_flag=True, help="List producers and consumers instead.")
@click.option("--tensor", type=int, metavar="N", help="List the ops that touch this tensor.")
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"Only the first N rows; 0 for all. A printed table has {_PRINTED} unless told.",
)
@reports()
def command(
    request: Request, as_edges: bool, tensor: int | None, top: int | None, out: Output
) -> None:
    """List an Execution Trace's tensors, largest first, or follow them from op to op.

    \b
    Examples:
      et-tui tensors run.et.json.gz --step 3
      et-tui tensors run.et.json.gz --tensor 12
      et-tui tensors run.et.json.gz run.kineto.json.gz --node 840 --edges
    """
    from et_engine.analysis.dataflow import edges, tensors, uses
    from et_engine.job.across import one_rank

    if as_edges and tensor is not None:
        raise click.UsageError("Give --edges or --tensor, not both.")
    with request.opened() as job:
        trace, scope = one_rank(job, request.scope)
    if len(job.ranks) > 1 and request.scope.rank is None and request.scope.node is None:
        warn(f"This covers rank {scope.rank} alone. Pass --rank for another.")
    if tensor is not None:
        rows, shown = uses(trace, scope, tensor), list(tensors_text.USES)
    elif as_edges:
        rows, shown = edges(trace, scope), list(tensors_text.EDGES)
    else:
        rows = tensors(trace, scope)
        shown = [tensors_text.NUMBER, *tensors_text.of_tensors(trace.has_times)]
    if top is None and out.as_text:
        top = _PRINTED
    first = trace.place.in_job(rows.head(top or len(rows)))
    out.rows(first, shown, "No tensors in this scope.", rank=scope.rank, total=len(rows))
    if out.as_text and len(first) < len(rows):
        out.line()
        out.line(f"These are {len(first):,} of {len(rows):,}. --top 0 shows all.")
