import shutil
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from et_engine.model.scope import Scope
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output, warn

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.gpu.breakdown import GpuTime
    from et_engine.job.job import Job

_PIPED_WIDTH = 110


@click.command("gpu")
@reads_traces(cluster=True)
@click.option(
    "--by",
    type=click.Choice(["stream", "step", "delay"]),
    help="Only this table. With --csv, the default is stream.",
)
@reports()
def command(request: Request, by: str | None, out: Output) -> None:
    """Show where the GPU's time goes: by use, by cause of idleness, by stream and by step.

    \b
    Examples:
      et-tui gpu trace.json.gz
      et-tui gpu trace.json.gz --step 3 --json
      et-tui gpu trace.json.gz --by step --csv
    """
    from et_engine.analysis.gpu.across import gpu_time_by_rank
    from et_engine.analysis.gpu.breakdown import gpu_time
    from et_engine.analysis.gpu.missing import missing_warning
    from et_engine.job.across import one_rank
    from et_tui.subjects.gpu import text as gpu_text

    with request.opened() as job:
        ranks = gpu_time_by_rank(job, request.scope)
        rank, why = _rank_that_matters(job, request.scope, ranks)
        wanted = (
            replace(request.scope, rank=rank) if request.scope.annotation is None else request.scope
        )
        trace, scope = one_rank(job, wanted)
        gpu = gpu_time(trace, scope).in_job(trace.place)
        if warning := missing_warning(trace):
            job.warn(warning)
    among = gpu_text.among_ranks(ranks, rank, why) if len(ranks) > 1 else ""
    if among and not out.as_text:
        warn(among)
    tables = {"stream": gpu.streams, "step": gpu.steps, "delay": gpu.delays}
    if out.as_json:
        chosen = {f"{name}s": rows for name, rows in tables.items() if by in (None, name)}
        out.json(
            {"rank": gpu.rank, "total": gpu.total, **chosen, "devices": gpu.devices, "ranks": ranks}
        )
    elif out.as_csv:
        out.csv(tables[by or "stream"])
    else:
        if among:
            out.paragraph(among)
            out.line()
        _draw(gpu, by, out)


def _rank_that_matters(job: "Job", scope: Scope, ranks: "pl.DataFrame") -> tuple[int, str]:
    """The straggler, or else the rank that computes longest; and which of the two it is."""
    if len(ranks) > 1:
        from et_engine.analysis.ranks.survey import survey

        late = survey(job, scope.phase).at_step(scope.step).straggler
        if late and late.rank in ranks["rank"]:
            return late.rank, "which the others wait for"
    return ranks["rank"][ranks["compute_ns"].arg_max() or 0], "which computes longest"


def _draw(gpu: "GpuTime", by: str | None, out: Output) -> None:
    from et_tui.subjects.gpu import text as gpu_text
    from et_tui.toolkit.widgets.lines import plain

    width = shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns
    for line in gpu_text.overview(gpu, width):
        out.line(plain(line).rstrip())
    sections = {
        "stream": gpu_text.streams(gpu, width),
        "step": gpu_text.steps(gpu.steps, width),
        "delay": gpu_text.delays(gpu, width),
    }
    for name, section in sections.items():
        if by in (None, name) and len(section.rows):
            out.line()
            out.line(plain(section.heading).rstrip(), bold=True)
            for row in section.rows.iter_rows(named=True):
                out.line(plain(section.draw(row)).rstrip())
        elif by == name:
            out.line()
            out.line(f"This scope has no {name}s.")
