"""The facts that open every look at a trace."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.findings.across import job_diagnosis
from et_engine.analysis.gpu.device import DeviceTime, device_time
from et_engine.analysis.gpu.missing import missing_warning
from et_engine.analysis.hotspots.across import add_totals
from et_engine.analysis.hotspots.ranking import checked_ranking, ranked, totals
from et_engine.analysis.link_coverage import LinkCoverage, link_coverage
from et_engine.analysis.listing import counts
from et_engine.base.words import counted
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

TOP = 10
_MOST_WARNINGS = 3


class _RankFacts(NamedTuple):
    steps: pl.DataFrame
    counts: dict[str, int]
    device: DeviceTime | None
    link_counts: tuple[int, int]
    link: LinkCoverage | None
    ops: pl.DataFrame
    kernels: pl.DataFrame
    warnings: list[str]


def summary(job: Job, scope: Scope) -> dict[str, Any]:
    """The keys of `et-tui summary --json`, with frames for its lists of rows.

    Counts and times are summed over the ranks. The verdict and the findings are from their path.
    """
    rank_by = checked_ranking("op", None, job.has_times)
    facts = reduce(_added, (each for _, each in across(job, scope, _facts, rank_by)))
    linked, linkable = facts.link_counts
    for warning in facts.warnings[:_MOST_WARNINGS]:
        job.warn(warning)
    if rest := facts.warnings[_MOST_WARNINGS:]:
        job.warn(f"Device records are missing in {counted(len(rest), 'more rank')}.")
    diagnosis = job_diagnosis(job, scope)
    return {
        "kind": job.kind,
        "has_times": job.has_times,
        "ranks": job.ranks if scope.rank is None else [scope.rank],
        "steps": facts.steps,
        "steps_by": next(iter(facts.steps["found_by"]), None),
        "counts": facts.counts,
        "device": facts.device and facts.device._asdict(),
        "link_share": linked / linkable if linkable else None,
        "link": facts.link and facts.link._asdict(),
        "warnings": job.warnings,
        "verdict": diagnosis.verdict._asdict(),
        "findings": diagnosis.findings,
        "outlook": diagnosis.outlook and diagnosis.outlook._asdict(),
        "top_ops": ranked(facts.ops, "op", rank_by).head(TOP),
        "top_kernels": ranked(facts.kernels, "kernel", rank_by).head(TOP // 2),
    }


def _facts(trace: RankTrace, scope: Scope, rank_by: str) -> _RankFacts:
    return _RankFacts(
        trace.place.in_job(_steps(trace, scope)),
        counts(trace, scope),
        device_time(trace, scope),
        trace.table.link_counts or (0, 0),
        link_coverage(trace, scope),
        totals(trace, scope, "op", rank_by),
        totals(trace, scope, "kernel", rank_by),
        [warning] if (warning := missing_warning(trace)) else [],
    )


def _added(a: _RankFacts, b: _RankFacts) -> _RankFacts:
    device = a.device or b.device
    if a.device and b.device:
        device = DeviceTime.sum((a.device, b.device))
    return _RankFacts(
        pl.concat((a.steps, b.steps)),
        {key: count + b.counts[key] for key, count in a.counts.items()},
        device,
        (a.link_counts[0] + b.link_counts[0], a.link_counts[1] + b.link_counts[1]),
        a.link.plus(b.link) if a.link and b.link else a.link or b.link,
        add_totals((a.ops, b.ops), "op"),
        add_totals((a.kernels, b.kernels), "kernel"),
        a.warnings + b.warnings,
    )


def _steps(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """The scope's steps. For a node or an annotation, those that it has a part in."""
    steps = trace.steps if scope.step is None else trace.steps.filter(step=scope.step)
    if (scope.phase, scope.node, scope.annotation) != (None, None, None):
        held = np.unique(trace.col.step[scope.rows(trace)]).tolist()
        return steps.filter(pl.col("step").is_in(held))
    return steps
