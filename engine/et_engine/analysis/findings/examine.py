"""Run the rules on one rank, and rank what they find."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from et_engine.analysis.findings.bound import judge, without_verdict
from et_engine.analysis.findings.case import label
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.finding import FINDINGS, Diagnosis, Finding, Gain, Outlook, Verdict
from et_engine.analysis.findings.gains import Gains, Placed, rank_graphs
from et_engine.analysis.findings.rules import RULES
from et_engine.analysis.findings.rules.recording import lost_records
from et_engine.analysis.findings.serving import chief_phase
from et_engine.analysis.source.origins import library_frames, origins
from et_engine.arrays.types import NONE
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

OF_STEPS = ("warm_up", "slow_step")
"""The rules that are about whole steps, and so about no one place."""


def examine(trace: RankTrace, scope: Scope, gains: bool) -> Diagnosis:
    """With the rank's own ids."""
    case = Causes(trace, scope)
    if unjudged := without_verdict(case):
        return only_what_is_lost(case, unjudged, gains)
    worked = Gains(case, case.length, rank_graphs(case)) if gains else None
    return Diagnosis(rank_verdict(case), *ranked(found_in(case), case.length, worked))


def rank_verdict(case: Causes) -> Verdict:
    """A server's is on the phase that takes longest."""
    if case.scope.is_whole and (phase := chief_phase(case.trace)):
        case = Causes(case.trace, replace(case.scope, phase=phase), None, case.overstaying)
    return without_verdict(case) or judge([case])


def only_what_is_lost(case: Causes, verdict: Verdict, gains: bool) -> Diagnosis:
    """Where there is no verdict, any other finding would rest on the same lack."""
    lost = [Placed.in_rank(case.trace, each) for each in lost_records(case)]
    rows, _ = ranked(lost, case.length, None)
    return Diagnosis(verdict, rows, Outlook() if gains else None)


def found_in(case: Causes) -> list[Placed]:
    return [
        Placed.in_rank(case.trace, _worded(case, each)) for rule in RULES for each in rule(case)
    ]


def _worded(case: Causes, found: Finding) -> Finding:
    worded = case.practice.worded
    return found._replace(
        title=worded(found.title),
        evidence=worded(found.evidence),
        suggestion=worded(found.suggestion),
        change=found.change and replace(found.change, text=worded(found.change.text)),
    )


def ranked(
    found: Sequence[Placed], length: int, gains: Gains | None
) -> tuple[pl.DataFrame, Outlook | None]:
    """The rows, by gain and then by cost, each with its own rank's id; and their outlook."""
    pairs = [(each, gains.of(each) if gains else None) for each in found]
    pairs.sort(key=lambda pair: (-pair[1].gain_ns if pair[1] else 1, -pair[0].finding.cost_ns))
    rows = []
    for each, gain in pairs:
        # Missing records are outside the window that is judged.
        is_outside = each.finding.rule == "missing_records"
        window = length + each.finding.cost_ns if is_outside else length
        rows.append(_row(each, gain, window))
    return pl.DataFrame(rows, FINDINGS), gains.outlook(pairs) if gains else None


def _row(placed: Placed, gain: Gain | None, window_ns: int) -> dict[str, object]:
    """With the user's function that the finding's worst instance is in."""
    trace, finding, _ = placed
    line, frame = origins(trace, [finding.node])["line", "source_frame_id"].row(0)
    if finding.rule in OF_STEPS:
        line = None
    evidence = finding.evidence
    place = label(trace, frame) if line and frame != finding.node else ""
    library = int(library_frames(trace, np.array([finding.node]))[0])
    if place and library not in (NONE, finding.node):
        place = f"{label(trace, library)}, called from {place}"
    if place not in finding.title + evidence:
        evidence += f" The worst is in {place.removesuffix('...')}."
    row = finding._asdict() | {"evidence": evidence, "change": None, "rank": trace.rank}
    row |= {"share": finding.cost_ns / window_ns, "source": line}
    if gain and finding.change:
        row |= gain._asdict() | {"change": finding.change.text}
        row["gain_share"] = gain.gain_ns / window_ns
    return row
