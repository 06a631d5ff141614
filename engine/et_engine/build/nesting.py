"""Nest the host events of one thread by their times."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from et_engine.arrays.blocks import gather
from et_engine.arrays.forest import sizes_in_preorder
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.collective_names import ON_HOST, TRANSFERS
from et_engine.model.schema import ANNOTATIONS, CALLS, FRAMES, Kind, among

ROUNDING_NS = 1000
"""Older traces have whole microseconds, so a child can stick out of its parent by one."""
_AT_ONCE = 1 << 15  # Events. So few stay in the processor's cache.
_INTO_PYTHON = ("PythonDispatchMode", "PythonSubclass")


class Manner(IntEnum):
    """What a span's name says about how it nests."""

    USUAL = 0
    COLLECTIVE = 1  # may go on after the op that began it
    TRANSFER = 2  # stays open on the calling thread until `wait()`
    INTO_PYTHON = 3  # an op that is a call of Python code, and so crosses annotations as frames do


class Nested(NamedTuple):
    """A thread's tree. All are indexed by place in pre-order."""

    parent: Ints
    size: Ints
    self_time: Ints
    crossing: Ints
    """The places of ops and annotations that outlast their parent."""


def in_start_order(rows: Ints, start: Ints, dur: Ints, kind: Ints) -> Ints:
    """These rows of the columns by start, then longer first, then calls last, then as given."""
    rows = rows[np.argsort(gather(start, rows), kind="stable")]
    began = gather(start, rows)
    same = began[1:] == began[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    own = rows[tied]
    rows[tied] = own[np.lexsort((among(kind[own], CALLS), -gather(dur, own), began[tied]))]
    return rows


def manners(names: list[str], name: Ints) -> Ints | None:
    """The `Manner` of each of these codes into `names`; None if all are usual."""
    manner = np.zeros(len(names), np.int8)
    for code, text in enumerate(names):
        if text.startswith(ON_HOST):
            manner[code] = Manner.TRANSFER if text.startswith(TRANSFERS) else Manner.COLLECTIVE
        elif text in _INTO_PYTHON:
            manner[code] = Manner.INTO_PYTHON
    return manner[name] if manner.any() else None


def nest(start: Ints, dur: Ints, kind: Ints, manner: Ints | None = None) -> Nested:
    """Give each event, in start order, the last earlier one still open at its start.

    A transfer in flight is a leaf with no self time, since the thread goes on to other things.
    """
    end = start + dur
    is_frame = among(kind, FRAMES)
    if manner is not None:
        is_frame |= manner == Manner.INTO_PYTHON
        in_flight = _in_flight(start, end, kind, manner)
        end[in_flight] = start[in_flight]
    if is_frame.any():
        _cut_frames(start, end, kind, np.flatnonzero(is_frame), np.flatnonzero(~is_frame))
    parent = _parents(start, end)
    children = np.flatnonzero(parent >= 0)
    above = parent[children].astype(np.intp)
    excess = (end[children] - end[above]).clip(min=0)
    self_time = end - start
    np.subtract.at(self_time, above, self_time[children] - excess)
    crossing = children[excess > ROUNDING_NS]
    crossing = crossing[~is_frame[crossing] & ~is_frame[parent[crossing]]]
    return Nested(parent, sizes_in_preorder(parent), self_time, crossing)


def _in_flight(start: Ints, end: Ints, kind: Ints, manner: Ints) -> Ints:
    """The collectives that outlast the op that began them, and transfers that others overlap."""
    spans = np.flatnonzero((manner == Manner.COLLECTIVE) | (manner == Manner.TRANSFER))
    if not len(spans):
        return spans
    closed = end.copy()
    closed[spans] = start[spans]
    op = _parents(start, closed)[spans]
    outlasts = (op != NONE) & (kind[op] == Kind.OP) & (end[spans] > end[op])
    following = np.append(start[1:], end.max())[spans]
    found: Ints = spans[outlasts | ((manner[spans] == Manner.TRANSFER) & (following < end[spans]))]
    return found


def _parents(start: Ints, end: Ints) -> Ints:
    parent = np.arange(-1, len(start) - 1, dtype=np.int32)
    parent[1:][end[:-1] <= start[1:]] = NONE  # An event that does not hold the next holds none.
    np.maximum.accumulate(parent, out=parent)
    # Whatever lies between a closed candidate and its own candidate has closed as well.
    return _still_open(parent, end, parent, start)


def _still_open(parent: Ints, end: Ints, candidate: Ints, time: Ints) -> Ints:
    """Move each `candidate` up, in place, to the first ancestor that is open at its `time`."""
    for first in range(0, len(candidate), _AT_ONCE):
        found, due = candidate[first : first + _AT_ONCE], time[first : first + _AT_ONCE]
        active = np.flatnonzero(found >= 0)
        at, due = found[active].astype(np.intp), due[active]
        while len(closed := ((end[at] <= due) & (at >= 0)).nonzero()[0]):
            active, due, at = active[closed], due[closed], parent[at[closed]].astype(np.intp)
            found[active] = at
    return candidate


def _cut_frames(start: Ints, end: Ints, kind: Ints, frames: Ints, others: Ints) -> None:
    """Shorten `end` where a Python frame crosses an op or annotation, so that those stay whole.

    `with record_function(...)` opens its annotation inside one frame and closes it inside another.
    Nested as they stand, a whole step would hang from the few microseconds of `__enter__`.
    """
    if not len(others):
        return
    ends = end[others]
    around = _still_open(
        _parents(start[others], ends), ends, np.searchsorted(others, frames) - 1, start[frames]
    )
    inside = frames[around >= 0]
    end[inside] = np.minimum(end[inside], ends[around[around >= 0]])

    marks = others[among(kind[others], ANNOTATIONS) | _is_left_open(start, end, kind, others)]
    parent = _parents(start[marks], end[marks])
    mark = _still_open(
        parent, end[marks], np.searchsorted(start[marks], end[frames]) - 1, end[frames]
    )
    while len(frames):  # Outward, through the annotations that the frame opened and left open.
        frames, mark = frames[mark != NONE], mark[mark != NONE]
        opened = marks[mark] > frames
        frames, mark = frames[opened], mark[opened]
        end[frames] = start[marks[mark]]
        mark = parent[mark]


def _is_left_open(start: Ints, end: Ints, kind: Ints, ops: Ints) -> Mask:
    """Which ops mostly lie past the frame that began them, as torch.compile's own ranges do."""
    returned = end[ops - 1]
    inside, past = returned - start[ops], end[ops] - returned
    is_cut: Mask = (inside > 0) & (past > np.maximum(inside, ROUNDING_NS))
    return is_cut & (ops > 0) & among(kind[ops - 1], FRAMES)
