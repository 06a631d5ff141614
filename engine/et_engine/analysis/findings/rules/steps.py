"""Steps that are unlike the others."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import Case
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.rules.runtime import SKIP_IT
from et_engine.analysis.gpu.steps import batch_of, steps_in
from et_engine.base.units import duration
from et_engine.base.words import spell

_WARM_UP_FACTOR = 1.5


def warm_up(case: Case) -> Iterator[Finding]:
    trace = case.trace
    steps = sorted((s for s in trace.table.steps if s.is_finished), key=lambda s: s.start_ns or 0)
    if not steps or not (case.scope.is_whole or steps[0] in case.scope.steps(trace)):
        return
    first, batch = steps[0], batch_of(trace, steps[0])
    later = [step for step in steps[1:] if batch_of(trace, step) == batch]
    if not later:
        return
    number, length = first.step, first.period_ns or 0
    usual = int(np.median([step.period_ns or 0 for step in later]))
    if length >= _WARM_UP_FACTOR * usual and case.matters(length - usual):
        node = _node_of(case, number, first.id)
        yield Finding(
            "warm_up",
            f"Step {number}, the first, is warm-up",
            length - usual,
            node,
            f"It takes {duration(length)}, and a later step typically {duration(usual)}.",
            f"Judge by a later one, such as --step {later[0].step}. {SKIP_IT}",
        )


def slow_steps(case: Case) -> Iterator[Finding]:
    """The outliers after the first step. The cost is their time above the median step's."""
    slow = steps_in(case.steps[1:].filter(outlier="slow"), case.trace, case.scope)
    if slow.is_empty():
        return
    excess = slow["period_ns"] - slow["usual_ns"]
    number, node, length, usual = slow["step", "node", "period_ns", "usual_ns"].row(
        excess.arg_max() or 0
    )
    if case.matters(cost := int(excess.sum())):
        node = _node_of(case, number, node)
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


def _node_of(case: Case, step: int, node: int | None) -> int:
    """A step's own node, or else its longest event."""
    if node is not None:
        return node
    ids = np.flatnonzero(case.col.step == step)
    return int(ids[case.col.dur[ids].argmax()]) if len(ids) else 0
