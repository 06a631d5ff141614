"""The requests in a trace that ran out of memory. It reads no other event of the allocator."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.memory.allocations import device_name, ops_at
from et_engine.analysis.memory.phases import instants_named
from et_engine.analysis.memory.shortage import AtFailure, Shortage, explain
from et_engine.arrays.types import NONE, Ints
from et_engine.base.units import size
from et_engine.model import side_tables
from et_engine.model.details import OUT_OF_MEMORY_EVENT, Allocation
from et_engine.model.trace import RankTrace

_USUAL_OUTSIDE = 3 << 30  # The CUDA context, kernels' code and NCCL's buffers.


class TracedFailure(NamedTuple):
    device: str
    requested_bytes: int | None
    time_ns: int
    node: int | None
    shortage: Shortage


def failures_in(trace: RankTrace, start: int, end: int) -> Ints:
    """Rows of the trace's instants, in order of time."""
    rows = instants_named(trace, OUT_OF_MEMORY_EVENT)
    times = trace.table.instants.time[rows]
    return rows[(times >= start) & (times <= end)]


def traced_failure(trace: RankTrace, row: int) -> TracedFailure:
    instants, rows = trace.table.instants, np.array([row])
    (event,) = side_tables.allocations(trace, rows)
    node = ops_at(trace, instants.track[rows], instants.time[rows]).item()
    return TracedFailure(
        device_name(event.device_type, event.device_index),
        event.nbytes,
        instants.time.item(row),
        None if node == NONE else node,
        _shortage(trace, event),
    )


def _shortage(trace: RankTrace, event: Allocation) -> Shortage:
    wanted, allocated, reserved = event.nbytes, event.allocated, event.reserved
    check = "Check the sizes that this op is given."
    if event.device_type == "cpu" or wanted is None or allocated is None or reserved is None:
        reason = "The system refused it, and the trace does not tell what else held memory."
        return Shortage("unknown", reason, f"{check} If they are right, use a smaller batch.")
    sizes = {device.id: device.memory_bytes for device in trace.metadata.devices}
    capacity = sizes.get(event.device_index) or 0
    if 0 < capacity < wanted:
        return Shortage("in_use", f"That is more than the whole device, {size(capacity)}.", check)
    # It failed, so less than it asked for was free. The rest of the device was someone else's.
    outside = capacity - reserved - wanted
    outside = outside if outside > max(_USUAL_OUTSIDE, capacity // 10) else 0
    state = AtFailure(wanted, allocated, max(0, reserved - allocated), outside_bytes=outside)
    return explain(state)
