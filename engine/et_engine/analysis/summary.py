"""The facts that open every look at a trace."""

from typing import Any

import numpy as np
import polars as pl

from et_engine.analysis.device import device_time
from et_engine.analysis.findings import diagnose
from et_engine.analysis.hotspots import hotspots
from et_engine.analysis.link_coverage import link_coverage
from et_engine.analysis.listing import counts
from et_engine.analysis.scope import Scope
from et_engine.trace import Trace

TOP = 10


def summary(trace: Trace, scope: Scope) -> dict[str, Any]:
    """The keys of `et-tui summary --json`, with frames for its lists of rows."""
    device = device_time(trace, scope)
    coverage = link_coverage(trace, scope)
    verdict, findings = diagnose(trace, scope)
    return {
        "kind": trace.kind,
        "has_times": trace.has_times,
        "ranks": trace.ranks if scope.rank is None else [scope.rank],
        "steps": _steps(trace, scope),
        "counts": counts(trace, scope),
        "device": device and device._asdict(),
        "link_share": trace.link_share,
        "link": coverage and coverage._asdict(),
        "warnings": trace.warnings,
        "verdict": verdict._asdict(),
        "findings": findings,
        "top_ops": hotspots(trace, scope).head(TOP),
        "top_kernels": hotspots(trace, scope, "kernel").head(TOP // 2),
    }


def _steps(trace: Trace, scope: Scope) -> pl.DataFrame:
    """The scope's steps. For a node or an annotation, those that it has a part in."""
    steps = trace.steps if scope.step is None else trace.steps.filter(step=scope.step)
    if scope.node is not None or scope.annotation is not None:
        held = np.unique(trace.col.step[scope.rows(trace)]).tolist()
        return steps.filter(pl.col("step").is_in(held), rank=scope.one_rank(trace).rank)
    return steps if scope.rank is None else steps.filter(rank=scope.rank)
