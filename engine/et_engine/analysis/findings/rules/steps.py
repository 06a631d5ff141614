"""Steps that are unlike the others."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from et_engine.analysis.findings.case import Case
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.rules.runtime import SKIP_IT
from et_engine.base.units import duration
from et_engine.base.words import spell

_WARM_UP_FACTOR = 1.5


def warm_up(case: Case) -> Iterator[Finding]:
    steps = case.steps
    if len(steps) < 2:
        return
    number, node, _, length, _ = steps.row(0)
    if not case.scope.is_whole and case.scope.anchor(case.trace) != node:
        return
    # Stopping the profiler leaves a stub of a last step, which is nothing to compare with.
    sizes = case.col.size[steps["node"].to_numpy()]
    others = steps["dur_ns"].to_numpy()[1:]
    others = others[:-1] if sizes[-1] * 10 < sizes[0] and others[-1] * 10 < length else others
    usual = int(np.median(others)) if len(others) else length
    if length >= _WARM_UP_FACTOR * usual and case.matters(length - usual):
        yield Finding(
            "warm_up",
            f"Step {number}, the first, is warm-up",
            length - usual,
            node,
            f"It takes {duration(length)}, and a later step typically {duration(usual)}.",
            f"Judge by a later one, such as --step {steps['step'][1]}. {SKIP_IT}",
        )


def slow_steps(case: Case) -> Iterator[Finding]:
    """The outliers after the first step. The cost is their time above the median step's."""
    steps = case.steps
    slow = steps[1:].filter(outlier="slow")
    if not case.scope.is_whole:
        slow = slow.filter(pl.col("node") == (case.scope.anchor(case.trace) or -1))
    if slow.is_empty():
        return
    usual = int(np.median(steps["dur_ns"].to_numpy()))
    number, node, _, length, _ = slow.top_k(1, by="dur_ns").row(0)
    if case.matters(cost := int(slow["dur_ns"].sum()) - usual * len(slow)):
        which = spell("step", sorted(slow["step"])).capitalize()
        yield Finding(
            "slow_step",
            f"{which} {'is' if len(slow) == 1 else 'are'} slower than the rest",
            cost,
            node,
            f"Step {number} takes {duration(length)}, and the median step {duration(usual)}.",
            "Compare its hotspots with another step's. Logging, checkpoints, garbage collection "
            "and new shapes are the usual causes.",
        )
