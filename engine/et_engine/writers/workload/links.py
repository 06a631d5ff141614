"""Work out what each task of a workload must wait for."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.dataflow import dataflow
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import joined
from et_engine.model.trace import RankTrace
from et_engine.writers.workload import waits
from et_engine.writers.workload.cast import Cast
from et_engine.writers.workload.tasks import PROCESS_ID, WorkloadTasks

_Nodes = Ints | Sequence[int]


class Dependencies(NamedTuple):
    """Pairs of a task's row and the id that must end before it starts, ascending and distinct."""

    row: Ints
    earlier: Ints

    def of_rows(self, rows: slice) -> "Dependencies":
        """Those of a run of rows, which are then counted from its start."""
        part = slice(*np.searchsorted(self.row, (rows.start, rows.stop)))
        return Dependencies(self.row[part] - rows.start, self.earlier[part])


class Links:
    """Adds dependencies. Only one on an earlier task is taken, so there can be no cycle."""

    def __init__(self, tasks: WorkloadTasks) -> None:
        self._tasks = tasks
        self._after: list[tuple[Ints, Ints]] = []
        self._after_device: list[tuple[Ints, Ints]] = []

    def after(self) -> Dependencies:
        return _sorted(self._after)

    def after_device(self) -> Dependencies:
        """Those on the device events that a thread or a stream waited for."""
        return _sorted(self._after_device)

    def _add(self, nodes: _Nodes, earlier: _Nodes) -> Mask:
        """Return which of these pairs were taken."""
        rows, sources = self._rows(nodes), self._rows(earlier)
        is_taken: Mask = (sources != NONE) & (sources < rows)
        self._after.append((rows[is_taken], self._tasks.id[sources[is_taken]]))
        return is_taken

    def _add_device(self, nodes: _Nodes, earlier: _Nodes) -> None:
        self._add(nodes, earlier)
        self._after_device.append(self._after[-1])

    def _add_thread(self, nodes: _Nodes, earlier: _Nodes) -> Mask:
        is_taken = self._add(nodes, earlier)
        rows, ids = self._after[-1]
        self._tasks.after_thread[rows] = ids
        return is_taken

    def _rows(self, nodes: _Nodes) -> Ints:
        return self._tasks.row_of[np.asarray(nodes, np.int64)]

    def in_order(self, cast: Cast) -> None:
        """A thread, a stream and a process group each do one thing at a time."""
        col, tasks = cast.trace.col, self._tasks
        is_first = np.ones(len(tasks), np.bool_)
        for lane in (cast.hosts, cast.devices):
            at = np.flatnonzero(np.diff(col.track[lane]) == 0)
            is_taken = self._add(lane[at + 1], lane[at])
            is_first[self._rows(lane[at + 1][is_taken])] = False
        rows = np.flatnonzero(is_first | tasks.on_device)
        starters = np.where(tasks.on_device, tasks.parent, PROCESS_ID + tasks.tid)
        self._after.append((rows, starters[rows]))

        latest: dict[str | None, int] = {}
        pairs = []
        for row, call in tasks.collectives.items():
            if (call.group or not tasks.on_device[row]) and call.kind not in ("send", "recv"):
                if call.group in latest:
                    pairs.append((tasks.node.item(row), latest[call.group]))
                latest[call.group] = tasks.node.item(row)
        nodes, before = _columns(pairs)
        self._add(nodes, before)
        overlaps = cast.end(before) - col.start[nodes]  # They must not be simulated twice.
        tasks.thread_wait_ns[self._rows(nodes)] += overlaps.clip(min=0)

    def by_device_waits(self, cast: Cast, schedule: Schedule) -> None:
        self._add_device(*waits.stream_waits(schedule))
        if len(cast.hosts):
            found = waits.device_waits(cast, schedule)
            self._add_device(found.follower, found.awaited)
            self._charge(found, self._tasks.device_wait_ns)

    def by_thread_waits(self, cast: Cast, launchers: dict[int, int]) -> None:
        tasks = self._tasks
        self._add_thread(list(launchers), list(launchers.values()))
        found = waits.thread_waits(cast, set(tasks.node[list(tasks.collectives)].tolist()))
        is_taken = self._add_thread(found.follower, found.awaited)
        self._charge(
            waits.WorkloadWaits(*(column[is_taken] for column in found)), tasks.thread_wait_ns
        )

    def _charge(self, found: waits.WorkloadWaits, wait_ns: Ints) -> None:
        """Add each wait to the task whose time includes it: in its self time, or in its gap."""
        followers = self._rows(found.follower)
        followers[self._tasks.gap_ns[followers] == 0] = NONE
        rows = np.where(found.waiter != NONE, self._rows(found.waiter), followers)
        np.add.at(wait_ns, rows[rows != NONE], found.length_ns[rows != NONE])

    def by_tensors(self, cast: Cast, launchers: dict[int, int]) -> None:
        """An op follows those that wrote its inputs, and its kernels follow theirs."""
        flow = dataflow(cast.trace)
        readers, producers = (flow.edges[key].to_numpy() for key in ("node", "producer"))
        are_tasks = (self._rows(readers) != NONE) & (self._rows(producers) != NONE)
        readers, producers = readers[are_tasks], producers[are_tasks]
        self._add(readers, cast.last_within(producers))
        span_of = np.full(len(cast.trace), NONE)
        span_of[list(launchers.values())] = list(launchers)
        self._add_if_ended(cast, readers, span_of[producers])
        if len(cast.devices):
            ops = flow.ops[self._rows(flow.ops) != NONE]
            self._add_if_ended(cast, *_work_behind(cast, ops, readers, producers))

    def _add_if_ended(self, cast: Cast, nodes: Ints, earlier: Ints) -> None:
        has_ended = cast.end(earlier) <= cast.trace.col.start[nodes]
        self._add(nodes[has_ended], earlier[has_ended])

    def as_stated(self, trace: RankTrace) -> None:
        """An ET+ or Chakra file has no runtime calls to tell waits from, but it lists them."""
        if trace.execution_traces():
            return
        tasks = self._tasks
        nodes = tasks.node.tolist()
        node_of = dict(zip(trace.col.source_id[tasks.node].tolist(), nodes, strict=True))
        entries = trace.table.et_text.decode(trace.col.et_event[tasks.node], _Stated)
        on_data, on_thread, on_device = [], [], []
        for row, (node, stated) in enumerate(zip(nodes, entries, strict=True)):
            if not stated:
                continue
            on_data += [(node, node_of.get(each, NONE)) for each in stated.data_deps]
            on_thread.append((node, node_of.get(stated.inter_thread_dep or NONE, NONE)))
            on_device += [(node, node_of.get(each, NONE)) for each in stated.sync_dep or ()]
            most = tasks.gap_ns.item(row) + tasks.self_ns.item(row)
            tasks.device_wait_ns[row] = round(min(max(0, stated.sync_wait_dur * 1000), most))
        self._add(*_columns(on_data))
        self._add_thread(*_columns(on_thread))
        self._add_device(*_columns(on_device))


class _Stated(msgspec.Struct):
    inter_thread_dep: int | None = None
    sync_dep: list[int] | None = None
    sync_wait_dur: float = 0
    data_deps: list[int] = []


def _work_behind(cast: Cast, ops: Ints, readers: Ints, producers: Ints) -> tuple[Ints, Ints]:
    """Pairs of an op's first device event and the last work, on each stream, behind its inputs."""
    col, work = cast.trace.col, np.sort(cast.devices)
    sources = defaultdict(list)
    for reader, producer in zip(readers.tolist(), producers.tolist(), strict=True):
        sources[reader].append(producer)
    firsts, stops = np.searchsorted(work, (ops, ops + col.size[ops])).tolist()
    # For each op, the last work on each stream behind its outputs. A view passes that on.
    behind: dict[int, dict[int, int]] = {}
    pairs = []
    for op, first, stop in zip(ops.tolist(), firsts, stops, strict=True):
        pending: dict[int, int] = {}
        for producer in sources[op]:
            for track, node in behind.get(producer, {}).items():
                pending[track] = max(node, pending.get(track, node), key=col.start.item)
        if own := work[first:stop].tolist():
            pairs += [(own[0], node) for node in pending.values()]
        behind[op] = {col.track.item(node): node for node in own} or pending
    return _columns(pairs)


def _columns(pairs: list[tuple[int, int]]) -> tuple[Ints, Ints]:
    table = np.array(pairs, np.int64).reshape(-1, 2)
    return table[:, 0], table[:, 1]


def _sorted(parts: list[tuple[Ints, Ints]]) -> Dependencies:
    pairs = np.sort(joined(rows << 32 | ids for rows, ids in parts), kind="stable")
    pairs = pairs[np.diff(pairs, prepend=NONE) != 0]
    return Dependencies(pairs >> 32, pairs & 0xFFFFFFFF)
