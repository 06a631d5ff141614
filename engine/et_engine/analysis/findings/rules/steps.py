"""Steps that are unlike the others."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.change import Change
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.rules.runtime import skip_it
from et_engine.analysis.gpu.missing import missing_records
from et_engine.analysis.gpu.steps import beside_like_steps, steps_in
from et_engine.analysis.steps.holdups import holdups
from et_engine.base.units import duration
from et_engine.base.words import spell
from et_engine.model.phases import work_of_steps
from et_engine.model.trace import RankTrace

_WARM_UP_FACTOR = 1.5
_IN_TRAINING = "Logging, checkpoints, garbage collection and new shapes are the usual causes."
_IN_SERVING = "Garbage collection, a growing cache and other threads are the usual causes."


def warm_up(case: Causes) -> Iterator[Finding]:
    steps = _own_times(case.trace)
    firsts = steps_in(steps[:1].drop_nulls("own_ns"), case.trace, case.scope)
    if firsts.is_empty():
        return
    first, work = firsts.row(0, named=True), work_of_steps(case.trace)
    number, like = first["step"], [n for n in work if work[n] == work[first["step"]]]
    later = steps[1:].drop_nulls("own_ns").filter(pl.col("step").is_in(like))
    if later.is_empty():
        return
    length, usual = first["own_ns"], int(np.median(later["own_ns"]))
    if length >= _WARM_UP_FACTOR * usual and case.matters(length - usual):
        yield Finding(
            "warm_up",
            f"Step {number}, the first, is warm-up",
            length - usual,
            _node_of(case, number, first["id"]),
            f"It takes {_length(first)}, and a later {_like(case, number)} typically "
            f"{duration(usual)}.",
            f"Judge by a later one, such as --step {later['step'][0]}. {skip_it(case)}",
            _like_the_rest(case, [number], length - usual, first["period_ns"]),
        )


def slow_steps(case: Causes) -> Iterator[Finding]:
    """The outliers after the first step. The cost is their time above the median step's."""
    slow = steps_in(_own_times(case.trace)[1:].filter(outlier="slow"), case.trace, case.scope)
    # Not all that a compilation costs lies within the compiler's spans.
    is_far = pl.col("own_ns") >= _WARM_UP_FACTOR * pl.col("usual_ns")
    slow = slow.filter((pl.col("compile_ns") == 0) | is_far)
    excess = slow["own_ns"] - slow["usual_ns"]
    if case.matters(cost := int(excess.sum())):
        worst = slow.row(excess.arg_max() or 0, named=True)
        number, which = worst["step"], spell("step", sorted(slow["step"])).capitalize()
        yield Finding(
            "slow_step",
            f"{which} {'is' if len(slow) == 1 else 'are'} slower than the rest",
            cost,
            _node_of(case, number, worst["id"]),
            f"Step {number} takes {_length(worst)}, and the median {_like(case, number)} "
            f"{duration(worst['usual_ns'])}.",
            _for_slow_steps(case, slow["step"].to_list(), number, cost),
            _like_the_rest(case, slow["step"].to_list(), cost, int(slow["period_ns"].sum())),
        )


def _for_slow_steps(case: Causes, steps: list[int], worst: int, excess_ns: int) -> str:
    fetched = Counter[int]()
    for step, ns in zip(case.col.step[case.loading.ids].tolist(), case.loading.ns, strict=True):
        fetched[step] += int(ns)
    in_scope = steps_in(case.trace.steps, case.trace, case.scope)["step"]
    usual = [fetched[step] for step in set(in_scope).difference(steps)]
    waited = sum(fetched[step] for step in steps)
    if usual and 2 * (waited - np.median(usual) * len(steps)) > excess_ns:
        return "Most of the extra time is a wait for the data loader, so mend that."
    causes = _IN_SERVING if work_of_steps(case.trace)[worst].is_serving else _IN_TRAINING
    return f"Compare its hotspots with another step's. {causes}"


def _own_times(trace: RankTrace) -> pl.DataFrame:
    """The steps in order, compared by `own_ns`, which is null for one that is not whole.

    Compiling and the profiler's stalls have findings of their own, so it leaves them out.
    """

    def find() -> pl.DataFrame:
        steps = trace.steps.hstack(holdups(trace))
        start, period = (steps[key].to_numpy() for key in ("period_start_ns", "period_ns"))
        is_whole = pl.Series(missing_records(trace).are_whole(start, start + period))
        own = pl.col("period_ns") - pl.col("compile_ns") - pl.col("profiler_ns")
        steps = steps.with_columns(own_ns=pl.when(pl.col("is_finished") & is_whole).then(own))
        compared = beside_like_steps(trace, steps["own_ns"].to_list())
        return steps.hstack(compared).sort("start_ns", maintain_order=True)

    return trace.cached(_own_times, find)


def _like_the_rest(case: Causes, steps: list[int], excess_ns: int, length_ns: int) -> Change:
    text = "it takes" if len(steps) == 1 else "they take"
    return Change(
        f"{text} as long as the other steps",
        1 - excess_ns / length_ns,
        lambda ids: np.isin(case.col.step[ids], steps),
        is_once=True,
    )


def _length(step: dict[str, Any]) -> str:
    causes = {"compiling": step["compile_ns"], "the profiler's stalls": step["profiler_ns"]}
    besides = " and ".join(f"{duration(ns)} of {cause}" for cause, ns in causes.items() if ns)
    return duration(step["own_ns"]) + (f" besides {besides}" if besides else "")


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
