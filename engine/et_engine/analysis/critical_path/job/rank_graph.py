"""One rank's graph, with its waits for other ranks taken out and ports left in their place."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.edges import GraphBuilder
from et_engine.analysis.critical_path.graph import EDGE_DTYPE, Edge, Graph
from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import LONG_AGO, add_up, joined, ranges
from et_engine.model.scope import WHOLE, Scope
from et_engine.model.trace import RankTrace


class RankCalls(NamedTuple):
    """Columns of `Meetings.calls`, with the rank's own ids and times."""

    node: Ints
    match: Ints
    start: Ints
    since: Ints
    ready: Ints
    end: Ints
    depends: Ints
    overstays: Ints


NO_CALLS = RankCalls(*(np.empty(0, np.int64) for _ in RankCalls._fields))


class Ports(NamedTuple):
    """For each call: its meeting and the time of that, as counted from the window's start."""

    match: Ints
    ready: Ints
    arrives: Ints
    """The point at which the rank comes to it."""
    goes_on: Ints
    """The point that needs all ranks to have come, or NONE."""


class RankGraph(NamedTuple):
    graph: Graph
    """With the job's ids."""
    ports: Ports
    bare: Ints
    """How much of each edge is the main thread's time under no event."""


def rank_graph(
    trace: RankTrace, scope: Scope, window: tuple[int, int], calls: RankCalls, is_last: bool
) -> RankGraph:
    schedule = Schedule(trace, scope, window)
    rows, threads = schedule.rows_of(calls.node), schedule.thread_of(calls.node)
    is_here = ((rows != NONE) | (threads != NONE)) & ~schedule.are_skipped(calls.node)
    calls = RankCalls(*(column[is_here] for column in calls))
    return _PortBuilder(schedule, calls, is_last).with_ports()


def before_recording(schedule: Schedule) -> Coverage:
    """The part of a job's window in which this rank had not begun to record."""
    began = np.array([WHOLE.window(schedule.trace)[0]])
    return Coverage(np.minimum(schedule.start, began), began)


class _PortBuilder(GraphBuilder):
    def __init__(self, schedule: Schedule, calls: RankCalls, is_last: bool) -> None:
        self._calls, self._is_last = calls, is_last
        self._row, self._thread = schedule.rows_of(calls.node), schedule.thread_of(calls.node)
        self._on_host = on_host = self._row == NONE
        # A batch goes on when the last of its messages can.
        nodes, batch = np.unique(calls.node, return_inverse=True)
        ready = np.full(len(nodes), LONG_AGO)
        np.maximum.at(ready, batch, np.where(calls.depends == 1, calls.ready, LONG_AGO))
        # A thread goes on at another point than the one at which it arrives, or they form a cycle.
        since = np.where(calls.overstays == 1, calls.end, calls.since)
        self._goes_on = np.minimum(np.maximum(ready[batch], since + on_host), calls.end)
        waits = ready[batch] > since
        self._waits = waits
        thread, idle = self._thread[on_host], on_host & waits
        times = joined(each[on_host] for each in (calls.start, self._goes_on, calls.end))
        super().__init__(
            schedule,
            (np.tile(thread, 3), times),
            (self._thread[idle], since[idle], self._goes_on[idle]),
        )
        self._kernels, first = np.unique(self._row[~on_host], return_index=True)
        self._begins = self.starts.copy()
        self._begins[self._kernels] = len(self.time) - 1 + np.arange(len(self._kernels))
        begun = self._goes_on[~on_host][first].clip(*schedule.window) - schedule.start
        self.time = joined([self.time[:-1], begun, self.time[-1:]])

    def with_ports(self) -> RankGraph:
        calls, on_host, schedule = self._calls, self._on_host, self.schedule
        arrives = self.points_on(self._thread, calls.start)
        goes_on = self.points_on(self._thread, self._goes_on)
        arrives[~on_host] = self.starts[self._row[~on_host]]
        goes_on[~on_host] = self._begins[self._row[~on_host]]
        self.released_elsewhere = goes_on[self._waits]
        if not self._is_last:
            self.released_elsewhere = np.append(self.released_elsewhere, len(self.time) - 1)
        graph = self.build()

        source, kind = (
            graph.edges["source"].to_numpy(),
            graph.edges["kind"].to_physical().to_numpy(),
        )
        in_transfer, _ = ranges(goes_on[on_host], self.points_on(self._thread, calls.end)[on_host])
        is_work = kind == Edge.THREAD
        kind = np.where(is_work & np.isin(source, self.place[in_transfer]), Edge.TRANSFER, kind)
        kinds = pl.Series("kind", EDGE_DTYPE.categories, dtype=EDGE_DTYPE).gather(kind)
        graph = replace(
            graph,
            edges=graph.edges.with_columns(kinds),
            events=graph.events.with_columns(pl.col("node") + schedule.trace.place.first_id),
        )
        goes_on = np.where(calls.depends == 1, self.place[goes_on], NONE)
        ports = Ports(calls.match, calls.ready - schedule.start, self.place[arrives], goes_on)
        return RankGraph(graph, ports, self._bare(graph, is_work))

    def add_runs(self, kind: Edge | Ints, begins: Ints) -> None:
        kinds = np.full(len(begins), kind)
        kinds[self._kernels] = Edge.TRANSFER
        super().add_runs(kinds, self._begins)
        self.add(Edge.IDLE, begins[self._kernels], self._begins[self._kernels], False)

    def add_end(self, ends_window: bool = True) -> None:
        super().add_end(self._is_last)

    def _bare(self, graph: Graph, is_work: Mask) -> Ints:
        source, target, _, weight = (column.to_physical().to_numpy() for column in graph.edges)
        main = joined(np.arange(*self.firsts[at : at + 2]) for at in self.schedule.mains)
        edge, _, share = (column.to_numpy() for column in graph.shares)
        time = graph.points["time_ns"].to_numpy() + self.schedule.start
        fixed = before_recording(self.schedule) | self.schedule.unrecorded
        unknown = fixed.during(time[source], time[target])
        bare = (weight - add_up(edge, share, len(weight)) - unknown).clip(min=0)
        return np.where(is_work & np.isin(source, self.place[main]), bare, 0)
