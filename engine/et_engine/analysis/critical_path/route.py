"""Which rank a job's path is on at any time, for drawing it and for walking it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints
from et_engine.base.errors import TraceError
from et_engine.model.trace import RankTrace


class Route:
    """Of segments in time order, each with its `rank`. A *leg* is a stay on one rank."""

    def __init__(self, segments: pl.DataFrame) -> None:
        self._segments = segments
        self._starts = segments["start_ns"].to_numpy()
        self._ends = segments["end_ns"].to_numpy()
        self._ops: list[str] = segments["op"].unique(maintain_order=True).cast(pl.String).to_list()
        self._op = segments["op"].cast(pl.String).cast(pl.Enum(self._ops)).to_physical().to_numpy()
        rank = segments["rank"].to_numpy().astype(np.int64)
        first = np.flatnonzero(np.diff(rank, prepend=NONE))
        self.leg_ranks, self.leg_starts = rank[first], self._starts[first]
        self.leg_ends = np.append(self.leg_starts[1:], self._ends[-1:])
        ranks, which = np.unique(self.leg_ranks, return_inverse=True)
        times = np.bincount(which, self.leg_ends - self.leg_starts).astype(np.int64)
        self.by_rank: dict[int, int] = {
            ranks.item(at): times.item(at) for at in np.argsort(-times, kind="stable").tolist()
        }
        """The path's time on each rank that it visits, the longest first."""

    def on(self, ranks: list[int]) -> Coverage:
        """When the path is on one of these ranks."""
        own = np.isin(self.leg_ranks, ranks)
        return Coverage(self.leg_starts[own], self.leg_ends[own])

    def ranks_at(self, times: Ints) -> Ints:
        """NONE before the path and after it."""
        if not len(self.leg_ranks):
            return np.full(len(times), NONE)
        leg = self.leg_starts.searchsorted(times, "right") - 1
        return np.where((leg >= 0) & (times < self.leg_ends[leg]), self.leg_ranks[leg], NONE)

    def ops_at(self, times: Ints) -> list[str]:
        """The op of the segment at each of these times, or of the nearest."""
        at = (self._starts.searchsorted(times, "right") - 1).clip(min=0)
        return [self._ops[code] for code in self._op[at].tolist()]

    def segment_at(self, time: int) -> dict[str, Any] | None:
        at = int(self._starts.searchsorted(time, "right")) - 1
        return self._segments.row(at, named=True) if at >= 0 and time < self._ends[at] else None

    def leg_from(self, time: int, direction: int) -> int | None:
        """The first leg to start after `time`, or with -1 the last to start before it."""
        side = self.leg_starts.searchsorted(time, "right" if direction > 0 else "left")
        leg = int(side) if direction > 0 else int(side) - 1
        return leg if 0 <= leg < len(self.leg_starts) else None


class RankShare(CriticalPath):
    """What a job's path has on one rank, with that rank's own ids and clock. It has gaps."""

    def __init__(self, path: CriticalPath, trace: RankTrace, offset: int) -> None:
        super().__init__(path.origin, path.start_ns - offset, path.end_ns - offset)
        self._path, self._rank, self._offset = path, trace.rank, offset
        self._first, self._size = trace.place.first_id, len(trace)

    @cached_property
    def by_kind(self) -> dict[str, int]:
        times = self.segments.group_by("kind").agg((pl.col("end_ns") - pl.col("start_ns")).sum())
        return dict(times.rows())

    @property
    def warnings(self) -> list[str]:
        return self._path.warnings

    @property
    def graph(self) -> Graph:
        raise TraceError("One rank's share of a path has no graph.", "Use the job's path.")

    @cached_property
    def by_node(self) -> pl.DataFrame:
        own = self._path.by_node.with_columns(pl.col("node").cast(pl.Int64) - self._first)
        return own.filter(pl.col("node").is_between(0, self._size, "left"))

    def batches(self) -> Iterator[pl.DataFrame]:
        yield self.segments

    def segments_between(self, start: int, end: int) -> pl.DataFrame:
        segments = self._path.segments_between(start + self._offset, end + self._offset)
        return segments.filter(rank=self._rank).with_columns(
            pl.col("start_ns", "end_ns") - self._offset, pl.col("node").cast(pl.Int64) - self._first
        )
