"""PyTorch's stall heuristic: find the host code that ran while a deep launch queue drained."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from et_engine.analysis.gpu.work import no_work, work_during
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints
from et_engine.model.schema import CALLS, FRAMES, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace

DEEP = 4
"""A queue that reaches this depth and then empties has drained."""
SELF_WEIGHT = 0.6
_RANKED = FRAMES | {Kind.OP}


class Samples(NamedTuple):
    """The depth of the launch queue as each launch and each kernel starts, in time order."""

    start: Ints
    end: Ints
    depth: Ints


def stall_ranking(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """One row for each op or Python frame that ran while the queue drained, highest score first.

    Columns: `name`, `calls` (1), `self_ns` (with its runtime calls), `total_ns`, `device_ns`,
    `node`, `start_ns`, `score`, `idle_ns` and `idle_share` (how much of it the queue was empty),
    and `queue_depth` at its start. It is empty if no queue got deep. It covers one rank.
    """
    events = stall_parts(trace, scope)
    events = events.filter("in_drain").drop("in_drain")
    share, own = events["idle_share"].to_numpy(), events["self_ns"].to_numpy()
    nodes = events["node"].to_numpy()
    return events.select(
        trace.name_series.gather(trace.col.name[nodes]),
        pl.Series("calls", np.ones(len(nodes), np.int64)),
        pl.all(),
        pl.Series("device_ns", trace.col.device[nodes], pl.Int64),
        pl.Series("score", _z(share) + SELF_WEIGHT * _z(own)),
    ).sort("score", "node", descending=[True, False])


def stall_parts(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """The parts of the score for every op and frame of one rank, and whether it is `in_drain`."""
    col, samples = trace.col, queue_samples(trace, scope)
    ids = of_kinds(trace, scope, _RANKED)
    start, dur = col.start[ids], col.dur[ids]
    end = start + dur
    idle = _idle(samples, start, end).during(start, end)
    latest = np.searchsorted(samples.start, start, side="right") - 1
    falls_from, falls_to = _drains(samples)
    following = np.searchsorted(falls_to, start, side="right")
    return pl.DataFrame(
        {
            "self_ns": _self_with_calls(trace, scope, ids),
            "total_ns": dur,
            "node": ids,
            "start_ns": start,
            "idle_ns": idle,
            "idle_share": idle / np.maximum(dur, 1),
            "queue_depth": np.where(latest < 0, 0, samples.depth[latest]),
            "in_drain": np.append(falls_from, np.iinfo(np.int64).max)[following] < end,
        }
    )


def queue_samples(trace: RankTrace, scope: Scope) -> Samples:
    """The depth is the place of the latest launch's kernel, less the kernels started so far."""
    kernels = work_during(trace, scope).of_kinds({Kind.KERNEL, Kind.COMM})
    if not len(kernels):
        raise no_work(trace, "kernels, so no launch queue to rank by")
    col = trace.col
    places = np.flatnonzero(kernels.has_call)[::-1]  # A graph launch stands for its last kernel.
    calls, first = np.unique(kernels.call[places], return_index=True)
    ids = np.concatenate((calls, kernels.ids))
    place = np.concatenate((places[first] + 1, np.zeros(len(kernels), np.int64)))
    order = np.argsort(col.start[ids], kind="stable")
    ids, place = ids[order], place[order]
    latest_launch = np.maximum.accumulate(np.where(place > 0, np.arange(len(ids)), 0))
    depth = np.maximum(0, place[latest_launch] - np.cumsum(place == 0))
    return Samples(col.start[ids], col.start[ids] + col.dur[ids], depth)


def _idle(samples: Samples, start: Ints, end: Ints) -> Coverage:
    """When the queue was empty, given the times of the host's events."""
    change = np.diff((samples.depth > 0).astype(np.int8), prepend=0)
    emptied, refilled = np.flatnonzero(change < 0), np.flatnonzero(change > 0)
    refilled = refilled[1:]
    starts, ends = samples.end[emptied[: len(refilled)]], samples.start[refilled]
    if len(start):
        last = len(start) - 1 - int(start[::-1].argmax())
        starts = np.append(starts, [start.min(), samples.end[-1]])
        ends = np.append(ends, [samples.start[0], end[last]])
    return Coverage(starts[starts < ends], ends[starts < ends])


def _drains(samples: Samples) -> tuple[Ints, Ints]:
    """From the latest peak of each deep run of samples to the zero that ends it."""
    zeros = np.flatnonzero(samples.depth == 0)
    if not len(zeros):
        return zeros, zeros
    count = int(zeros[-1]) + 1
    ranked = samples.depth[:count] * count + np.arange(count)  # By depth, then the latest.
    peak, at = np.divmod(np.maximum.reduceat(ranked, np.append(0, zeros[:-1] + 1)), count)
    return samples.start[at[peak >= DEEP]], samples.start[zeros[peak >= DEEP]]


def _self_with_calls(trace: RankTrace, scope: Scope, ids: Ints) -> Ints:
    """Self times in a tree without runtime calls, so that a wait counts for whoever waited."""
    col, own = trace.col, trace.col.self_time[ids].astype(np.int64)
    calls = of_kinds(trace, scope, CALLS)
    callers = nearest(col.parent, ~among(col.kind, CALLS), calls)
    at = np.searchsorted(ids, callers)
    is_ranked = np.append(ids, NONE - 1)[at] == callers
    np.add.at(own, at[is_ranked], col.self_time[calls[is_ranked]])
    return own


def _z(values: NDArray[np.generic]) -> NDArray[np.float64]:
    numbers = values.astype(np.float64)
    if len(numbers) < 2 or numbers.min() == numbers.max():
        return np.zeros(len(numbers))
    scores: NDArray[np.float64] = (numbers - numbers.mean()) / numbers.std(ddof=1)
    return scores
