"""Step times, and which of them stand out."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from et_engine.arrays.types import Ints
from et_engine.base.lazy import pl
from et_engine.model.phases import work_of_steps
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_FEWEST = 3  # Of two steps, neither is the odd one.
_DEVIATIONS = 3.5
_MAD_TO_DEVIATION = 1.4826
_LEAST_DIFFERENCE = 0.1  # Of the median, so that very even steps have no outliers.
_NEIGHBOURS = 15
_OF_STEP = ("start_ns", "dur_ns", "period_start_ns", "period_ns", "is_finished")


def step_times(trace: RankTrace) -> pl.DataFrame:
    """A rank's steps in order: `step`, `node`, their times, `is_finished`, and two more.

    `usual_ns` is the median period of the finished steps like it, and `outlier` is slow, fast or
    null. An unfinished step has neither.
    """
    lengths = [step.period_ns if step.is_finished else None for step in trace.table.steps]
    return (
        trace.steps.select("step", pl.col("id").alias("node"), *_OF_STEP)
        .hstack(beside_like_steps(trace, lengths))
        .sort("start_ns", maintain_order=True)
    )


def beside_like_steps(trace: RankTrace, lengths: list[int | None]) -> pl.DataFrame:
    """`usual_ns` and `outlier`, given a length for each of the rank's steps that is to count."""
    usual: list[int | None] = [None] * len(lengths)
    marks: list[str | None] = [None] * len(lengths)
    alike, work = defaultdict(list), work_of_steps(trace)
    for at, step in enumerate(trace.table.steps):
        if lengths[at] is not None:
            alike[work[step.step]].append(at)
    for kind, places in alike.items():
        own = np.array([lengths[at] for at in places])
        middle = np.median(own)
        spread = _MAD_TO_DEVIATION * np.median(np.abs(own - middle))
        limit = max(_DEVIATIONS * spread, _LEAST_DIFFERENCE * middle)
        is_odd = (np.abs(own - middle) > limit) & (len(places) >= _FEWEST)
        if kind.is_serving and len(own) > _NEIGHBOURS:  # Each token makes the cache longer.
            trend = _trend(own)
            is_odd &= np.abs(own - trend) > _LEAST_DIFFERENCE * trend
        for at, length, stands_out in zip(places, own.tolist(), is_odd.tolist(), strict=True):
            usual[at] = int(middle)
            if stands_out:
                marks[at] = "slow" if length > middle else "fast"
    schema = {"usual_ns": pl.Int64, "outlier": pl.String}
    return pl.DataFrame({"usual_ns": usual, "outlier": marks}, schema)


def _trend(lengths: Ints) -> NDArray[np.float64]:
    """For each length, a straight line through its neighbours, which no few of them can bend."""
    at = np.arange(len(lengths))
    near = (at - _NEIGHBOURS // 2).clip(0, len(at) - _NEIGHBOURS)[:, None] + np.arange(_NEIGHBOURS)
    slope = np.median(np.diff(lengths[near]), axis=1, keepdims=True)
    found: NDArray[np.float64] = np.median(lengths[near] + slope * (at[:, None] - near), axis=1)
    return found


def steps_in(steps: pl.DataFrame, trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """Of these rows of `step_times`: all for a whole rank, else the scope's phase or step."""
    if scope.is_whole:
        return steps
    if scope.runs(trace):
        own = [n for n, work in work_of_steps(trace).items() if work.phase == scope.phase]
        return steps.filter(pl.col("step").is_in(own))
    return steps.filter(pl.col("start_ns").is_in([step.start_ns for step in scope.steps(trace)]))
