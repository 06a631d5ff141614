"""Turn Kineto's events into spans with believable times."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from et_engine.arrays.types import Ints, Mask
from et_engine.base.problems import Problems, damage
from et_engine.build.events import Events, note
from et_engine.model.schema import ANNOTATIONS, FRAMES, among

NO_TIME = -(1 << 62)
"""Stands for a `ts` that is absent or is not a number."""
HOUR = 3600 * 10**9

LONE_END = damage("lone-end", "An end event had no begin event, and was dropped")
BAD_START = damage("bad-start", "An event had an impossible start time, and was dropped")
BAD_LENGTH = damage(
    "bad-length", "An event had no end or an impossible one, and was given no length"
)
LEFT_OPEN = damage("left-open", "A frame or annotation never ended, and was ended with the trace")


def close_begun(events: Events, phase: NDArray[Any], problems: Problems) -> None:
    """Give each B event the length up to its E event. `phase` has one entry for each label."""
    rows = events.labelled(np.isin(phase, ("B", "E")))
    begun: dict[tuple[str, str], list[int]] = defaultdict(list)
    lone = []
    for row in rows[np.argsort(events.start[rows], kind="stable")].tolist():
        label = events.labels[events.label[row]]
        stack = begun[label.pid, label.tid]
        if label.phase == "B":
            stack.append(row)
        elif stack:
            begin = stack.pop()
            events.dur[begin] = min(int(events.start[row]) - int(events.start[begin]), -NO_TIME)
        else:
            lone.append(row)
    note(problems, LONE_END, events, np.array(lone, np.int64))


def believable_starts(start: Ints) -> Mask:
    """False for a start that is absent, is an unset 0, or lies hours away from all the others."""
    known = (start > NO_TIME) & (start < -NO_TIME)
    sample = start[:: max(1, len(start) // 10_000)]
    sample = np.sort(sample[(sample != 0) & (sample > NO_TIME) & (sample < -NO_TIME)])
    if not len(sample):
        return known
    last = len(sample) - 1
    low, high = int(sample[(last + 2) // 4]), int(sample[last - (last + 2) // 4])
    margin = max(HOUR, 100 * (high - low))
    known &= (start >= low - margin) & (start <= high + margin)
    if int(sample[0]) > max(HOUR // 60, 10 * int(sample[-1] - sample[0])):
        known &= start != 0
    return known


def drop_stray_allocations(instants: Events, span: tuple[int, int], problems: Problems) -> None:
    """Drop the memory events that lie an hour outside `span`. Other instants are in no figure."""
    is_memory = np.array([label.category == "cpu_instant_event" for label in instants.labels])
    is_outside = (instants.start < span[0] - HOUR) | (instants.start > span[1] + HOUR)
    is_stray = is_memory[instants.label] & is_outside
    note(problems, BAD_START, instants, np.flatnonzero(is_stray))
    instants.keep(~is_stray)


def mend_lengths(events: Events, kind: Ints, problems: Problems) -> None:
    """Replace lengths that are negative, or outlast the whole recording by an hour.

    `kind` has one entry for each label.
    """
    start, dur = events.start, events.dur
    is_bad = (dur < 0) | (dur > int(start.max()) - int(start.min()) + HOUR)
    bad = np.flatnonzero(is_bad)
    if not len(bad):
        return
    dur[bad] = 0
    # Such a span was most likely still open when recording stopped. An op or a kernel stretched
    # that far would swallow its neighbours and swell every sum.
    is_open = among(kind[events.label[bad]], FRAMES | ANNOTATIONS)
    dur[bad[is_open]] = (start + dur).max() - start[bad[is_open]]
    note(problems, LEFT_OPEN, events, bad[is_open])
    note(problems, BAD_LENGTH, events, bad[~is_open])
