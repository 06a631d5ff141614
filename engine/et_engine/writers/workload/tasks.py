"""The nodes of a workload, as parallel columns."""

import zlib
from dataclasses import dataclass

import numpy as np

from et_engine.analysis.ranks.collectives import Collective
from et_engine.arrays.forest import sum_to_root
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.writers.workload.cast import Cast

PROCESS_ID = 1


@dataclass
class WorkloadTasks:
    """A row for each, in order of start. Ids are the workload's own, and rise with the rows."""

    id: Ints
    node: Ints
    """Its id in the trace."""
    parent: Ints
    """Its caller's id, else that of its thread's root."""
    tid: Ints
    """Counts the threads from 1. A device event has that of its op."""
    on_device: Mask
    self_ns: Ints
    gap_ns: Ints
    """The time just before it that lay in no node."""
    thread_wait_ns: Ints
    device_wait_ns: Ints
    """The parts of `self_ns` and `gap_ns` that were spent waiting."""
    after_thread: Ints
    """The id of the node on another thread that it waited for, or NONE."""
    collectives: dict[int, Collective]
    """By row, ascending."""
    row_of: Ints
    """By id in the trace. NONE for a node that is no task, and for NONE."""

    def __len__(self) -> int:
        return len(self.id)

    def busy_ns(self, rows: Ints | slice) -> Ints:
        waiting = self.thread_wait_ns[rows] + self.device_wait_ns[rows]
        return np.maximum(0, self.gap_ns[rows] + self.self_ns[rows] - waiting)


def tasks_of(
    cast: Cast,
    threads: Ints,
    collectives: dict[int, Collective],
    launchers: dict[int, int],
    first_id: int,
) -> WorkloadTasks:
    """`threads` are the tracks of the hosts, ascending."""
    col, ids = cast.trace.col, np.append(cast.hosts, cast.devices)
    order = _order(cast, ids, launchers)
    nodes, rows, on_device = ids[order], np.arange(len(ids)), order >= len(cast.hosts)
    row_of = np.full(len(cast.trace) + 1, NONE)
    row_of[nodes] = rows
    above = row_of[cast.parent[nodes]]
    above[above > rows] = NONE
    own_tid = np.where(on_device, 1, np.searchsorted(threads, col.track[nodes]) + 1)
    tid, _ = sum_to_root(above, np.where(above == NONE, own_tid, 0))
    gap_ns = np.zeros(len(ids), np.int64)
    followers, gaps = cast.gaps()
    gap_ns[row_of[followers]] = gaps
    by_row = {row_of.item(node): call for node, call in collectives.items()}
    return WorkloadTasks(
        id=rows + first_id,
        node=nodes,
        parent=np.where(above == NONE, PROCESS_ID + tid, above + first_id),
        tid=tid,
        on_device=on_device,
        self_ns=cast.self_times()[order],
        gap_ns=gap_ns,
        thread_wait_ns=np.zeros(len(ids), np.int64),
        device_wait_ns=np.zeros(len(ids), np.int64),
        after_thread=np.full(len(ids), NONE),
        collectives={row: by_row[row] for row in sorted(by_row)},
        row_of=row_of,
    )


def _order(cast: Cast, ids: Ints, launchers: dict[int, int]) -> Ints:
    """Sorts `ids`, which are the hosts and then the devices, by when they began."""
    col = cast.trace.col
    start, is_queued = col.start[ids], np.zeros(len(ids), np.bool_)
    # Every rank queues its collectives in one order, though workers may start them in another.
    spans = np.searchsorted(cast.hosts, list(launchers))
    start[spans], is_queued[spans] = col.start[list(launchers.values())], True
    # A device's clock can be behind the host's.
    above, own = cast.parent[cast.devices], col.start[cast.devices]
    start[len(cast.hosts) :] = np.where(above == NONE, own, np.maximum(own, col.start[above]))
    return np.lexsort((ids, is_queued, start))


def stream_number(name: str) -> int:
    """Chakra's tools hold a stream as a number, whatever the trace calls it."""
    name = name or "0"
    if name.isascii() and name.isdecimal() and len(name) < 19:
        return int(name)
    return 10**9 + zlib.crc32(name.encode()) % 10**9
