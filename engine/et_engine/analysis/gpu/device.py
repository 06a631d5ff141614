"""How a device's time divides between compute, communication, copies and nothing.

Each GPU of a process is judged alone: compute on one hides no communication on another.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from et_engine.analysis.gpu.missing import missing_records
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.intervals import union_length
from et_engine.arrays.types import Ints
from et_engine.model.schema import DEVICE_WORK, GPU_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace

_COMPUTING = DEVICE_WORK - {Kind.COMM, Kind.MEMCPY, Kind.MEMSET}
_LEAST_USE = 0.01  # Of the busiest device's time. A rank often touches GPU 0 once as it starts.


class DeviceTime(NamedTuple):
    """Unions over a device's streams. Compute, the two exposed parts and idle make the span.

    Time whose device records are missing is no part of the span.
    """

    span_ns: int
    busy_ns: int
    idle_ns: int
    compute_ns: int
    exposed_comm_ns: int
    exposed_memory_ns: int
    comm_ns: int

    @classmethod
    def sum(cls, times: Iterable["DeviceTime"]) -> "DeviceTime":
        return cls(*map(sum, zip(*times, strict=True)))


def gpu_work(trace: RankTrace, scope: Scope) -> Ints:
    """The ids of the kernels, copies and fills in a scope."""
    return of_kinds(trace, scope, GPU_WORK)


def devices_in_use(trace: RankTrace) -> list[str]:
    """The `pid` of each device that does a real part of the rank's work."""
    busy: Counter[str] = Counter()
    for track in trace.table.tracks:
        if track.is_stream:
            busy[track.pid] += track.busy_ns or 0
    least = _LEAST_USE * max(busy.values(), default=0)
    return [pid for pid, ns in busy.items() if ns >= least]


def by_device(trace: RankTrace, ids: Ints) -> dict[str, Ints]:
    """These device events under each device's `pid`, in the order given.

    A device that is hardly used is left out, unless the events are on no other.
    """
    pids = np.array([track.pid if track.is_stream else "" for track in trace.table.tracks])
    devices = list(dict.fromkeys(pid for pid in pids.tolist() if pid))
    if len(devices) <= 1:
        return {"".join(devices): ids} if len(ids) else {}
    tracks = trace.col.track[ids]
    found = {pid: own for pid in devices if len(own := ids[(pids == pid)[tracks]])}
    return {pid: found[pid] for pid in devices_in_use(trace) if pid in found} or found


def time_by_device(trace: RankTrace, ids: Ints, window: tuple[int, int]) -> dict[str, DeviceTime]:
    """How each device spent a window, as far as these events go. One with none of them is idle."""
    found = by_device(trace, ids)
    devices = dict.fromkeys([*devices_in_use(trace), *found])
    return {pid: _split(trace, found.get(pid, ids[:0]), window) for pid in devices}


def device_time(trace: RankTrace, scope: Scope) -> DeviceTime | None:
    """None if the scope has no GPU work."""
    ids = gpu_work(trace, scope)
    if not len(ids) or not trace.has_times:
        return None
    return time_of(trace, ids)


def time_of(trace: RankTrace, ids: Ints) -> DeviceTime:
    """From the first to the last of these device events, summed over their devices."""
    start = trace.col.start[ids]
    window = int(start.min()), int((start + trace.col.dur[ids]).max())
    return DeviceTime.sum(_split(trace, own, window) for own in by_device(trace, ids).values())


def _split(trace: RankTrace, ids: Ints, window: tuple[int, int]) -> DeviceTime:
    col = trace.col
    ids = ids[np.argsort(col.start[ids], kind="stable")]
    kinds, starts = col.kind[ids], col.start[ids]
    starts, ends = starts.clip(*window), (starts + col.dur[ids]).clip(*window)

    def covered(*wanted: Kind) -> int:
        chosen = among(kinds, wanted)
        return union_length(starts[chosen], ends[chosen])

    compute, kernels = covered(*_COMPUTING), covered(*_COMPUTING, Kind.COMM)
    span, busy = window[1] - window[0], union_length(starts, ends)
    if missing := missing_records(trace):
        span -= (missing.within(*window) - Coverage(starts, ends)).length
    return DeviceTime(
        span, busy, span - busy, compute, kernels - compute, busy - kernels, covered(Kind.COMM)
    )
