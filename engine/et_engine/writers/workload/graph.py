"""Gather and number the tasks of a workload."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.dataflow import has_tensors
from et_engine.analysis.ranks.collectives import Collective, collective_ids, describe
from et_engine.arrays.types import NONE, Ints
from et_engine.base.errors import TraceError
from et_engine.model.et_values import LazyNode
from et_engine.model.scope import Scope, require_times
from et_engine.model.trace import RankTrace
from et_engine.writers.workload import waits
from et_engine.writers.workload.cast import Cast
from et_engine.writers.workload.groups import Group, process_groups
from et_engine.writers.workload.inputs import own_nodes
from et_engine.writers.workload.links import Dependencies, Links
from et_engine.writers.workload.tasks import PROCESS_ID, WorkloadTasks, stream_number, tasks_of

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
    tasks: WorkloadTasks
    after: Dependencies
    """All that must end before a task starts. Each has some."""
    after_device: Dependencies
    """Of those, the device events that its thread or stream waited for."""
    notes: list[str]

    def batches(self) -> Iterator[slice]:
        """Runs of the tasks' rows, each few enough to hold decoded."""
        count = len(self.tasks)
        return (slice(first, min(first + _BATCH, count)) for first in range(0, count, _BATCH))

    def entries(self, rows: slice) -> dict[int, LazyNode]:
        """The ET nodes, by place among `rows`. A device event with none of its own has its op's."""
        if not self.trace.has_et:
            return {}
        tasks = self.tasks
        ids, above = tasks.node[rows].copy(), tasks.parent[rows] - tasks.id[0]
        borrows = tasks.on_device[rows] & (self.trace.col.et_event[ids] == NONE) & (above >= 0)
        ids[borrows] = tasks.node[above[borrows]]
        return {at: node for at, node in enumerate(own_nodes(self.trace, ids)) if node}

    def collectives(self, rows: slice) -> dict[int, Collective]:
        """By place among `rows`."""
        calls = self.tasks.collectives
        own = sorted(calls.keys() & range(rows.start, rows.stop)) if calls else []
        return {row - rows.start: calls[row] for row in own}

    @cached_property
    def stream_numbers(self) -> Ints:
        """By track."""
        return np.array([stream_number(track.tid) for track in self.trace.table.tracks])

    @property
    def origin_ns(self) -> int:
        return int(self.trace.col.start[self.tasks.node].min())

    def written_name(self, group: str) -> str:
        return str(self.groups[group]["pg_name"]) if group in self.groups else group

    def lengths(self) -> tuple[int, int]:
        """The time along the longest path of dependencies, and that which the recording took."""
        tasks, col = self.tasks, self.trace.col
        ends = [0] * (tasks.id.item(-1) + 1)
        for rows in self.batches():
            at, earlier = self.after.of_rows(rows)
            columns = tasks.id[rows][at], earlier, tasks.busy_ns(rows)[at]
            for task, source, busy in zip(*(each.tolist() for each in columns), strict=True):
                if ends[source] + busy > ends[task]:
                    ends[task] = ends[source] + busy
        return max(ends), int((col.start[tasks.node] + col.dur[tasks.node]).max()) - self.origin_ns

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

    threads = np.unique(trace.col.track[cast.hosts])
    roots = [PROCESS_ID + tid for tid in range(1, max(1, len(threads)) + 1)]
    tasks = tasks_of(cast, threads, collectives, launchers, first_id=roots[-1] + 2)
    links = Links(tasks)
    links.in_order(cast)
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
    return Workload(
        trace, roots, roots[-1] + 1, groups, tasks, links.after(), links.after_device(), notes
    )
