"""Turn a schedule into a graph.

The edge that released a point weighs the recorded distance, so an unchanged graph gives back every
recorded time. Any other weighs what such an edge typically takes, or its distance if that is less.
Where clocks disagree a distance is negative, and is kept so.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from et_engine.analysis.critical_path import pieces
from et_engine.analysis.critical_path.graph import EDGE_DTYPE, SCHEMAS, Edge, Graph
from et_engine.analysis.critical_path.ordering import dependency_order
from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import joined
from et_engine.model.landmarks import landmarks
from et_engine.model.schema import DEVICE_WORK, HOST, among

_START = 0
_NO_ROWS = np.empty(0, np.int64)


def build_graph(schedule: Schedule) -> Graph:
    return GraphBuilder(schedule).build()


def _typical(distances: Ints) -> int:
    return max(0, int(np.median(distances))) if len(distances) else 0


def _arrays(ends: dict[int, int]) -> tuple[Ints, Ints]:
    return np.array([*ends], np.int64), np.array([*ends.values()], np.int64)


def _columns(parts: Sequence[tuple[Ints, ...]]) -> list[Ints]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _table(key: str, *columns: Ints | Mask | pl.Series) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(SCHEMAS[key], columns, strict=True)), SCHEMAS[key])


class GraphBuilder:
    """Points are numbered: the window's start, each thread's, two a device event, the end."""

    def __init__(
        self,
        schedule: Schedule,
        more_moments: tuple[Ints, Ints] = (_NO_ROWS, _NO_ROWS),
        more_idle: tuple[Ints, Ints, Ints] = (_NO_ROWS, _NO_ROWS, _NO_ROWS),
    ) -> None:
        """A job's graph adds moments, as threads and times, and stretches of threads' waiting."""
        self.schedule = schedule
        work, waits = schedule.work, schedule.waits
        overs, releases = schedule.hand_overs, schedule.releases
        self.by_launch = releases.cause == NONE
        self.launcher, left_at = schedule.launchers(np.arange(len(work)))
        self.launched = np.where(self.by_launch, left_at, np.minimum(releases.ready, work.start))

        self.waiter = schedule.thread_of(waits.call)
        self.returned = waits.until
        self.freed = np.minimum(work.end[waits.awaited], self.returned)
        # A call that starts its own copy is at work until then.
        own_copy = (work.call[waits.awaited] == waits.call) & self.by_launch[waits.awaited]
        called = waits.since
        blocked = np.where(own_copy, np.maximum(called, left_at[waits.awaited]), called)
        # The threads of a later file do nothing until it begins.
        later = [(at, part.start) for part in schedule.files[1:] for at in part.threads]
        unborn, born = np.array(later, np.int64).reshape(-1, 2).T
        self.idle_thread = joined([self.waiter[waits.blocks], overs.thread, unborn, more_idle[0]])
        unborn_from = np.full(len(born), schedule.start)
        self.idle_from = joined([blocked[waits.blocks], overs.since, unborn_from, more_idle[1]])
        self.idle_until = joined([self.freed[waits.blocks], overs.time, born, more_idle[2]])
        needs = schedule.collectives.needs
        self.ending, self.ended = _arrays(schedule.thread_ends())

        junctions = [
            (self.launcher, self.launched),
            (self.waiter, self.returned),
            (self.idle_thread, self.idle_from),
            (self.idle_thread, self.idle_until),
            (overs.partner, overs.time),
            (needs.thread, needs.time),
            (needs.partner, needs.done),
            (self.ending, self.ended),
            more_moments,
            *(_arrays(schedule.endings(part)[0]) for part in schedule.files[:-1]),
        ]
        thread, time = (joined(pair[at] for pair in junctions) for at in (0, 1))
        window = np.array(schedule.window)
        self.moments = [
            np.unique(np.append(window, time[thread == at]).clip(*window))
            for at in range(len(schedule.threads))
        ]
        self.firsts = np.cumsum([1, *map(len, self.moments)])
        self.starts = self.firsts[-1] + 2 * np.arange(len(work))
        self.ends = self.starts + 1
        device = np.column_stack((work.start, work.end)).ravel().clip(*window)
        self.time = joined([window[:1], *self.moments, device, window[1:]]) - schedule.start
        self.edges: list[tuple[Ints, Ints, Ints, Ints]] = []
        self.shares: list[tuple[Ints, Ints, Ints]] = []
        self.released_elsewhere = _NO_ROWS
        """Points that need no edge of this rank's to give them their recorded time."""

    def build(self) -> Graph:
        self.add_threads()
        self.add_device_events()
        self.add_waits()
        self.add_unrecorded()
        self.add_end()
        return self.finish()

    def add_threads(self) -> None:
        for at, (thread, moments) in enumerate(
            zip(self.schedule.threads, self.moments, strict=True)
        ):
            own = self.idle_thread == at
            depth = np.zeros(len(moments) + 1, np.int64)
            np.add.at(depth, np.searchsorted(moments[:-1], self.idle_from[own]), 1)
            np.add.at(depth, np.searchsorted(moments[:-1], self.idle_until[own]), -1)
            idle = np.cumsum(depth)[: len(moments) - 1] > 0
            points = self.firsts[at] + np.arange(len(moments))
            self.add(Edge.WINDOW, np.array([_START]), points[:1])
            first = self.add(np.where(idle, Edge.IDLE, Edge.THREAD), points[:-1], points[1:], ~idle)
            for some in pieces.of_thread(thread, moments[:-1], moments[1:]):
                kept = some.node != NONE
                weight = np.where(idle[some.stretch], 0, some.end - some.start)
                self.share(first + some.stretch[kept], some.node[kept], weight[kept])

    def add_device_events(self) -> None:
        schedule, starts, ends = self.schedule, self.starts, self.ends
        work, releases = schedule.work, schedule.releases
        rows = np.arange(len(work))
        self.add_runs(Edge.RUN, starts)

        inside = work.start > schedule.start
        delay = _typical((work.start - releases.ready)[inside & self.by_launch & work.has_call])
        own = work.has_call | self.by_launch
        calls = self.points_on(self.launcher[own], self.launched[own])
        self.add(Edge.LAUNCH, calls, starts[own], self.by_launch[own], delay)

        gap = _typical((work.start - work.end_of(releases.cause))[inside & ~self.by_launch])
        later = rows[releases.previous != NONE]
        nested = later[releases.previous[later] != later - 1]
        overlapping = later[work.end[later - 1] > work.start[later]]
        self.add(Edge.STREAM, starts[overlapping - 1], starts[overlapping], False)
        guessed, known = rows[releases.inferred], schedule.stream_waits
        for kind, before, after in (
            (Edge.STREAM, releases.previous[later], later),
            (Edge.STREAM, nested - 1, nested),
            (Edge.STREAM_WAIT, known.awaited, known.waiter),
            (Edge.STREAM_WAIT, releases.cause[guessed], guessed),
        ):
            self.add(kind, ends[before], starts[after], releases.cause[after] == before, gap)

    def add_runs(self, kind: Edge | Ints, begins: Ints) -> None:
        """Each device event runs from one of these points to its end."""
        rows = self.add(kind, begins, self.ends) + np.arange(len(begins))
        self.share(rows, self.schedule.work.id, self.time[self.ends] - self.time[begins])

    def add_waits(self) -> None:
        waits, overs = self.schedule.waits, self.schedule.hand_overs
        lag = self.returned - self.freed
        waking = np.where(
            waits.for_room,
            _typical(lag[waits.blocks & waits.for_room]),
            _typical(lag[waits.blocks & ~waits.for_room]),
        )
        woken = self.points_on(self.waiter, np.where(waits.blocks, self.freed, self.returned))
        self.add(Edge.SYNC, self.ends[waits.awaited], woken, waits.blocks, waking)
        finished, resumed = (self.points_on(on, overs.time) for on in (overs.partner, overs.thread))
        self.add(Edge.HAND_OVER, finished, resumed)
        needs = self.schedule.collectives.needs
        done = self.points_on(needs.partner, needs.done)
        self.add(Edge.HAND_OVER, done, self.points_on(needs.thread, needs.time), False)

    def add_unrecorded(self) -> None:
        """Each recording begins a fixed time after all of the one before has ended."""
        for earlier, later in pairwise(self.schedule.files):
            ends, rows = self.schedule.endings(earlier)
            last = joined([self.points_on(*_arrays(ends)), self.ends[rows]])
            first = self.points_on(*_arrays(dict.fromkeys(later.threads, later.start)))
            if len(last) and len(first):
                gap = int(self.time[first[0]] - self.time[last].max())
                self.add(Edge.WINDOW, last, np.full(len(last), first[0]), False, gap)
                self.add(Edge.WINDOW, np.full(len(first) - 1, first[0]), first[1:])

    def add_end(self, ends_window: bool = True) -> None:
        last = joined(
            [self.points_on(self.ending, self.ended), self.ends[self.schedule.in_scope()]]
        )
        is_latest = self.time[last] == self.time[last].max(initial=0)
        self.add(Edge.WINDOW, last, np.full(len(last), len(self.time) - 1), is_latest & ends_window)

    def add(
        self,
        kind: Edge | Ints,
        source: Ints,
        target: Ints,
        released: Mask | bool = True,
        typical: Ints | int = 0,
    ) -> int:
        """Add edges, and return the number of the first."""
        first = sum(len(edges[0]) for edges in self.edges)
        distance = self.time[target] - self.time[source]
        weight = np.where(released, distance, np.minimum(distance, typical))
        kinds = np.full(len(source), kind, np.int8)
        self.edges.append((source.astype(np.int32), target.astype(np.int32), kinds, weight))
        return first

    def share(self, edges: Ints, nodes: Ints, weights: Ints) -> None:
        """Say how much of each edge is a node's own time. Other phases' work stays as it is."""
        if self.schedule.is_phase:
            own = ~self.schedule.are_skipped(nodes)
            edges, nodes, weights = edges[own], nodes[own], weights[own]
        self.shares.append((edges.astype(np.int32), nodes.astype(np.int32), weights))

    def points_on(self, threads: Ints, times: Ints) -> Ints:
        points = np.full(len(threads), _START)
        for at, moments in enumerate(self.moments):
            own = threads == at
            points[own] = self.firsts[at] + np.searchsorted(moments[:-1], times[own])
        return points

    def finish(self) -> Graph:
        points, edges, number = self._in_order()
        edge, node, share = _columns(self.shares)
        self.shares.clear()
        nodes, parent = self._events(node)
        col = self.schedule.trace.col
        marks = landmarks(self.schedule.trace, nodes)
        places = marks["start_ns"] - self.schedule.start, marks["dur_ns"], marks["thread"]
        on_device = among(col.kind[nodes], DEVICE_WORK)
        edge, event = number[edge], np.searchsorted(nodes, node).astype(np.int32)
        return Graph(
            points,
            edges,
            _table("events", nodes, parent, marks["name"], on_device, *places),
            _table("shares", edge, event, share).filter(edge != NONE),
        )

    def _in_order(self) -> tuple[pl.DataFrame, pl.DataFrame, Ints]:
        """The points, the edges, and the row of each edge added, or NONE if it was cut."""
        source, target, _, weight = _columns(self.edges)
        order = dependency_order(self.time, source, target)
        self.place = place = np.empty(len(order), np.int32)
        place[order] = np.arange(len(order))
        # Events of no length or on clocks that disagree can close a cycle, which is cut. A point
        # that is left with nothing to release it is held to its recorded time.
        tight = (place[source] < place[target]) & (self.time[source] + weight == self.time[target])
        is_loose = self.time != 0
        is_loose[target[tight]] = is_loose[self.released_elsewhere] = False
        self.add(Edge.WINDOW, np.full(is_loose.sum(), _START), np.flatnonzero(is_loose))

        source, target, kind, weight = _columns(self.edges)
        self.edges.clear()
        source, target = place[source], place[target]
        kept = np.flatnonzero(source < target)
        kept = kept[np.argsort(target[kept], kind="stable")]
        number = np.full(len(source), NONE, np.int32)
        number[kept] = np.arange(len(kept))
        kinds = pl.Series(EDGE_DTYPE.categories, dtype=EDGE_DTYPE).gather(kind[kept])
        edges = _table("edges", source[kept], target[kept], kinds, weight[kept])
        return _table("points", self.time[order]), edges, number

    def _events(self, sharing: Ints) -> tuple[Ints, Ints]:
        """The ids of the window's events and of those above them, and the row of each's parent."""
        col = self.schedule.trace.col
        listed = np.zeros(len(col.kind), np.bool_)
        added = sharing
        while len(added := added[~listed[added]]):
            listed[added] = True
            added = col.parent[added]
            added = added[among(col.kind[added], HOST)]
        nodes = np.flatnonzero(listed)
        parent = col.parent[nodes]
        return nodes, np.where(listed[parent], np.searchsorted(nodes, parent), NONE)
