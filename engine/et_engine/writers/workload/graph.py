"""Gather and number the tasks of a workload."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.dataflow import has_tensors
from et_engine.analysis.ranks.collectives import Collective, collective_ids, describe
from et_engine.arrays.types import NONE
from et_engine.base.errors import TraceError
from et_engine.model.et_values import EtNode
from et_engine.model.scope import Scope, require_times
from et_engine.model.trace import RankTrace
from et_engine.writers.workload import waits
from et_engine.writers.workload.cast import Cast
from et_engine.writers.workload.groups import Group, process_groups
from et_engine.writers.workload.inputs import own_nodes
from et_engine.writers.workload.links import Links
from et_engine.writers.workload.task import WorkloadNode

PROCESS_ID = 1
_BATCH = 4096


@dataclass
class Workload:
    trace: RankTrace
    roots: list[int]
    """The id of each thread's root, by `tid` from 1."""
    groups_id: int
    """Kept free for the node that declares the process groups in an ET+ file."""
    groups: dict[str, Group]
    """By recorded name. The `pg_name` in each is the number that it is written with."""
    tasks: list[WorkloadNode]
    notes: list[str]

    def entries(self) -> Iterator[tuple[WorkloadNode, EtNode | None]]:
        """Each task with its ET node; a device event with none of its own has its op's."""
        col, node_of = self.trace.col, {task.id: task.node for task in self.tasks}
        for first in range(0, len(self.tasks), _BATCH):
            batch = self.tasks[first : first + _BATCH]
            ids = [
                node_of.get(task.parent, task.node)
                if task.stream is not None and col.et_event[task.node] == NONE
                else task.node
                for task in batch
            ]
            yield from zip(batch, own_nodes(self.trace, np.array(ids, np.int64)), strict=True)

    def written_name(self, group: str) -> str:
        return str(self.groups[group]["pg_name"]) if group in self.groups else group

    def lengths(self) -> tuple[int, int]:
        """The time along the longest path of dependencies, and that which the recording took."""
        ends: dict[int, int] = {}
        for task in self.tasks:
            ends[task.id] = task.busy_ns + max(ends.get(each, 0) for each in task.after)
        col, ids = self.trace.col, [task.node for task in self.tasks]
        return max(ends.values()), int((col.start[ids] + col.dur[ids]).max() - col.start[ids].min())

    def header(self, keep_all: bool) -> dict[str, Any]:
        """The keys that every ET has; with `keep_all`, also whatever else the headers held."""
        recorded = next(iter(self.trace.execution_traces()), self.trace).header()
        pids = self.trace.tracks.filter(is_stream=False)["pid"]
        pid = next((int(each) for each in pids if each.isdecimal() and len(each) < 19), 0)
        header = {"schema": "1.1.1-chakra.0.0.4", "pid": pid, "time": ""}
        header |= {"start_ts": 0, "finish_ts": 0}
        header |= {k: recorded[k] for k, v in header.items() if _fits(recorded.get(k), v)}
        everything = self.trace.header() | recorded if keep_all else {}
        return header | {k: v for k, v in everything.items() if k not in (*header, "nodes")}


def _fits(value: Any, example: Any) -> bool:
    return type(value) is type(example) and (isinstance(value, str) or 0 <= value < 1 << 63)


def workload(trace: RankTrace, scope: Scope, group_id: Callable[[str], str]) -> Workload:
    """The graph of a scope. `group_id` gives the number that stands for a group's name."""
    require_times(trace)
    cast = Cast(trace, scope)
    if not len(cast.hosts) + len(cast.devices):
        raise TraceError(f"{scope.describe(trace)} has no ops or device work to convert.")
    moving = collective_ids(trace, scope)
    moving = moving[np.isin(moving, cast.hosts) | np.isin(moving, cast.devices)]
    collectives = dict(zip(moving.tolist(), describe(trace, moving), strict=True))
    launchers = waits.launchers(cast, moving[np.isin(moving, cast.hosts)])

    threads = np.unique(trace.col.track[cast.hosts]).tolist()
    roots = [PROCESS_ID + tid for tid in range(1, max(1, len(threads)) + 1)]
    tasks = _tasks(cast, threads, collectives, launchers, first_id=roots[-1] + 2)
    links = Links(tasks)
    links.in_order(cast, roots)
    if len(cast.devices):
        links.by_device_waits(cast, Schedule(trace, scope))
    links.by_thread_waits(cast, launchers)
    if has_tensors(trace):
        links.by_tensors(cast, launchers)
        links.as_stated(trace)
    notes = []
    if count := cast.left_out:
        notes.append(
            f"Events outside the stretch that the ET covers were left out ({count:,} in all)."
        )
    groups = process_groups(trace, collectives.values())
    for name, group in groups.items():
        group["pg_name"] = group_id(name)
    return Workload(trace, roots, roots[-1] + 1, groups, list(tasks.values()), notes)


def _tasks(
    cast: Cast,
    threads: list[int],
    collectives: dict[int, Collective],
    launchers: dict[int, int],
    first_id: int,
) -> dict[int, WorkloadNode]:
    """By the trace's id, in order of start."""
    col, streams = cast.trace.col, cast.trace.tracks["tid"].to_list()
    on_device = set(cast.devices.tolist())

    def moment(node: int) -> tuple[int, bool, int]:
        # Every rank queues its collectives in one order, though workers may start them in another.
        start, above = col.start.item(launchers.get(node, node)), cast.parent[node]
        if node in on_device and above != NONE:  # A device's clock can be behind the host's.
            start = max(start, col.start.item(above))
        return start, node in launchers, node

    tid_of = {track: tid for tid, track in enumerate(threads, 1)}
    tasks: dict[int, WorkloadNode] = {}
    for number, node in enumerate(sorted(cast.parent, key=moment), first_id):
        above, track = tasks.get(cast.parent[node]), col.track.item(node)
        tid = above.tid if above else tid_of.get(track, 1)
        stream = streams[track] if node in on_device else None
        parent = above.id if above else PROCESS_ID + tid
        own = cast.self_time[node]
        tasks[node] = WorkloadNode(number, node, parent, tid, stream, own, collectives.get(node))
    for node, gap in cast.gaps():
        tasks[node].gap_ns = gap
    return tasks
