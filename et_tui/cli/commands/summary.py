from dataclasses import replace
from typing import TYPE_CHECKING

import click

from et_tui import columns
from et_tui.cli.diagnosis import print_findings, print_verdict
from et_tui.cli.options import Request, reads_traces, reports
from et_tui.cli.output import Output
from et_tui.cli.progress import progress_bar

if TYPE_CHECKING:
    from et_engine.job import Job

_MOST_FINDINGS = 3


@click.command("summary")
@reads_traces()
@reports(csv=False)
def command(request: Request, out: Output) -> None:
    """Say why the step is slow, with the steps, the GPU's time and the top ops.

    \b
    Examples:
      et-tui summary trace.json.gz
      et-tui summary trace.json.gz --step 3 --json
    """
    summarise(request, out)


def summarise(request: Request, out: Output) -> None:
    job = request.job()  # First, so that reading does not wait for the imports below.
    from et_engine.analysis.findings import Verdict
    from et_engine.analysis.hotspots import hotspots
    from et_engine.analysis.summary import TOP, summary
    from et_tui.shown.summary_text import overview

    trace = request.trace(job)
    facts = summary(trace, request.scope)
    step = request.scope.step
    if not request.scope.is_whole and len(facts["steps"]) == 1:
        step = facts["steps"]["step"].item()
    late, on_ranks, doubts = _straggler(job, step) if len(job.ranks) > 1 else (None, "", [])
    if out.as_json:
        ranks = job.ranks if request.scope.rank is None else facts["ranks"]
        out.json(facts | {"ranks": ranks, "straggler": late})
        return
    out.line(f"{trace.label}: {facts['kind']}, {request.scope.describe(trace)}", bold=True)
    out.line()
    print_verdict(out, Verdict(**facts["verdict"]), facts["ranks"])
    shown = facts["findings"].head(_MOST_FINDINGS)
    if on_ranks and "straggler" not in shown["rule"]:
        out.line(on_ranks, bold=late is not None)
    for doubt in doubts:
        out.line(f"On the straggler: {doubt}" if "straggler" in shown["rule"] else doubt)
    print_findings(out, shown)
    if (more := len(facts["findings"]) - _MOST_FINDINGS) > 0:
        out.line()
        out.line(f"`et-tui findings` lists {more} more.")
    out.line()
    for title, text in overview(facts, trace, request.scope).items():
        out.line(f"{title:<8}{text}")
    ops, kernels = facts["top_ops"], facts["top_kernels"]
    if len(ops):
        out.line()
        filled = [c for c in columns.present(columns.HOTSPOTS[1:], ops.columns) if ops[c.key].sum()]
        out.table(ops, [replace(columns.NAME, title="op"), *filled])
    title = "kernel"
    if kernels.is_empty() and trace.has_times:  # Such as MTIA, whose work is not called kernels.
        title, kernels = "device work", hotspots(trace, request.scope, "device").head(TOP // 2)
    if len(kernels):
        out.line()
        out.table(kernels, [replace(columns.NAME, title=title), columns.CALLS, columns.TOTAL])


def _straggler(job: "Job", step: int | None) -> tuple[int | None, str, list[str]]:
    """The rank that the others wait for, if any, a sentence on it, and what weakens that."""
    from et_engine.survey import survey
    from et_tui.shown.ranks_text import headline

    with progress_bar() as progress:
        ranks = survey(job, progress).at_step(step)
    return ranks.straggler.rank if ranks.straggler else None, headline(ranks), ranks.doubts
