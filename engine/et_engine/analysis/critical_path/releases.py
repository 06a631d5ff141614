"""What let each device event start: its launch, or the end of another event."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.records import StreamWaits
from et_engine.analysis.critical_path.streams import StreamWork
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import best_of_each

PROMPT_NS = 30_000
"""A device starts an event within this long of its being free to."""


class Releases(NamedTuple):
    """Indexed by the rows of `StreamWork`."""

    previous: Ints
    """The row that it follows on its stream, or NONE."""
    ready: Ints
    """When its call had queued it: the call's end, or its start if the event began before that."""
    cause: Ints
    """The row whose end released it, or NONE if its launch did."""
    inferred: Mask


def find_releases(work: StreamWork, waits: StreamWaits, has_host: bool) -> Releases:
    previous = np.roll(work.last_to_end, 1)
    previous[[stream.rows.start for stream in work.streams]] = NONE
    cause = previous.copy()
    last = best_of_each(waits.waiter, work.end[waits.awaited])
    waiter = waits.waiter[last]
    cause[waiter] = work.later(cause[waiter], waits.awaited[last])

    running = work.call_end > work.start
    ready = np.where(running, work.call_start, work.call_end)
    unexplained = work.start - np.maximum(ready, work.end_of(cause)) >= PROMPT_NS
    rows = np.flatnonzero(unexplained)
    other = _just_ended(work, rows, on_own_device=True)
    is_late = work.start[rows] - work.end_of(other) >= PROMPT_NS
    elsewhere = _just_ended(work, rows[is_late], on_own_device=False)
    other[is_late] = work.later(other[is_late], elsewhere)
    fits = work.start[rows] - work.end_of(other) < PROMPT_NS
    if not has_host:  # With no thread to move to, the last work to end is the best there is.
        fits |= (cause[rows] == NONE) & (other != NONE)
    inferred = np.zeros(len(work), np.bool_)
    cause[rows[fits]], inferred[rows[fits]] = other[fits], True

    freed = work.end_of(cause)
    by_launch = (freed <= ready) | (running & (work.start - freed >= PROMPT_NS))
    cause[by_launch] = NONE
    return Releases(*set_aside(previous, ready, cause, inferred & ~by_launch))


def _just_ended(work: StreamWork, rows: Ints, *, on_own_device: bool) -> Ints:
    """For each row, the last to end before it on another stream, launched earlier."""
    found = np.full(len(rows), NONE)
    firsts = [stream.rows.start for stream in work.streams]
    own = np.searchsorted(firsts, rows, side="right") - 1
    device = np.array([stream.device for stream in work.streams], np.int64)[own]
    for number, stream in enumerate(work.streams):
        asking = np.flatnonzero(((device == stream.device) == on_own_device) & (own != number))
        # The nodes of a graph are all launched at one time.
        last = work.last(stream, work.queued[rows[asking]] + 1, work.start[rows[asking]])
        kept = work.precedes(last, rows[asking])
        found[asking[kept]] = work.later(found[asking[kept]], last[kept])
    return found
