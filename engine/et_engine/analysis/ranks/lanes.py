"""All ranks against one clock: what each does in any stretch of time, and whom it waits for.

Drawing a window costs a few binary searches for each cell, whatever the number of events.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from et_engine.analysis.blocking.names import is_span_name
from et_engine.analysis.gpu.device import gpu_work
from et_engine.analysis.gpu.missing import missing_records
from et_engine.analysis.ranks.step_parts import layers_of
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints
from et_engine.browse.window import TimelineSpans
from et_engine.job.rank import RankFiles
from et_engine.model.schema import CALLS, HOST, Kind, among
from et_engine.model.scope import WHOLE
from et_engine.model.trace import RankTrace


class TimeUse(IntEnum):
    """What a rank spends a stretch on. Compute hides the others, as in a step's split."""

    COMPUTE = 0
    WAIT = 1
    COMM = 2
    COPY = 3
    IDLE = 4
    UNKNOWN = 5
    UNRECORDED = 6


class LaneCells(NamedTuple):
    use: Ints
    subject: Ints
    """For compute, the op's or kernel's own id; for a wait, its row of `RankLane.waits`."""


class Activity:
    """When one rank computes, communicates and copies, on its own clock. It holds no trace."""

    def __init__(self, trace: RankTrace) -> None:
        col = trace.col
        self.layers = layers_of(trace)
        self.missing = missing_records(trace)
        self.recorded = WHOLE.window(trace)
        self.steps: dict[int | None, tuple[int, int]] = {
            step.step: (step.period_start_ns, step.period_start_ns + step.period_ns)
            for step in trace.table.steps
            if step.period_start_ns is not None and step.period_ns is not None
        }
        work = gpu_work(trace, WHOLE)
        if len(work):
            work = work[col.kind[work] == Kind.KERNEL]
        else:
            work = np.flatnonzero(col.kind == Kind.OP)
            work = work[col.kind[col.parent[work]] != Kind.OP]
        self.spans = TimelineSpans(trace, work[np.argsort(col.start[work], kind="stable")])
        outer = _outermost(trace)
        self.host = TimelineSpans(trace, outer[np.argsort(col.start[outer], kind="stable")])
        """The host's outermost annotations and ops, such as a microbatch's forward pass."""
        self._known = known = np.union1d(work, outer)
        self._codes, self._kinds, self._names = col.name[known], col.kind[known], trace.names
        self._starts, self._lengths = col.start[known], col.dur[known]

    def name(self, node: int) -> str:
        """Of one of `spans` or `host`."""
        name: str = self._names[self._codes[self._known.searchsorted(node)]]
        return name

    def extent(self, node: int) -> tuple[int, int]:
        at = self._known.searchsorted(node)
        return self._starts.item(at), self._starts.item(at) + self._lengths.item(at)

    def kind(self, node: int) -> Kind:
        return Kind(self._kinds.item(self._known.searchsorted(node)))


def _outermost(trace: RankTrace) -> Ints:
    """Ops and annotations inside no other. A collective's span is left to the rank's own row."""
    col = trace.col
    wanted = among(col.kind, {Kind.OP, Kind.ANNOTATION}) & ~is_span_name(trace)[col.name]
    ids = np.flatnonzero(wanted)
    reach = np.maximum.accumulate(ids + col.size[ids])
    return ids[ids >= np.append(0, reach)[:-1]]


@lru_cache(maxsize=32)
def activity_of(files: RankFiles) -> Activity:
    trace = files.open()
    try:
        return Activity(trace)
    finally:
        trace.clear_cache()


class RankLane:
    """One rank on the aligned clock, which is its own plus `offset`."""

    def __init__(self, rank: int, activity: Activity, offset: int, waits: pl.DataFrame) -> None:
        self.rank, self.activity, self.offset = rank, activity, offset
        self.waits: list[dict[str, Any]] = waits.to_dicts()
        """Its rows of `in_turn`."""
        self._starts, self._ends = waits["start_ns"].to_numpy(), waits["end_ns"].to_numpy()
        waiting = Coverage(self._starts - offset, self._ends - offset)
        compute, both, busy = activity.layers
        self._layers = compute, compute | waiting, both | waiting, busy | waiting

    def window(self, step: int | None) -> tuple[int, int]:
        start, end = self.activity.steps.get(step, self.activity.recorded)
        return start + self.offset, end + self.offset

    def waited(self, start: int, end: int) -> int:
        """How long it waits for other ranks in this stretch, with no compute to hide that."""
        edges = np.array([start, end]) - self.offset
        compute, either = (np.diff(layer.until(edges)).item() for layer in self._layers[:2])
        return int(either - compute)

    def cut(self, edges: Ints) -> LaneCells:
        """What fills most of each cell."""
        own, activity = edges - self.offset, self.activity
        covered = [np.diff(layer.until(own)) for layer in self._layers]
        use = np.diff([*covered, np.diff(own)], axis=0, prepend=0).argmax(axis=0)
        is_idle = use == TimeUse.IDLE
        use[is_idle & ~activity.missing.are_whole(own[:-1], own[1:])] = TimeUse.UNKNOWN
        first, last = activity.recorded
        use[is_idle & ((own[1:] <= first) | (own[:-1] >= last))] = TimeUse.UNRECORDED
        subject = np.where(use == TimeUse.COMPUTE, activity.spans.cut(own).owner, NONE)
        for cell in np.flatnonzero(use == TimeUse.WAIT).tolist():
            left, right = edges[cell : cell + 2]
            low, high = self._ends.searchsorted(left), self._starts.searchsorted(right)
            overlap = self._ends[low:high].clip(max=right) - self._starts[low:high].clip(min=left)
            subject[cell] = low + overlap.argmax()
        return LaneCells(use, subject)


class FoldedLanes:
    """Ranks that are not opened. Their matched calls alone say when they wait."""

    def __init__(self, ranks: Sequence[int], waits: pl.DataFrame, origin: int) -> None:
        self.ranks, self._origin = ranks, origin
        self._moments = [np.sort(waits[key].to_numpy() - origin) for key in ("start_ns", "end_ns")]
        self._sums = [np.append(0, np.cumsum(each, dtype=np.float64)) for each in self._moments]

    def waiting(self, edges: Ints) -> NDArray[np.float64]:
        """The share of these ranks that is in a wait, in each cell."""
        times, since = edges - self._origin, []
        for moments, sums in zip(self._moments, self._sums, strict=True):
            count = moments.searchsorted(times)
            since.append(count * times.astype(np.float64) - sums[count])
        shares: NDArray[np.float64] = np.diff(since[0] - since[1]) / np.diff(times).clip(min=1)
        return (shares / len(self.ranks)).clip(0, 1)


def aligned_waits(calls: pl.DataFrame, offsets: dict[int, int]) -> pl.DataFrame:
    """Those of `Ranks.calls` that wait, with the wait's aligned `start_ns` and `end_ns`."""
    offset = pl.col("rank").replace_strict(offsets, default=0, return_dtype=pl.Int64)
    start = pl.col("start_ns") + (pl.col("dur_ns") - pl.col("blocked_ns")).fill_null(0) + offset
    waiting = calls.filter(pl.col("wait_ns") > 0, pl.col("last_rank") != pl.col("rank"))
    return waiting.with_columns(start_ns=start, end_ns=start + pl.col("wait_ns"))


def in_turn(waits: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Waits by rank and time. Of two that overlap, the earlier has the time that they share.

    Columns: `rank`, `node`, `kind`, `last_rank`, `start_ns`, `end_ns`, and the whole `wait_ns`.
    """
    start, end = pl.col("start_ns"), pl.col("end_ns")
    kept = pl.col("rank", "node", "last_rank", "start_ns", "end_ns").cast(pl.Int64)
    return (
        pl.concat(each.select(kept, pl.col("kind").cast(pl.String)) for each in waits)
        .sort("rank", "start_ns", "node")
        .with_columns(
            wait_ns=end - start,
            start_ns=pl.max_horizontal(start, end.cum_max().shift().over("rank")),
        )
        .filter(end > start)
    )


def node_at(trace: RankTrace, time: int) -> int:
    """The shortest host event that is open at a time of the rank's own clock, or the nearest.

    Threads that never run an op or a call, such as a watchdog's, count only if there are no others.
    """
    col = trace.col
    ids = np.flatnonzero(among(col.kind, HOST))
    working = np.unique(col.track[among(col.kind, CALLS | {Kind.OP, Kind.STEP})])
    if len(working):
        ids = ids[np.isin(col.track[ids], working)]
    if not len(ids):
        ids = gpu_work(trace, WHOLE)
    start, dur = col.start[ids], col.dur[ids]
    apart = np.maximum(start - time, time - start - dur + 1).clip(min=0)
    nearest = np.flatnonzero(apart == apart.min())[::-1]  # Of equals, the innermost.
    return int(ids[nearest[dur[nearest].argmin()]])
