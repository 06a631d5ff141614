"""Steps that are unlike the others."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.rules.runtime import SKIP_IT
from et_engine.analysis.gpu.steps import steps_in
from et_engine.base.units import duration
from et_engine.base.words import spell
from et_engine.model.phases import work_of_steps

_WARM_UP_FACTOR = 1.5
_IN_TRAINING = "Logging, checkpoints, garbage collection and new shapes are the usual causes."
_IN_SERVING = "Garbage collection, a growing cache and other threads are the usual causes."


def warm_up(case: Causes) -> Iterator[Finding]:
    """Compiling has findings of its own, so it is left out here and in `slow_steps`."""
    trace = case.trace
    steps = sorted((s for s in trace.table.steps if s.is_finished), key=lambda s: s.start_ns or 0)
    if not steps or steps[0].step not in steps_in(case.steps, trace, case.scope)["step"]:
        return
    first, work = steps[0], work_of_steps(trace)
    later = [step for step in steps[1:] if work[step.step] == work[first.step]]
    if not later:
        return
    number, length = first.step, first.period_ns or 0
    usual = int(np.median([step.period_ns or 0 for step in later]))
    compiling = _compiling(case, number)
    if length - compiling >= _WARM_UP_FACTOR * usual and case.matters(length - compiling - usual):
        node = _node_of(case, number, first.id)
        yield Finding(
            "warm_up",
            f"Step {number}, the first, is warm-up",
            length - compiling - usual,
            node,
            f"It takes {_length(length, compiling)}, and a later {_like(case, number)} typically "
            f"{duration(usual)}.",
            f"Judge by a later one, such as --step {later[0].step}. {SKIP_IT}",
        )


def slow_steps(case: Causes) -> Iterator[Finding]:
    """The outliers after the first step. The cost is their time above the median step's."""
    slow = steps_in(case.steps[1:].filter(outlier="slow"), case.trace, case.scope)
    compiled = pl.Series([_compiling(case, number) for number in slow["step"]], dtype=pl.Int64)
    slow = slow.with_columns(compiling=compiled, own=pl.col("period_ns") - compiled).filter(
        (pl.col("compiling") == 0) | (pl.col("own") >= _WARM_UP_FACTOR * pl.col("usual_ns"))
    )
    if slow.is_empty():
        return
    excess = slow["own"] - slow["usual_ns"]
    facts = slow["step", "node", "period_ns", "usual_ns", "compiling"]
    number, node, length, usual, compiling = facts.row(excess.arg_max() or 0)
    if case.matters(cost := int(excess.sum())):
        node = _node_of(case, number, node)
        which = spell("step", sorted(slow["step"])).capitalize()
        yield Finding(
            "slow_step",
            f"{which} {'is' if len(slow) == 1 else 'are'} slower than the rest",
            cost,
            node,
            f"Step {number} takes {_length(length, compiling)}, and the median "
            f"{_like(case, number)} {duration(usual)}.",
            "Compare its hotspots with another step's. "
            + (_IN_SERVING if work_of_steps(case.trace)[number].is_serving else _IN_TRAINING),
        )


def _compiling(case: Causes, step: int) -> int:
    return case.compiling.only(case.col.step[case.compiling.ids] == step).total


def _length(ns: int, compiling: int) -> str:
    if not compiling:
        return duration(ns)
    return f"{duration(ns - compiling)} besides {duration(compiling)} of compiling"


def _like(case: Causes, step: int) -> str:
    """What a step is compared with."""
    work = work_of_steps(case.trace)[step]
    if work.is_serving:
        return f"{work.phase} of that batch"
    return "micro-batch" if work.accumulates else "step"


def _node_of(case: Causes, step: int, node: int | None) -> int:
    """A step's own node, or else its longest event."""
    if node is not None:
        return node
    ids = np.flatnonzero(case.col.step == step)
    return int(ids[case.col.dur[ids].argmax()]) if len(ids) else 0
