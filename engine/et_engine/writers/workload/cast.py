"""Which nodes of a trace go into a workload, and how they nest once the others are gone."""

from functools import cached_property

import numpy as np

from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints
from et_engine.model.schema import ANNOTATIONS, DEVICE_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_ON_HOST = ANNOTATIONS | {Kind.OP, Kind.OTHER}
GROUPS_NODE = "## process_group:init ##"


class Cast:
    """Ops, annotations and device work. Frames and runtime calls count as their op's time."""

    def __init__(self, trace: RankTrace, scope: Scope) -> None:
        self.trace, col = trace, trace.col
        self.in_scope = ids = scope.ids(trace)
        hosts = ids[among(col.kind[ids], _ON_HOST)]
        if GROUPS_NODE in trace.names:  # It is written afresh, ahead of all that needs it.
            hosts = hosts[col.name[hosts] != trace.names.index(GROUPS_NODE)]
        devices = ids[among(col.kind[ids], DEVICE_WORK)]
        self.left_out = len(hosts) + len(devices)
        """How many lay outside the stretch that a linked ET covers."""
        linked = hosts[col.et_event[hosts] != NONE]
        if len(linked):
            first, last = col.start[linked].min(), self.end(linked).max()
            hosts = hosts[(col.start[hosts] >= first) & (col.start[hosts] <= last)]
            above = col.parent[devices]
            asked = np.where(col.kind[above] > Kind.STREAM, col.start[above], col.start[devices])
            devices = devices[((asked >= first) & (asked <= last)) | (col.et_event[devices] >= 0)]
        self.left_out -= len(hosts) + len(devices)
        self.hosts = hosts
        """By thread, and within one in the order that they began."""
        self.devices = devices[np.lexsort((col.start[devices], col.track[devices]))]
        """By stream, and then by start."""
        self._is_host = np.zeros(len(trace), np.bool_)
        self._is_host[hosts] = True

    def end(self, ids: Ints) -> Ints:
        return self.trace.col.start[ids] + self.trace.col.dur[ids]

    def holders(self, ids: Ints) -> Ints:
        """The innermost of `hosts` above each node, or NONE."""
        return nearest(self.trace.col.parent, self._is_host, self.trace.col.parent[ids])

    def last_within(self, ids: Ints) -> Ints:
        """The last of `hosts` in each one's subtree: once it has run, all of the subtree has."""
        return self.hosts[np.searchsorted(self.hosts, ids + self.trace.col.size[ids]) - 1]

    def gaps(self) -> tuple[Ints, Ints]:
        """The main thread's outermost nodes, each with the time since the one before it ended.

        That time is Python's, or a wait. Between its ops, any other thread is taken to be idle.
        """
        col, outermost = self.trace.col, self.hosts[self.parent[self.hosts] == NONE]
        threads = np.split(outermost, np.flatnonzero(np.diff(col.track[outermost])) + 1)

        def claim(ids: Ints) -> tuple[bool, int]:
            return Kind.STEP in col.kind[ids], int(self.end(ids).max() - col.start[ids[0]])

        if not len(outermost):
            return outermost, outermost
        main = max(threads, key=claim)
        gaps = col.start[main[1:]] - np.maximum.accumulate(self.end(main))[:-1]
        return main[1:], gaps.clip(min=0)

    @cached_property
    def parent(self) -> Ints:
        """By id, the holder of each of `hosts` and `devices`; else NONE."""
        ids, parent = np.append(self.hosts, self.devices), np.full(len(self.trace), NONE)
        parent[ids] = self.holders(ids)
        return parent

    def self_times(self) -> Ints:
        """Of `hosts`, and then of `devices`."""
        dur, above = self.trace.col.dur, self.parent[self.hosts]
        own, nested = dur[self.hosts].astype(np.int64), above != NONE
        np.subtract.at(own, np.searchsorted(self.hosts, above[nested]), dur[self.hosts[nested]])
        return np.append(own, dur[self.devices]).clip(min=0)
