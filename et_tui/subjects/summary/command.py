from dataclasses import replace
from typing import TYPE_CHECKING

import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.subjects.findings.printing import print_findings, print_verdict
from et_tui.toolkit import columns

if TYPE_CHECKING:
    from et_engine.job.job import Job

_MOST_FINDINGS = 3


@click.command("summary")
@reads_traces(cluster=True)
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
    with request.opened() as job:
        from et_engine.analysis.findings import Outlook, Verdict
        from et_engine.analysis.hotspots.across import job_hotspots
        from et_engine.analysis.summary import TOP, summary
        from et_engine.job.across import one_rank
        from et_tui.subjects.summary.text import overview

        facts = summary(job, request.scope)
        step = request.scope.step
        if not request.scope.is_whole and len(facts["steps"]) == 1:
            step = facts["steps"]["step"].item()
        late, on_ranks, doubts = (
            _straggler(job, step, request.scope.phase) if len(job.ranks) > 1 else (None, "", [])
        )
        trace, scope = one_rank(job, request.scope)
        kernel_title, kernels = "kernel", facts["top_kernels"]
        if kernels.is_empty() and job.has_streams:  # Such as MTIA.
            kernel_title = "device work"
            kernels = job_hotspots(job, request.scope, "device").head(TOP // 2)
    if out.as_json:
        out.json(facts | {"straggler": late})
        return
    covered = replace(request.scope, node=scope.node).describe(trace)
    out.line(f"{job.label}: {facts['kind']}, {covered}", bold=True)
    out.line()
    print_verdict(out, Verdict(**facts["verdict"]), facts["ranks"])
    # One about memory costs no time, and displaces none that the last line adds up.
    shown = facts["findings"].filter((facts["findings"]["cost_ns"] > 0).cum_sum() <= _MOST_FINDINGS)
    if on_ranks and "straggler" not in shown["rule"]:
        out.line(on_ranks, bold=late is not None)
    for doubt in doubts:
        out.line(f"On the straggler: {doubt}" if "straggler" in shown["rule"] else doubt)
    print_findings(out, shown, facts["outlook"] and Outlook(**facts["outlook"]))
    if (more := len(facts["findings"]) - len(shown)) > 0:
        out.line()
        out.line(f"`et-tui findings` lists {more} more.")
    out.line()
    for title, text in overview(facts, trace).items():
        out.line(f"{title:<8}{text}")
    if len(ops := facts["top_ops"]):
        out.line()
        filled = [c for c in columns.present(columns.HOTSPOTS[1:], ops.columns) if ops[c.key].sum()]
        out.table(ops, [replace(columns.NAME, title="op"), *filled])
    if len(kernels):
        out.line()
        out.table(
            kernels, [replace(columns.NAME, title=kernel_title), columns.CALLS, columns.TOTAL]
        )


def _straggler(
    job: "Job", step: int | None, phase: str | None
) -> tuple[int | None, str, list[str]]:
    """The rank that the others wait for, if any, a sentence on it, and what weakens that."""
    from et_engine.analysis.ranks.survey import survey
    from et_tui.subjects.ranks.text import headline

    ranks = survey(job, phase).at_step(step)
    return ranks.straggler.rank if ranks.straggler else None, headline(ranks), ranks.doubts
