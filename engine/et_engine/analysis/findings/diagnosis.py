"""A scope's verdict and findings, cached beside the index."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from et_engine.analysis.findings.finding import Verdict
from et_engine.model.details import ALLOCATION_EVENT, OUT_OF_MEMORY_EVENT
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

FINDINGS = pl.Schema(
    {
        "rule": pl.String(),
        "title": pl.String(),
        "cost_ns": pl.Int64(),
        "node": pl.Int64(),
        "evidence": pl.String(),
        "suggestion": pl.String(),
        "share": pl.Float64(),
        "source": pl.String(),
    }
)
_NO_TIMES = Verdict(
    None,
    "No verdict: this Execution Trace has no times.",
    "Open it together with its Kineto trace, or replay it to time its ops.",
    None,
    None,
    None,
)


class Diagnosis(NamedTuple):
    verdict: Verdict
    findings: pl.DataFrame
    waiting_ns: int = 0
    """The path's time in collectives that nothing hides."""


def findings(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """What slows the rank; costliest first. Empty with no times.

    Columns: `rule`, `title`, `cost_ns`, `node` (the worst instance), `evidence`, `suggestion`,
    `share` (of the window) and `source` (`train.py:88`, or null). Costs can overlap.
    """
    return diagnose(trace, scope).findings


def verdict(trace: RankTrace, scope: Scope) -> Verdict:
    """What limits the rank; or why that cannot be told."""
    return diagnose(trace, scope).verdict


def diagnose(trace: RankTrace, scope: Scope, folders: Sequence[Path] = ()) -> Diagnosis:
    """The verdict and the findings, which share most of their work.

    Those about memory are not cached, since their lines depend on the source in `folders`.
    """
    found = _of_time(trace, scope)
    if not (trace.has_times and {ALLOCATION_EVENT, OUT_OF_MEMORY_EVENT}.intersection(trace.names)):
        return found
    from et_engine.analysis.findings.memory import with_memory  # Slow to import.

    judged, rows = with_memory(trace, scope, found.verdict, found.findings, folders)
    return found._replace(verdict=judged, findings=rows)


def _of_time(trace: RankTrace, scope: Scope) -> Diagnosis:
    if not trace.has_times:
        return Diagnosis(_NO_TIMES, FINDINGS.to_frame())
    scope = replace(scope, rank=trace.rank)
    cached = (
        trace.cached_on_disk if scope.node is None and scope.annotation is None else trace.cached
    )
    row = cached(f"diagnosis {scope}", lambda: _as_row(trace, scope)).row(0, named=True)
    found = pl.DataFrame(row.pop("findings"), FINDINGS)
    waiting_ns = row.pop("waiting_ns")
    return Diagnosis(Verdict(**row), found, waiting_ns)


def _as_row(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    from et_engine.analysis.findings.examine import examine  # A cached answer needs none of it.

    judged, rows, waiting_ns = examine(trace, scope)
    return pl.DataFrame([judged._asdict() | {"waiting_ns": waiting_ns}]).with_columns(
        pl.Series("findings", [rows], pl.List(pl.Struct(FINDINGS)))
    )
