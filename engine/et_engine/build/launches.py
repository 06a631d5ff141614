"""Tie device events to the calls that launched them, and add up their time."""

import numpy as np

from et_engine.arrays.blocks import blocks, gather
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.schema import CALLS, GPU_WORK, among


def find_calls(calls: Ints, events: Ints, correlation: Ints, start: Ints) -> Ints:
    """For each of the rows `events`, the row among `calls` with its correlation id, or NONE.

    MTIA reuses ids: of several calls, the last to start before the event is taken.
    """
    ids = gather(correlation, calls)
    order = np.argsort(ids, kind="stable")
    order = order[(ids != NONE)[order]]
    calls, ids = calls[order], ids[order]
    found = np.full(len(events), NONE, calls.dtype)
    if not len(calls):
        return found
    for block in blocks(0, len(events)):
        wanted = correlation.take(events[block])
        first, last = np.searchsorted(ids, wanted), np.searchsorted(ids, wanted, side="right")
        found[block] = np.where(last > first, calls.take(first, mode="clip"), NONE)
        for at in np.flatnonzero(last - first > 1).tolist():
            rivals, row = calls[first[at] : last[at]], block.start + at
            earlier = rivals[start[rivals] <= start[events[row]]]
            if len(earlier):
                found[row] = earlier[start[earlier].argmax()]
    return found


def own_device_time(parent: Ints, kind: Ints, dur: Ints, is_op: Mask) -> Ints:
    """The `device` column: GPU work counts for itself, its call, and that call's innermost op."""
    device = np.zeros(len(parent), np.int64)
    for block in blocks(0, len(parent)):
        work = np.flatnonzero(among(kind[block], GPU_WORK)) + block.start
        device[work] = time = dur[work]
        above = parent[work].astype(np.intp)
        by_call = among(kind[above], CALLS)
        np.add.at(device, above[by_call], time[by_call])
        op = nearest(parent, is_op, above)
        np.add.at(device, op[op >= 0], time[op >= 0])
    return device
