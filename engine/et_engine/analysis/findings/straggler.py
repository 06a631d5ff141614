"""One rank's diagnosis in the light of the other ranks."""

import polars as pl

from et_engine.analysis.findings.case import LEAST_SHARE, label
from et_engine.analysis.findings.diagnosis import FINDINGS, Diagnosis
from et_engine.analysis.findings.examine import located
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.serving import chief_phase
from et_engine.analysis.ranks.cause import held_up_by
from et_engine.analysis.ranks.survey import survey
from et_engine.base.units import duration
from et_engine.job.job import Job
from et_engine.model.scope import Scope


def with_straggler(job: Job, scope: Scope, own: Diagnosis) -> Diagnosis:
    """Add the straggler, if there is one, to the diagnosis of the rank and step of `scope`.

    For another rank the cost is this one's waiting, as far as the lateness explains it.
    """
    ranks, window_ns = survey(job, scope.phase).at_step(scope.step), own.verdict.window_ns
    if (late := ranks.straggler) is None or not window_ns:
        return own
    if scope.is_whole and chief_phase(whole := job.trace(scope.rank)):
        start, end = scope.window(whole)  # The verdict's is that of one phase.
        window_ns = end - start
    steps, is_own = max(1, len(ranks.steps)), late.rank == scope.rank
    cost = min(window_ns if is_own else own.waiting_ns, late.late_ns * steps)
    if cost < LEAST_SHARE * window_ns:
        return own
    trace = job.trace(late.rank)
    node = held_up_by(trace, late.node - trace.place.first_id, late.late_ns)
    finding = Finding(
        "straggler",
        f"{'This rank' if is_own else f'Rank {late.rank}'} keeps the others waiting",
        cost,
        node,
        f"It comes to the collectives {duration(late.late_ns)} after the median rank"
        f"{' in each step' if steps > 1 else ''}. Before the worst, it is in {label(trace, node)}.",
        "Even out the work between ranks, or check that rank's machine. `et-tui ranks` lists "
        "what it does that the others do not.",
    )
    row = trace.place.in_job(pl.DataFrame(located(trace, [finding], window_ns), FINDINGS))
    rows = pl.concat((row, own.findings)).sort(
        pl.col("cost_ns") == 0, "cost_ns", descending=True, maintain_order=True
    )
    return own._replace(findings=rows)
