"""What a timeline shows: for each cell of a lane, the event that fills it.

Drawing a window costs a few binary searches for each cell, whatever the number of events.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import NONE, Ints
from et_engine.browse.tree import Outline, title
from et_engine.model.schema import DEVICE, DEVICE_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_WRAPPER = 0.6  # An event this much of the window wide says less than its children do.
_DEEPEST = 200  # Levels that are drawn, so that a runaway recursion stays quick to move in.
_LOOK_BACK = 64  # Events on a stream that may overlap one another.


class Window(NamedTuple):
    """A stretch of time, cut into cells."""

    start: int
    length: int
    cells: int

    @property
    def end(self) -> int:
        return self.start + self.length

    @property
    def edges(self) -> Ints:
        """The times that bound the cells."""
        whole, part = divmod(self.length, self.cells)  # Apart, so that nothing overflows.
        steps = np.arange(self.cells + 1)
        return self.start + steps * whole + steps * part // self.cells


@dataclass(frozen=True)
class Cells:
    """One row of a lane."""

    owner: Ints  # the event in each cell, or NONE
    busy: NDArray[np.float64]  # the share of each cell that events cover


class TimelineSpans:
    """Events by start, ready to be cut into cells."""

    def __init__(self, trace: RankTrace, ids: Ints) -> None:
        starts = trace.col.start[ids]
        ends = starts + trace.col.dur[ids]
        reach = np.maximum.accumulate(ends)
        # An event that ends under an earlier one adds no time, and that one still fills the cell.
        leader = np.maximum.accumulate(
            np.where(ends == reach, np.arange(len(ids), dtype=np.int32), 0)
        )
        covered = np.cumsum(reach - np.maximum(starts, np.concatenate([starts[:1], reach[:-1]])))
        self.ids, self._starts, self._reach, self._leader, self._covered = set_aside(
            ids, starts, reach, leader, covered
        )

    def around(self, start: int, end: int) -> int:
        """The event that lasts from `start` to `end` or longer, or NONE."""
        at = int(self._starts.searchsorted(start, "right")) - 1
        return int(self.ids[self._leader[at]]) if at >= 0 and self._reach[at] >= end else NONE

    def cut(self, edges: Ints) -> Cells:
        """A cell's owner is the event at its middle, or else the first that touches it."""
        count = len(edges) - 1
        if not len(self.ids):
            return Cells(np.full(count, NONE), np.zeros(count))
        last = np.searchsorted(self._starts, edges) - 1  # the last to start before each edge
        covered = self._covered[last] - np.maximum(0, self._reach[last] - edges)
        widths = np.maximum(1, np.diff(edges))
        busy = np.diff(np.where(last < 0, 0, covered)) / widths
        middle = edges[:-1] + widths // 2
        at = np.searchsorted(self._starts, middle, side="right") - 1
        first = np.searchsorted(self._reach, edges[:-1], side="right").clip(max=len(self.ids) - 1)
        chosen = np.where((at >= 0) & (self._reach[at] > middle), self._leader[at], first)
        return Cells(np.where(busy > 0, self.ids[chosen], NONE), busy)


@dataclass(frozen=True, eq=False)
class TimelineTrack:
    """A thread or a stream, with its outermost events."""

    track: int
    root: int
    name: str
    is_stream: bool
    spans: TimelineSpans
    busy: float  # its share of the scope


class Timeline:
    """The threads and streams that work during a scope."""

    def __init__(self, outline: Outline, scope: Scope) -> None:
        self._outline, self._trace = outline, outline.trace
        self.start, end = scope.extent(self._trace)
        self.end = max(end, self.start + 1)
        self.tracks = [track for track in self._tracks(scope) if track.busy]
        self._children = lru_cache(maxsize=2048)(self._spans_under)
        self.overview = lru_cache(maxsize=64)(self._overview)
        self.stack = lru_cache(maxsize=64)(self._stack)
        self.spanning = lru_cache(maxsize=64)(self._spanning)

    def _overview(self, track: TimelineTrack, window: Window, opened: frozenset[int]) -> Cells:
        """One row, in which the `opened` and the very wide are overlaid with their children."""
        edges, wide = window.edges, _WRAPPER * window.cells
        top = track.spans.cut(edges)
        owner, busy = top.owner.copy(), top.busy.copy()
        pending, descents = list(_runs(owner, 0)), 0
        while pending and descents < _DEEPEST:
            node, left, right = pending.pop()
            if self._trace.col.size[node] > 1 and (node in opened or right - left > wide):
                inner = self._children(node).cut(edges[left : right + 1])
                claimed = np.where(inner.busy >= 0.4, inner.owner, NONE)
                owner[left:right] = np.where(claimed == NONE, node, claimed)
                pending += _runs(claimed, left)
                descents += 1
        return Cells(owner, busy)

    def _stack(self, track: TimelineTrack, window: Window, most: int) -> list[Cells]:
        """A row for each depth, as long as events are wide enough to hold others. At least one."""
        edges = window.edges
        rows = islice(self._depths(track, edges), min(most, _DEEPEST))
        return list(rows) or [track.spans.cut(edges)]

    def _spanning(self, track: TimelineTrack, window: Window) -> int:
        """How many of the first rows of `stack` are one event from end to end of the window."""
        col, spans = self._trace.col, track.spans
        for depth in range(_DEEPEST):
            node = spans.around(window.start, window.end)
            if node == NONE or col.size[node] == 1:
                return depth + (node != NONE)
            spans = self._children(node)
        return _DEEPEST

    def _depths(self, track: TimelineTrack, edges: Ints) -> Iterator[Cells]:
        row = track.spans.cut(edges)
        while (row.owner != NONE).any():
            yield row
            below = Cells(np.full(len(row.owner), NONE), np.zeros(len(row.owner)))
            for node, left, right in _runs(row.owner, 0):
                if right - left > 1 and self._trace.col.size[node] > 1:
                    inner = self._children(node).cut(edges[left : right + 1])
                    below.owner[left:right], below.busy[left:right] = inner.owner, inner.busy
            row = below

    def _spans_under(self, node: int) -> TimelineSpans:
        return self._host_spans(self._outline.children(node))

    def _host_spans(self, ids: Ints) -> TimelineSpans:
        return TimelineSpans(self._trace, ids[~among(self._trace.col.kind[ids], DEVICE)])

    def _tracks(self, scope: Scope) -> Iterator[TimelineTrack]:
        trace, col = self._trace, self._trace.col
        whole = np.array([self.start, self.end])

        def track(root: int, spans: TimelineSpans) -> TimelineTrack:
            busy = float(spans.cut(whole).busy[0])
            is_stream = bool(col.kind[root] == Kind.STREAM)
            return TimelineTrack(
                col.track.item(root), root, title(trace, root), is_stream, spans, busy
            )

        for entry in self._outline.roots(self._surroundings(scope)):
            if col.kind[entry.node] != Kind.STREAM:
                yield track(entry.node, self._host_spans(self._outline.below(entry)))
        # A stream shows all that ran then, even what an earlier step launched.
        for root, ids in work_on_streams(trace, scope):
            yield track(root, TimelineSpans(trace, ids))

    def _surroundings(self, scope: Scope) -> Scope:
        """The step or the whole rank that holds `scope`, so that other threads show too."""
        if scope.node is None:
            return scope
        col, node = self._trace.col, scope.node
        step = int(col.step[node])
        within_step = step != NONE and col.step[node + col.size[node] - 1] == step
        return Scope(rank=scope.rank, step=step if within_step else None)


def work_on_streams(trace: RankTrace, scope: Scope) -> Iterator[tuple[int, Ints]]:
    """Each stream's root, with the work on it that may touch the scope's extent."""
    col, window = trace.col, scope.extent(trace)
    for track, root, is_stream in trace.tracks["track", "id", "is_stream"].rows():
        if is_stream:
            ids = trace.stream_events(track)
            first, last = (bisect_left(ids, time, key=col.start.item) for time in window)
            ids = ids[max(0, first - _LOOK_BACK) : last]
            yield root, ids[among(col.kind[ids], DEVICE_WORK)]


def _runs(owner: Ints, offset: int) -> Iterator[tuple[int, int, int]]:
    """Each event in a row, with its first cell and the cell after its last."""
    bounds = [0, *(np.flatnonzero(np.diff(owner)) + 1).tolist(), len(owner)]
    for left, right in pairwise(bounds):
        if (node := owner.item(left)) != NONE:
            yield node, offset + left, offset + right
