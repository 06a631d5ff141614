"""Run the rules on what a job's path spends in each rank, and merge what they find."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.across import job_path
from et_engine.analysis.critical_path.job.meetings import meetings_of
from et_engine.analysis.critical_path.job.path import JobPath
from et_engine.analysis.findings.bound import judge, without_verdict
from et_engine.analysis.findings.case import HEAVY_SHARE, LEAST_SHARE, JobPart
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.examine import (
    OF_STEPS,
    found_in,
    only_what_is_lost,
    rank_verdict,
    ranked,
)
from et_engine.analysis.findings.finding import Diagnosis, Verdict
from et_engine.analysis.findings.gains import Gains, Placed, rank_graphs
from et_engine.analysis.findings.job.graphs import job_graphs
from et_engine.analysis.findings.job.straggler import straggler
from et_engine.analysis.findings.rules import host, pauses, peak
from et_engine.analysis.findings.serving import chief_phase
from et_engine.analysis.ranks.survey import survey
from et_engine.base.units import duration, share
from et_engine.base.words import spell
from et_engine.job.across import one_rank
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

MOST_EXAMINED = 8
"""Ranks that the rules run on: those that hold most of the path. They stand for the rest."""
_NAMED_IN_TITLE = ("between_ops", "heavy_op", "heavy_kernel", "optimizer_loop")
_LEAST_SHARES = {
    "between_ops": pauses.NOTABLE_SHARE,
    "below_roofline": peak.LEAST_GAIN_SHARE,
    "dispatch": host.DISPATCH_SHARE,
    **dict.fromkeys(("heavy_op", "heavy_kernel", "memory_bound"), HEAVY_SHARE),
}
"""A rule holds its cost against one rank's part of the path. It must also pass in the whole."""


def examine_job(job: Job, scope: Scope, gains: bool) -> Diagnosis | None:
    """With the job's ids. None if the other ranks add nothing to what one says alone.

    If the scope names a rank, the findings are from that rank's own path, and their gains the
    job's. Where no path ties ranks together, both are of one rank, by default the lowest.
    """
    broad = replace(scope, rank=None)
    path = _tied_path(job, broad)
    if path and scope.rank is None:
        cases = _cases(job, path, broad)
    else:
        trace, scope = one_rank(job, scope)
        path = path if path and scope.rank in path.ranks else None
        if path is None and survey(job, scope.phase).at_step(scope.step).straggler is None:
            return None
        cases = [Causes(trace, scope, None, _overstaying(job, path, trace) if path else ())]
    chief, length = cases[0], sum(case.length for case in cases)
    if unjudged := without_verdict(chief):
        return _with_job_ids(job, only_what_is_lost(chief, unjudged, gains))
    if chief.part:
        verdict, found = _verdict(job, broad, cases), list(_merged(cases, length))
    else:
        verdict, found = rank_verdict(chief), found_in(chief)
    found = [*straggler(job, scope, cases, is_tied=path is not None), *found]
    worked = None
    if gains:
        graphs = job_graphs(job, broad, path, found) if path else rank_graphs(chief)
        worked = Gains(chief, length, graphs)
    return _with_job_ids(job, Diagnosis(verdict, *ranked(found, length, worked)))


def _tied_path(job: Job, scope: Scope) -> JobPath | None:
    path = job_path(job, scope)
    return path if isinstance(path, JobPath) else None


def _cases(job: Job, path: JobPath, scope: Scope) -> list[Causes]:
    """One for each rank that the path spends time in, the longest first."""
    meetings, cases = meetings_of(job, path.ranks), []
    for rank, part in path.parts.items():
        trace = job.trace(rank)
        unlinked = np.unique(meetings.unlinked.filter(rank=rank)["node"].to_numpy())
        own = JobPart(part, unlinked - trace.place.first_id)
        cases.append(Causes(trace, replace(scope, rank=rank), own, _overstaying(job, path, trace)))
    cases.sort(key=lambda case: -case.length - case.missing.length)
    return [cases[0], *(case for case in cases[1:] if case.length)]


def _overstaying(job: Job, path: JobPath, trace: RankTrace) -> list[int]:
    calls = meetings_of(job, path.ranks).calls.filter("overstays", rank=trace.rank)
    return (calls["node"] - trace.place.first_id).to_list()


def _verdict(job: Job, scope: Scope, cases: Sequence[Causes]) -> Verdict:
    """A server's is on the phase that takes longest."""
    if scope.is_whole and (phase := chief_phase(cases[0].trace)):
        scope = replace(scope, phase=phase)
        if path := _tied_path(job, scope):
            cases = _cases(job, path, scope)
    return without_verdict(cases[0]) or judge(cases)


def _merged(cases: Sequence[Causes], length: int) -> Iterator[Placed]:
    """One finding for each thing, however many ranks have it, in the words of the costliest."""
    examined = cases[:MOST_EXAMINED]
    scale = length / sum(case.length for case in examined)
    alike: dict[tuple[str, str], list[Placed]] = {}
    for case in examined:
        for each in found_in(case):
            rule, title = each.finding.rule, each.finding.title
            alike.setdefault((rule, title if rule in _NAMED_IN_TITLE else ""), []).append(each)
    for (rule, _), group in alike.items():
        group.sort(key=lambda each: -each.finding.cost_ns)
        trace, finding, _ = group[0]
        fix = {rank: change for each in group for rank, change in each.fix.items()}
        if rule in OF_STEPS:  # Each rank sees the whole of a slow step, on the path or not.
            yield Placed(trace, finding._replace(cost_ns=min(length, finding.cost_ns)), fix)
            continue
        cost = round(scale * sum(each.finding.cost_ns for each in group))
        if cost < _LEAST_SHARES.get(rule, LEAST_SHARE) * length:
            continue
        title, evidence = f"Rank {trace.rank}: {finding.title}", finding.evidence
        if len(group) > 1:
            ranks = spell("rank", sorted(each.trace.rank for each in group))
            own = duration(finding.cost_ns)
            title = f"{ranks.capitalize()}: {finding.title}"
            evidence = f"Rank {trace.rank} has the most, {own}. {evidence}"
        if len(cases) > len(examined):
            evidence += f" The cost is scaled up from {share(1 / scale)} of the path."
        finding = finding._replace(title=title, evidence=evidence, cost_ns=cost)
        yield Placed(trace, finding, fix)


def _with_job_ids(job: Job, found: Diagnosis) -> Diagnosis:
    firsts = {rank: files.place.first_id for rank, files in job.files.items()}
    first = pl.col("rank").replace_strict(firsts, return_dtype=pl.Int64)
    verdict = found.verdict
    if verdict.node is not None and verdict.rank is not None:
        verdict = verdict._replace(node=verdict.node + firsts[verdict.rank])
    return Diagnosis(verdict, found.findings.with_columns(pl.col("node") + first), found.outlook)
