import shutil
from typing import TYPE_CHECKING

import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output, warn
from et_tui.subjects.roofline import text as roofline_text

if TYPE_CHECKING:
    from et_engine.analysis.roofline.bounds import Roofline

_PLOT_SIZE = 78, 14


@click.command("roofline")
@reads_traces(cluster=True)
@click.option("--device", metavar="NAME", help="Use this device's peaks, such as H100-SXM.")
@click.option(
    "--peak-tflops",
    metavar="[TYPE=]N",
    multiple=True,
    help="The compute peak in TFLOP/s, for all types or for one, such as bf16=800.",
)
@click.option("--peak-tbps", metavar="N", help="The memory bandwidth in TB/s.")
@click.option("--top", type=click.IntRange(0), default=20, metavar="N", help="Rows; 0 for all.")
@reports()
def command(
    request: Request,
    device: str | None,
    peak_tflops: tuple[str, ...],
    peak_tbps: str | None,
    top: int,
    out: Output,
) -> None:
    """Hold each op and shape against the device's peaks: its bound, and the time to gain.

    \b
    Examples:
      et-tui roofline trace.json.gz --step 3
      et-tui roofline trace.json.gz --device H200
      et-tui roofline trace.json.gz --peak-tflops bf16=800 --peak-tbps 3 --json
    """
    from et_engine.analysis.roofline.across import job_roofline
    from et_engine.analysis.roofline.peaks import PRECISIONS, named

    tflops = roofline_text.parse_tflops(peak_tflops)
    bandwidth = None if peak_tbps is None else roofline_text.parse_peak(peak_tbps)
    chosen = None if device is None else named(device)
    with request.opened() as job:
        result = job_roofline(job, request.scope, chosen, tflops, bandwidth)
    peaks = result.peaks
    if unheld := result.rows["bound"].null_count():
        warn(
            f"{unheld:,} of {len(result.rows):,} shapes have no known peak on {peaks.name}. "
            "Pass --device, or --peak-tflops and --peak-tbps."
        )
    if out.as_text and len(result.rows):
        _picture(result, out)
    out.rows(
        result.rows.head(top) if top else result.rows,
        roofline_text.columns_of(result.rows),
        roofline_text.NOTHING,
        device=peaks.name,
        peak_tflops_per_s=dict(zip(PRECISIONS, peaks.tflops, strict=True)),
        peak_tb_per_s=peaks.tb_per_s,
        flops=result.flops,
        time_ns=result.time_ns,
        whole_ns=result.whole_ns,
    )


def _picture(result: "Roofline", out: Output) -> None:
    from et_tui.subjects.roofline.chart import chart_of
    from et_tui.subjects.roofline.plot import LEGEND, plot
    from et_tui.toolkit.widgets.lines import plain

    for number, line in enumerate(roofline_text.headline(result)):
        out.line(line, bold=number == 0)
    if chart := chart_of(result):
        width, height = _PLOT_SIZE
        lines = plot(chart, min(width, shutil.get_terminal_size().columns), height)
        for drawn in [(), *lines, *([[" " * 7, *LEGEND]] if chart.roofs else [])]:
            out.line(plain(drawn).rstrip())
    out.line()
