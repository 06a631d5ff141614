import click

from et_tui import columns
from et_tui.cli.options import Request, reads_traces, replayed_times, reports
from et_tui.cli.output import Output

_MOST_INDENT = 30


@click.command("tree")
@reads_traces()
@click.option("--depth", type=click.IntRange(0), metavar="N", help="Only N levels below the top.")
@click.option("--match", metavar="GLOB", help="Only nodes whose whole name fits.")
@reports()
def command(request: Request, depth: int | None, match: str | None, out: Output) -> None:
    """List nodes in tree order, with the ids that --node takes.

    \b
    Examples:
      et-tui tree trace.json.gz --depth 3
      et-tui tree trace.json.gz --match 'aten::addmm' --json
    """
    import polars as pl

    trace = request.trace()
    frame = trace.tree(request.scope, depth=depth, match=match)
    if replayed := replayed_times(trace):
        frame = frame.with_columns(replayed_ns=replayed.beneath_each(frame["id"].to_numpy()))
    if out.as_text and len(frame):
        levels = (frame["depth"] - frame["depth"].min()).clip(0, 0 if match else _MOST_INDENT)
        short = {name: columns.name(name) for name in frame["name"].unique()}
        names = ["  " * n + short[name] for n, name in zip(levels, frame["name"], strict=True)]
        frame = frame.with_columns(name=pl.Series(names))
    shown = [columns.ID, columns.KIND, columns.text("name", "name", 30, flex=1)]
    if trace.has_times:
        shown += [columns.DURATION, columns.SELF]
        shown += [columns.time("device_total_ns", "GPU")] * trace.tracks["is_stream"].any()
    if trace.kind != "kineto":
        shown += [columns.REPLAYED, columns.Column("source_id", "ET id")]
    out.rows(frame, shown, "No node fits.")
