"""Work out what each task of a workload must wait for."""

import itertools
from collections import defaultdict

import msgspec
import numpy as np

from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.dataflow import dataflow
from et_engine.arrays.types import NONE, Ints
from et_engine.model.trace import RankTrace
from et_engine.writers.workload import waits
from et_engine.writers.workload.cast import Cast
from et_engine.writers.workload.task import WorkloadNode


class Links:
    """Adds dependencies. Only one on an earlier task is taken, so there can be no cycle."""

    def __init__(self, tasks: dict[int, WorkloadNode]) -> None:
        self._tasks = tasks

    def _add(self, node: int, earlier: int) -> bool:
        task, source = self._tasks.get(node), self._tasks.get(earlier)
        if not task or not source or source.id >= task.id:
            return False
        task.after.add(source.id)
        return True

    def in_order(self, cast: Cast, roots: list[int]) -> None:
        """A thread, a stream and a process group each do one thing at a time."""
        col = cast.trace.col
        for lane in (cast.hosts, cast.devices):
            for before, node in itertools.pairwise(lane.tolist()):
                if col.track[before] == col.track[node]:
                    self._add(node, before)
        latest: dict[str | None, int] = {}
        for task in self._tasks.values():
            if task.stream is not None or not task.after:
                task.after.add(task.parent if task.stream is not None else roots[task.tid - 1])
            call = task.collective
            if call and (call.group or task.stream is None) and call.kind not in ("send", "recv"):
                before = latest.get(call.group, NONE)
                if self._add(task.node, before):  # Their overlap must not be simulated twice.
                    overlap = col.start[before] + col.dur[before] - col.start[task.node]
                    task.thread_wait_ns += max(0, int(overlap))
                latest[call.group] = task.node

    def by_device_waits(self, cast: Cast, schedule: Schedule) -> None:
        for node, awaited in waits.stream_waits(schedule):
            self._add_device(node, awaited)
        for wait in waits.device_waits(cast, schedule):
            self._add_device(wait.follower, wait.awaited)
            if waiter := self._waiter(wait):
                waiter.device_wait_ns += wait.length_ns

    def by_thread_waits(self, cast: Cast, launchers: dict[int, int]) -> None:
        tasks = self._tasks
        for span, op in launchers.items():
            if self._add(span, op):
                tasks[span].after_thread = tasks[op].id
        for wait in waits.thread_waits(cast, {n for n, task in tasks.items() if task.collective}):
            if self._add(wait.follower, wait.awaited):
                tasks[wait.follower].after_thread = tasks[wait.awaited].id
                if waiter := self._waiter(wait):
                    waiter.thread_wait_ns += wait.length_ns

    def _add_device(self, node: int, earlier: int) -> None:
        if self._add(node, earlier):
            self._tasks[node].after_device.append(self._tasks[earlier].id)

    def _waiter(self, wait: waits.Wait) -> WorkloadNode | None:
        """The task whose time includes a wait: in its self time, or in the gap before it."""
        if wait.waiter != NONE:
            return self._tasks[wait.waiter]
        follower = self._tasks.get(wait.follower)
        return follower if follower and follower.gap_ns else None

    def by_tensors(self, cast: Cast, launchers: dict[int, int]) -> None:
        """An op follows those that wrote its inputs, and its kernels follow theirs."""
        col, flow = cast.trace.col, dataflow(cast.trace)
        sources = defaultdict(list)
        for node, producer in flow.edges.select("node", "producer").iter_rows():
            if node in self._tasks and producer in self._tasks:
                sources[node].append(producer)
        ops = flow.ops[np.isin(flow.ops, cast.hosts)]
        last_of = dict(zip(ops.tolist(), cast.last_within(ops).tolist(), strict=True))
        work, span_of = np.sort(cast.devices), {op: span for span, op in launchers.items()}
        # For each op, the last work on each stream behind its outputs. A view passes that on.
        behind: dict[int, dict[int, int]] = {}
        for op in last_of:
            pending: dict[int, int] = {}
            for producer in sources[op]:
                self._add(op, last_of[producer])
                if producer in span_of and _ended_before(cast, span_of[producer], op):
                    self._add(op, span_of[producer])
                for track, node in behind.get(producer, {}).items():
                    pending[track] = max(node, pending.get(track, node), key=col.start.item)
            own = work[slice(*np.searchsorted(work, (op, op + col.size[op])))].tolist()
            for node in pending.values() if own else ():
                if _ended_before(cast, node, own[0]):
                    self._add(own[0], node)
            behind[op] = {col.track.item(node): node for node in own} or pending

    def as_stated(self, trace: RankTrace) -> None:
        """An ET+ or Chakra file has no runtime calls to tell waits from, but it lists them."""
        if trace.execution_traces():
            return
        ids: Ints = np.fromiter(self._tasks, np.int64)
        node_of = dict(zip(trace.col.source_id[ids].tolist(), ids.tolist(), strict=True))
        entries = trace.table.et_text.decode(trace.col.et_event[ids], _Stated)
        for task, stated in zip(self._tasks.values(), entries, strict=True):
            if not stated:
                continue
            for each in stated.data_deps:
                self._add(task.node, node_of.get(each, NONE))
            thread = node_of.get(stated.inter_thread_dep or NONE, NONE)
            if self._add(task.node, thread):
                task.after_thread = self._tasks[thread].id
            for each in stated.sync_dep or ():
                self._add_device(task.node, node_of.get(each, NONE))
            wait_ns = max(0, stated.sync_wait_dur * 1000)
            task.device_wait_ns = round(min(wait_ns, task.gap_ns + task.self_ns))


class _Stated(msgspec.Struct):
    inter_thread_dep: int | None = None
    sync_dep: list[int] | None = None
    sync_wait_dur: float = 0
    data_deps: list[int] = []


def _ended_before(cast: Cast, earlier: int, node: int) -> bool:
    col = cast.trace.col
    return bool(col.start[earlier] + col.dur[earlier] <= col.start[node])
