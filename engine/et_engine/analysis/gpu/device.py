"""How a device's time divides between compute, communication, copies and nothing."""

from typing import NamedTuple

import numpy as np

from et_engine.arrays.intervals import union_length
from et_engine.arrays.types import Ints
from et_engine.browse.window import work_on_streams
from et_engine.model.schema import DEVICE_WORK, GPU_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace


class DeviceTime(NamedTuple):
    """Unions over all streams. Compute, the two exposed parts and idle add up to the span."""

    span_ns: int
    busy_ns: int
    idle_ns: int
    compute_ns: int
    exposed_comm_ns: int
    exposed_memory_ns: int
    comm_ns: int


def gpu_work(trace: RankTrace, scope: Scope) -> Ints:
    """The ids of the kernels, copies and fills in a scope."""
    return of_kinds(trace, scope, GPU_WORK)


def device_time(trace: RankTrace, scope: Scope) -> DeviceTime | None:
    """None if the scope has no GPU work."""
    ids = gpu_work(trace, scope)
    if not len(ids) or not trace.has_times:
        return None
    return time_of(trace, ids)


def time_of(trace: RankTrace, ids: Ints) -> DeviceTime:
    """The split of these device events, of which there must be at least one."""
    ids = ids[np.argsort(trace.col.start[ids], kind="stable")]
    start, kind = trace.col.start[ids], trace.col.kind[ids]
    end = start + trace.col.dur[ids]

    def covered(*kinds: Kind) -> int:
        chosen = among(kind, kinds)
        return union_length(start[chosen], end[chosen])

    span, busy = int(end.max() - start[0]), union_length(start, end)
    compute, kernels = covered(Kind.KERNEL), covered(Kind.KERNEL, Kind.COMM)
    exposed_comm, exposed_memory = kernels - compute, busy - kernels
    return DeviceTime(
        span, busy, span - busy, compute, exposed_comm, exposed_memory, covered(Kind.COMM)
    )


def device_during(trace: RankTrace, scope: Scope) -> DeviceTime | None:
    """How the GPU spent a scope's window, whoever launched the work. None if there is no GPU.

    Unlike `device_time`, its span is the whole window, so waiting for the first kernel is idle.
    """
    streams = [ids for _, ids in work_on_streams(trace, scope)]
    if not streams:
        return None
    col, (start, end) = trace.col, scope.window(trace)
    ids = np.concatenate(streams)
    kinds, starts = col.kind[ids], col.start[ids]
    starts, ends = starts.clip(start, end), (starts + col.dur[ids]).clip(start, end)

    def covered(*wanted: Kind) -> int:
        chosen = among(kinds, wanted)
        return union_length(starts[chosen], ends[chosen])

    computing = DEVICE_WORK - {Kind.COMM, Kind.MEMCPY, Kind.MEMSET}
    compute, kernels = covered(*computing), covered(*computing, Kind.COMM)
    span, busy = end - start, covered(*DEVICE_WORK)
    return DeviceTime(
        span, busy, span - busy, compute, kernels - compute, busy - kernels, covered(Kind.COMM)
    )
