"""Run the rules, and rank what they find."""

from dataclasses import replace

import numpy as np

from et_engine.analysis.findings.bound import judge, without_verdict
from et_engine.analysis.findings.case import label
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.finding import Finding, Verdict
from et_engine.analysis.findings.rules import RULES
from et_engine.analysis.findings.rules.recording import lost_records
from et_engine.analysis.findings.serving import chief_phase
from et_engine.analysis.source.origins import library_frames, origins
from et_engine.arrays.types import NONE
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


def examine(trace: RankTrace, scope: Scope) -> tuple[Verdict, list[dict[str, object]], int]:
    """The verdict on a scope of one rank, the rows of its findings, and its exposed collectives."""
    case = Causes(trace, scope)
    if unjudged := without_verdict(case):  # Any other finding would rest on the same lack.
        return unjudged, _rows(case, list(lost_records(case))), 0
    found = sorted((each for rule in RULES for each in rule(case)), key=lambda f: -f.cost_ns)
    waiting_ns = case.exposed_comm.total + case.exposed_host_comm.total
    phase = chief_phase(trace) if scope.is_whole else None
    judged = Causes(trace, replace(scope, phase=phase)) if phase else case
    return without_verdict(judged) or judge(judged), _rows(case, found), waiting_ns


def _rows(case: Causes, found: list[Finding]) -> list[dict[str, object]]:
    rows = located(case.trace, found, case.length or case.missing.length)
    for row in rows:
        if row["rule"] == "missing_records":  # That time is outside the window that is judged.
            row["share"] = case.missing.length / (case.length + case.missing.length)
    return rows


def located(trace: RankTrace, found: list[Finding], window_ns: int) -> list[dict[str, object]]:
    """Add each finding's share, and the user's function that its worst instance is in."""
    if not found:
        return []
    nodes = np.array([finding.node for finding in found])
    lines = origins(trace, nodes)["line", "source_frame_id"]
    lines = lines.with_columns(library=library_frames(trace, nodes))
    rows = []
    for finding, (line, frame, library) in zip(found, lines.rows(), strict=True):
        if finding.rule in ("warm_up", "slow_step"):  # A step is in no one place.
            line = None
        place = label(trace, frame) if line and frame != finding.node else ""
        if place and library not in (NONE, finding.node):
            place = f"{label(trace, library)}, called from {place}"
        where = f" The worst is in {place.removesuffix('...')}." if place else ""
        more = {"share": finding.cost_ns / window_ns, "source": line}
        rows.append(finding._asdict() | more | {"evidence": finding.evidence + where})
    return rows
