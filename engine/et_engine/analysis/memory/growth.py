"""Steady growth from step to step, found from a few of the allocator's events."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from et_engine.analysis.memory.allocations import device_name, ops_at
from et_engine.analysis.memory.phases import instants_named, whole_steps
from et_engine.arrays.types import NONE, Ints
from et_engine.model import side_tables
from et_engine.model.details import ALLOCATION_EVENT
from et_engine.model.trace import RankTrace

_LEAST_BYTES = 64 << 10  # A step. At less, a gigabyte takes over 16,000 steps.
_MOST_STEPS = 12
_LAST_EVENTS = 512  # Of each step. One of them has each busy device's total.
_MOST_EVENTS = 100_000  # That are read to find what is kept.


class SteadyGrowth(NamedTuple):
    device: str
    step_bytes: int
    end_bytes: int
    steps: list[int]
    node: int | None
    """An op of the kind whose blocks are kept most."""


def steady_growth(trace: RankTrace) -> list[SteadyGrowth]:
    """Over the last whole steps. The first is left out: it sets up the optimizer's state."""
    steps = whole_steps(trace)[-_MOST_STEPS:]
    if len(steps) < 3:
        return []
    rows = instants_named(trace, ALLOCATION_EVENT)
    times = trace.table.instants.time[rows]
    totals: dict[str, dict[int, int]] = {}
    for step, start, end in steps:
        first, stop = np.searchsorted(times, [start, end])
        for event in side_tables.allocations(trace, rows[max(first, stop - _LAST_EVENTS) : stop]):
            if event.allocated is not None:
                device = device_name(event.device_type, event.device_index)
                totals.setdefault(device, {})[step] = event.allocated
    found = []
    for device, ends in totals.items():
        levels = list(ends.values())
        changes = np.diff(levels).tolist()
        if len(ends) == len(steps) and _is_steady(changes):
            bounds = np.searchsorted(times, [*steps[-2][1:], steps[-1][2]])
            node = _keeper(trace, device, rows[bounds[0] : bounds[2]], bounds[1] - bounds[0])
            found.append(SteadyGrowth(device, median_low(changes), levels[-1], list(ends), node))
    return found


def _is_steady(changes: Sequence[int]) -> bool:
    """Batches of changing size move the total too, so the fewer the steps, the more alike."""
    usual, factor = median_low(changes), {2: 1.1, 3: 2}.get(len(changes), 3)
    alike = sum(usual / factor <= change <= usual * factor for change in changes)
    is_kept = sum(changes) >= usual * len(changes) / 2
    return usual >= _LEAST_BYTES and alike >= 0.8 * len(changes) and is_kept


def _keeper(trace: RankTrace, device: str, rows: Ints, in_first: int) -> int | None:
    """Of two steps' events: the op whose blocks from the first outlast the second."""
    if len(rows) > _MOST_EVENTS:
        return None
    kept: dict[int | None, tuple[int, int]] = {}
    for at, event in enumerate(side_tables.allocations(trace, rows)):
        if device_name(event.device_type, event.device_index) == device:
            kept.pop(event.address, None)
            if at < in_first and event.nbytes and event.nbytes > 0:
                kept[event.address] = event.nbytes, rows[at]
    blocks = sorted(kept.values())
    made, instants = np.array([row for _, row in blocks], int), trace.table.instants
    by_op: Counter[str] = Counter()
    largest = {}
    nodes = ops_at(trace, instants.track[made], instants.time[made]).tolist()
    for (nbytes, _), node in zip(blocks, nodes, strict=True):
        if node != NONE:
            by_op[trace.name(node)] += nbytes
            largest[trace.name(node)] = node
    return largest[by_op.most_common(1)[0][0]] if by_op else None
