"""Sets of half-open time intervals, given as arrays of starts and ends."""

import numpy as np

from et_engine.arrays.types import Ints


def merge(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """The union, as sorted intervals that do not touch."""
    if not len(starts):
        return starts, ends
    starts, reach = _reaching(starts, ends)
    breaks = np.flatnonzero(starts[1:] > reach[:-1])
    return starts[np.append(0, breaks + 1)], reach[np.append(breaks, -1)]


def union_length(starts: Ints, ends: Ints) -> int:
    """The time that at least one of the intervals covers."""
    if not len(starts):
        return 0
    starts, reach = _reaching(starts, ends)
    return int(reach[-1] - starts[0] - (starts[1:] - reach[:-1]).clip(min=0).sum())


def _reaching(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """The starts in order, and for each the latest end so far."""
    if (starts[1:] < starts[:-1]).any():
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], ends[order]
    return starts, np.maximum.accumulate(ends)
