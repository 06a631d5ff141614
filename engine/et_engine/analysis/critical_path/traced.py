"""Find the critical path of a scope, working out no more of it than is asked for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from et_engine.analysis.critical_path import pieces
from et_engine.analysis.critical_path.archive import SEGMENTS, PathOrigin
from et_engine.analysis.critical_path.doubts import doubts
from et_engine.analysis.critical_path.edges import build_graph
from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS, Pieces, SegmentKind
from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.critical_path.walk import DeviceChains, Walk, walk
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.forest import nearest
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import add_up, joined
from et_engine.base.privacy import hosts_of
from et_engine.model.schema import DEVICE_WORK, Kind, among
from et_engine.model.scope import Scope, require_times
from et_engine.model.selection import recent
from et_engine.model.trace import RankTrace

_MOST_CACHED = 3
NO_EVENT = "(no event)"
NOT_RECORDED = "(not recorded)"
_WRAPPER = "record_param_comms"  # An op around every collective, which tells none apart.


class TracedPath(CriticalPath):
    """A path with its trace at hand."""

    def __init__(self, trace: RankTrace, scope: Scope, part: Walk | None = None) -> None:
        """With `part`, it is only what a job's path spends in this rank, and has gaps."""
        self._trace = trace
        self._schedule, self._stays, self._runs = part or walk(Schedule(trace, scope))
        origin = PathOrigin(trace.label, scope, scope.describe(trace), trace.keys.placed())
        super().__init__(origin, *self._schedule.window)
        self.unrecorded = self._schedule.unrecorded
        """The time between the rank's files."""

    @property
    def hosts(self) -> set[str]:
        return hosts_of((file.label, file.metadata.host) for file in self._trace.table.files)

    @property
    def by_kind(self) -> dict[str, int]:
        return dict(zip(SEGMENT_KINDS, self._totals[0].tolist(), strict=True))

    @property
    def by_node(self) -> pl.DataFrame:
        return self._totals[1]

    @cached_property
    def held(self) -> Coverage:
        """When the path is in this rank. Only a part of a job's path is ever elsewhere."""
        stays, runs = self._stays, self._runs
        return Coverage(np.append(stays.start, runs.start), np.append(stays.end, runs.end))

    def outside(self, left_out: Coverage) -> tuple[dict[str, int], pl.DataFrame]:
        """`by_kind` and `by_node`, without the path's time in these stretches."""
        by_part, by_node = self._add_up(left_out) if left_out.length else self._totals
        return dict(zip(SEGMENT_KINDS, by_part.tolist(), strict=True)), by_node

    def blocking_calls(self) -> tuple[Ints, Ints]:
        """The calls that wait for a result of the device's, and when each wait ends."""
        waits = self._schedule.waits
        wanted = waits.blocks & ~waits.for_room
        return waits.call[wanted], waits.until[wanted]

    @cached_property
    def warnings(self) -> list[str]:
        return doubts(Walk(self._schedule, self._stays, self._runs))

    @cached_property
    def graph(self) -> Graph:
        return build_graph(self._schedule)

    def batches(self) -> Iterator[pl.DataFrame]:
        yield SEGMENTS.to_frame()
        yield from map(self._frame, self._pieces(self.start_ns, self.end_ns))

    def segments_between(self, start: int, end: int) -> pl.DataFrame:
        found = [self._frame(some) for some in self._pieces(start, end) if len(some.node)]
        return pl.concat(found).sort("start_ns") if found else SEGMENTS.to_frame()

    def awaited_by(self, node: int) -> int | None:
        """The device event or collective that held up the longest wait within a host event."""
        col, work, waits = self._trace.col, self._schedule.work, self._schedule.waits
        inside = waits.blocks & (waits.call >= node) & (waits.call < node + col.size[node])
        rows, calls = waits.awaited[inside], waits.call[inside]
        found = self._schedule.collectives
        thread, _, since, until = found.waits
        own = thread == self._schedule.thread_of(np.array([node]))
        own &= (since >= col.start[node]) & (until <= col.start[node] + col.dur[node])
        awaited = np.append(work.id[rows], found.awaited[own])
        lengths = np.append(work.end[rows] - col.start[calls], (until - since)[own])
        return int(awaited[lengths.argmax()]) if len(awaited) else None

    def waits_for_workers(self) -> tuple[Ints, Ints]:
        """The collectives on worker threads, and the path's time in each with a thread waiting."""
        col, stays, found = self._trace.col, self._stays, self._schedule.collectives
        waiting = Coverage(found.waits.since, found.waits.time)
        worker, time = self._schedule.thread_of(found.spans), np.zeros(len(found.spans), np.int64)
        for thread in np.unique(worker).tolist():
            own, spans = stays.thread == thread, found.spans[worker == thread]
            exposed = Coverage(stays.start[own], stays.end[own]) & waiting
            start = col.start[spans]
            time[worker == thread] = exposed.during(start, start + col.dur[spans])
        return found.spans, time

    @cached_property
    def _on_workers(self) -> Coverage:
        stays = self._stays
        return Coverage(stays.start[stays.inferred == 1], stays.end[stays.inferred == 1])

    @cached_property
    def _guessed(self) -> Ints:
        """The device events from which the path goes on by an inferred link."""
        ids: Ints = self._schedule.work.id[self._runs.last[self._runs.inferred == 1]]
        return ids

    def _frame(self, some: Pieces) -> pl.DataFrame:
        col, node = self._trace.col, some.node
        names, wrapper = self._trace.cached("segment names", lambda: _names(self._trace))
        op = node.copy()
        rising = np.arange(len(op))
        while len(rising):
            at = op[rising]
            is_op = (col.kind[at] == Kind.OP) & (col.name[at] != wrapper)
            rising = rising[(at != NONE) & ~is_op]
            op[rising] = col.parent[op[rising]]
        name = np.where(node == NONE, len(names) - 2, col.name[node])
        if self.unrecorded.length:
            name[self.unrecorded.during(some.start, some.end) > 0] = len(names) - 1
        inferred = np.isin(node, self._guessed) & ~some.are_delays()
        if self._on_workers.length:
            inferred |= (self._on_workers.during(some.start, some.end) > 0) & (node != NONE)
        ids = pl.Series(node, dtype=pl.Int64)
        columns = [
            pl.Series(SEGMENT_KINDS, dtype=SEGMENTS["kind"]).gather(some.part),
            names.gather(name),
            ids.set(ids == NONE, None),
            some.start,
            some.end,
            inferred,
            names.gather(np.where(op == NONE, name, col.name[op])),
            np.full(len(node), self._trace.place.rank),
        ]
        return pl.DataFrame(dict(zip(SEGMENTS, columns, strict=True)), SEGMENTS)

    @cached_property
    def _totals(self) -> tuple[Ints, pl.DataFrame]:
        return self._add_up(None)

    def _add_up(self, left_out: Coverage | None) -> tuple[Ints, pl.DataFrame]:
        by_part = np.zeros(len(SegmentKind), np.int64)
        spans = [(t.root, t.first, t.stop) for t in self._schedule.threads]
        is_small = 16 * sum(stop - first for _, first, stop in spans) < len(self._trace)
        found: Iterator[Pieces] | list[Pieces] = self._pieces(self.start_ns, self.end_ns)
        if is_small:  # A slot for every node would cost more than the path itself.
            found = list(found)
            nodes = np.unique(joined(some.node for some in found))
        # NONE takes the last slot, or the first of `nodes`.
        total = np.zeros(len(nodes) if is_small else len(self._trace) + 1, np.int64)
        delayed, delays = [], []
        for some in found:
            length = some.end - some.start
            if left_out is not None:
                length -= left_out.during(some.start, some.end)
            np.add.at(by_part, some.part, length)
            np.add.at(total, np.searchsorted(nodes, some.node) if is_small else some.node, length)
            waiting = some.are_delays()
            delayed.append(some.node[waiting])
            delays.append(length[waiting])
        if is_small:
            nodes, total = nodes[nodes != NONE], total[nodes != NONE]
        else:
            nodes = np.flatnonzero(total[:-1] > 0)
            total = total[nodes]
        delay = add_up(np.searchsorted(nodes, joined(delayed)), joined(delays), len(nodes))
        columns = zip(
            ("node", "critical_ns", "delay_ns"), set_aside(nodes, total, delay), strict=True
        )
        return by_part, pl.DataFrame(dict(columns))

    def running_times(self, ids: Ints) -> Ints:
        """How long each of these device events, which ascend, runs on the path."""
        times = np.zeros(len(ids), np.int64)
        runs = self._runs_between(self.start_ns, self.end_ns)
        for nodes, lengths in pieces.running_in(self._schedule, runs):
            place = ids.searchsorted(nodes)
            is_asked = ids.take(place, mode="clip") == nodes
            np.add.at(times, place[is_asked], lengths[is_asked])
        return times

    def _runs_between(self, start: int, end: int) -> DeviceChains:
        runs = self._runs
        runs = DeviceChains(*(column[(runs.end > start) & (runs.start < end)] for column in runs))
        return runs._replace(start=runs.start.clip(min=start), end=runs.end.clip(max=end))

    def _pieces(self, start: int, end: int) -> Iterator[Pieces]:
        yield from pieces.of_runs(self._schedule, self._runs_between(start, end))
        stays = self._stays
        starts, ends = stays.start.clip(min=start), stays.end.clip(max=end)
        for thread in np.unique(stays.thread).tolist():
            own = (stays.thread == thread) & (ends > starts)
            if thread == NONE:
                if self._schedule.is_phase:
                    own &= self._schedule.unrecorded.during(starts, ends) == 0
                yield pieces.of_nothing(starts[own], ends[own])
            else:
                yield from pieces.of_thread(self._schedule.threads[thread], starts[own], ends[own])


def _names(trace: RankTrace) -> tuple[pl.Series, int]:
    """The trace's names, `NO_EVENT` and `NOT_RECORDED`; and the code of `_WRAPPER`, or NONE."""
    names = pl.concat([trace.name_series, pl.Series([NO_EVENT, NOT_RECORDED])], rechunk=True)
    return names, trace.names.index(_WRAPPER) if _WRAPPER in trace.names else NONE


def critical_path(trace: RankTrace, scope: Scope) -> TracedPath:
    """The path of a scope, with the rank's own ids. The last few are cached."""
    require_times(trace)
    return recent(trace, replace(scope, rank=trace.rank), TracedPath, _MOST_CACHED)


def time_on_path(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """One row for each node with segments of its own, by id, so children are not included.

    Columns: `node`, `critical_ns`, and `delay_ns`, the share of that which is the launch delay or
    gap before a device event. Nodes from outside the scope can appear.
    """
    return critical_path(trace, scope).by_node


def charged_to(trace: RankTrace, scope: Scope, ids: Ints) -> Ints:
    """The time on the path of each of `ids`, which ascend, for a ranking.

    Each also takes what lies beneath it and beneath no other of `ids`: an op has its calls, its
    kernels and the delays before them. A kernel has only its running time.
    """
    charged = np.zeros(len(ids), np.int64)
    if not len(ids):
        return charged
    are_leaves = (trace.col.size[ids] == 1).all()
    if are_leaves and among(trace.col.kind[ids], DEVICE_WORK).all():
        return critical_path(trace, scope).running_times(ids)
    is_listed = np.zeros(len(trace), np.bool_)
    is_listed[ids] = True
    node, critical, delay = (column.to_numpy() for column in time_on_path(trace, scope))
    if are_leaves:  # That spares climbing from the other events.
        owner = np.where(is_listed[node], node, NONE)
    else:
        owner = nearest(trace.col.parent, is_listed, node)
    time = np.where(owner == node, critical - delay, critical)[owner != NONE]
    np.add.at(charged, np.searchsorted(ids, owner[owner != NONE]), time)
    return charged
