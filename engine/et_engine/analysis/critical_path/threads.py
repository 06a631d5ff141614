"""The host threads during a window, and where one hands over to another."""

import re
from bisect import bisect_right
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from et_engine.arrays.blocks import blocks
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import LONG_AGO, best_of_each, joined
from et_engine.model.nodes import named
from et_engine.model.schema import CALLS, Kind, among
from et_engine.model.trace import RankTrace

_AUTOGRAD = "autograd::engine::"
_FREE = re.compile(r"(cuda|hip)Free|cuMemFree(_v2)?")


class Thread:
    """One thread's events within a window. Only that stretch of its ids is read."""

    def __init__(self, trace: RankTrace, root: int, window: tuple[int, int]) -> None:
        self.trace, self.root = trace, root
        col = trace.col
        self.track = int(col.track[root])
        self.end = int(col.start[root] + col.dur[root])
        self.first, self.stop = self.id_at(window[0]), self.id_after(window[1])
        self.open = np.array(trace.ancestors(self.first)[2:], np.int64)
        """The events around `first`, outermost first."""

        (self.top,) = set_aside(self._outermost(CALLS | {Kind.OP}))
        """The ops and calls that are not inside another."""
        (self.launches,) = set_aside(self.ids_of({Kind.LAUNCH}))
        self.frees = self.launches[named(trace, self.launches, _FREE.fullmatch)]
        self.syncs = self.ids_of({Kind.SYNC})
        has_ops = among(col.kind[self.first : self.stop], {Kind.OP}).any()
        self.does_work = bool(
            has_ops or Kind.OP in col.kind[self.open] or len(self.syncs) or col.device_total[root]
        )
        """False for a thread that only sleeps or polls, as NCCL's watchdog does."""
        self.is_backward = named(trace, self.top, lambda name: name.startswith(_AUTOGRAD))
        """Which of `top` the autograd engine ran."""
        self.runs_backward = bool(self.is_backward.any())
        self.starts_backward = bool(self.is_backward[:1].any())

    def ids_of(self, kinds: Set[Kind]) -> Ints:
        """The events of these kinds, by start."""
        kind = self.trace.col.kind
        inside = np.flatnonzero(among(kind[self.first : self.stop], kinds))
        inside += self.first
        return np.concatenate((self.open[among(kind[self.open], kinds)], inside))

    def _outermost(self, kinds: Set[Kind]) -> Ints:
        """The events of these kinds that are inside no other of them, by start."""
        col = self.trace.col
        around = self.open[among(col.kind[self.open], kinds)][:1]
        first = int(around[0] + col.size[around[0]]) if len(around) else self.first
        found, reach = [around], first
        for block in blocks(first, self.stop):
            is_nested = among(col.kind.take(col.parent[block]), kinds)  # As most are.
            ids = np.flatnonzero(among(col.kind[block], kinds) & ~is_nested) + block.start
            reaches = np.maximum.accumulate(np.append(reach, ids + col.size[ids]))
            found.append(ids[ids >= reaches[:-1]])
            reach = int(reaches[-1])
        return joined(found)

    def id_after(self, time: int) -> int:
        """The first event that starts after `time`, or the end of the thread's ids."""
        col = self.trace.col
        stop = self.root + int(col.size[self.root])
        return bisect_right(
            range(stop), time, self.root + 1, key=lambda node: col.start.item(self.on_host(node))
        )

    def id_at(self, time: int) -> int:
        """The last event that starts by `time`, or else the first."""
        return self.on_host(max(self.id_after(time) - 1, self.root + 1))

    def on_host(self, node: int) -> int:
        """The node itself, or the call that launched it."""
        col = self.trace.col
        return node if col.track.item(node) == self.track else int(col.parent[node])


class HandOvers(NamedTuple):
    """`thread` was idle from `since` until `partner` finished an op at `time`."""

    thread: Ints
    partner: Ints
    since: Ints
    time: Ints

    @staticmethod
    def joined(parts: Sequence[tuple[Ints, ...]]) -> "HandOvers":
        return HandOvers(*(joined(part[at] for part in parts) for at in range(4)))


def main_threads(trace: RankTrace, threads: list[Thread]) -> list[int]:
    """The thread that drives each of a rank's files, as indexes into `threads`."""
    stepping = set(trace.col.track[trace.steps["id"].drop_nulls().to_numpy()].tolist())
    busy = trace.tracks["busy_ns"]

    def claim(index: int) -> tuple[bool, bool, bool, int]:
        thread = threads[index]
        has_steps = thread.track in stepping
        return has_steps, thread.does_work, not thread.starts_backward, busy[thread.track]

    by_file = (
        [index for index, thread in enumerate(threads) if thread.root in file.ids]
        for file in trace.files
    )
    return [max(own, key=claim) for own in by_file if own]


def hand_overs(threads: list[Thread], partners: set[int], end: int) -> HandOvers:
    """The gaps of each partner in which another ran whole ops and then fell idle.

    Between two nodes of the backward pass the other need not fall idle: one node releases the next
    whatever its own thread goes on to.
    """
    spans = {}
    for index in sorted(partners):
        col, top = threads[index].trace.col, threads[index].top
        spans[index] = col.start[top], np.maximum.accumulate(col.start[top] + col.dur[top])
    found = []
    for index, (starts, ends) in spans.items():
        opens, closes = np.append(LONG_AGO, ends), np.append(starts, end)
        resumes_backward = np.append(threads[index].is_backward, False)
        gaps, times, others = [], [], []
        for other, (their_starts, their_ends) in spans.items():
            if other == index or not len(their_starts):
                continue
            latest = np.searchsorted(their_starts, closes) - 1
            is_busy = (latest >= 0) & (their_ends[latest] > closes)
            latest -= is_busy
            ended = their_ends[latest]
            in_backward = resumes_backward & threads[other].is_backward[latest.clip(min=0)]
            fits = (latest >= 0) & (ended <= closes) & (ended > opens) & (in_backward | ~is_busy)
            gap = np.flatnonzero(fits & (their_starts[latest] >= opens))
            gaps.append(gap)
            times.append(ended[gap])
            others.append(np.full(len(gap), other))
        gap, time = joined(gaps), joined(times)
        best = best_of_each(gap, time)
        found.append(
            (np.full(len(best), index), joined(others)[best], opens[gap[best]], time[best])
        )
    return HandOvers.joined(found)


def thread_of(trace: RankTrace, threads: list[Thread], ids: Ints) -> Ints:
    """The index into `threads` of each of these host events."""
    index = np.full(len(trace.tracks), NONE, np.int32)
    index[[thread.track for thread in threads]] = np.arange(len(threads))
    return index[trace.col.track[ids]]
