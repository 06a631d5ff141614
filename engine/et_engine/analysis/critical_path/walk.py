"""Follow the dependencies back from the end of the window to its start.

A move covers a whole stretch of a thread, or a whole run of events that follow each other on a
stream, so the loop turns once for each wait or hand-over on the path and not once for each event.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.arrays.types import NONE, Ints


class HostIntervals(NamedTuple):
    """The stretches that the path spends on a thread, in time order. NONE is no thread."""

    thread: Ints
    start: Ints
    end: Ints
    inferred: Ints
    """1 where another thread is taken to have waited for this one's collective."""


class DeviceChains(NamedTuple):
    """The stretches that it spends on a stream: rows `first` to `last` and the delays before."""

    first: Ints
    last: Ints
    start: Ints
    end: Ints
    inferred: Ints
    """1 where the link from `last` onward was inferred."""
    by_wait: Ints
    """1 where a thread was waiting for `last`."""


class _Exits:
    """The moments at which the walk leaves one thread. Each is taken once at most."""

    def __init__(self, schedule: Schedule, thread: int) -> None:
        waits, overs = schedule.waits, schedule.hand_overs
        own = np.flatnonzero(waits.blocks & (schedule.thread_of(waits.call) == thread))
        rows = waits.awaited[own]
        freed = np.minimum(schedule.work.end[rows], waits.until[own])
        handed = np.flatnonzero(overs.thread == thread)
        nothing = np.full(len(handed), NONE)
        for_collective = handed >= len(overs.thread) - len(schedule.collectives.awaited)
        table = np.array(
            [
                np.concatenate((freed, overs.time[handed])),
                np.concatenate((np.full(len(own), NONE), overs.partner[handed])),
                np.concatenate((rows, nothing)),
                np.concatenate((waits.inferred[own], for_collective)),
            ]
        )
        self._table = table[:, np.argsort(table[0], kind="stable")].T
        self._times = self._table[:, 0].tolist()
        self._left = len(self._times)

    def take(self, time: int) -> list[int] | None:
        """The latest exit by `time`: when, to which thread or else row, and whether inferred."""
        self._left = max(bisect_right(self._times, time, hi=max(self._left, 0)) - 1, NONE)
        return None if self._left == NONE else list(self._table[self._left].tolist())


def walk(schedule: Schedule) -> tuple[HostIntervals, DeviceChains]:
    """Stays and runs that tile the window between them."""
    work, releases = schedule.work, schedule.releases
    rows = np.arange(len(work))
    follows = (releases.cause == rows - 1) & (releases.cause != NONE) & ~releases.inferred
    run_start = np.maximum.accumulate(np.where(follows, 0, rows))
    launcher, left_at = schedule.launchers(rows)
    exits: dict[int, _Exits] = {}
    stays, runs = [], []

    time = schedule.end
    for recording in reversed(schedule.recordings):
        start = recording.start
        if time > recording.end:
            stays.append((NONE, recording.end, time, 0))
            time = recording.end
        thread, row = schedule.last(recording)
        inferred = by_wait = 0
        if row != NONE:  # Only a thread that does no work outlasts it.
            time = max(start, work.end.item(row))
            stays.append((NONE, time, recording.end, 0))
        while time > start:
            if row == NONE:
                if thread != NONE and thread not in exits:
                    exits[thread] = _Exits(schedule, thread)
                way_out = exits[thread].take(time) if thread != NONE else None
                earlier, partner, row, guessed = way_out or (start, NONE, NONE, 0)
                earlier = max(earlier, start)
                stays.append((thread, earlier, time, inferred))
                thread, inferred, by_wait = partner, guessed, 1
            else:
                first = run_start.item(row)
                cause = releases.cause.item(first)
                freed = left_at.item(first) if cause == NONE else work.end.item(cause)
                earlier = max(start, min(time, freed, work.start.item(first)))
                runs.append((first, row, earlier, time, inferred, by_wait))
                thread, row = launcher.item(first), cause
                inferred, by_wait = releases.inferred.item(first), 0
            time = earlier
    return (
        HostIntervals(*np.array(stays[::-1], np.int64).reshape(-1, len(HostIntervals._fields)).T),
        DeviceChains(*np.array(runs[::-1], np.int64).reshape(-1, len(DeviceChains._fields)).T),
    )
