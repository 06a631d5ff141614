"""Follow the dependencies back from the end of the window to its start.

A move covers a whole stretch of a thread, or a whole run of events that follow each other on a
stream, so the loop turns once for each wait or hand-over on the path and not once for each event.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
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
    """1 where a thread was waiting for `last`, and `BY_RANK` where another rank was."""


BY_RANK = 2


class Stop(NamedTuple):
    """A call that waited for another rank, where the walk leaves this one."""

    node: int
    since: int
    until: int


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

    def peek(self, time: int) -> list[int] | None:
        """The latest exit by `time`: when, to which thread or else row, and whether inferred."""
        self._left = bisect_right(self._times, time, hi=self._left)
        return list(self._table[self._left - 1].tolist()) if self._left else None

    def take(self) -> None:
        """Use up the exit that was last seen."""
        self._left = max(self._left - 1, 0)


class Walker:
    """Walks one rank. It can leave at a stop, and be taken up again at an earlier time."""

    def __init__(self, schedule: Schedule, stops: Sequence[Stop] = ()) -> None:
        self.schedule = schedule
        releases, rows = schedule.releases, np.arange(len(schedule.work))
        follows = (releases.cause == rows - 1) & (releases.cause != NONE) & ~releases.inferred
        self._run_starts = np.flatnonzero(~follows)
        self._launcher, self._left_at = schedule.launchers(self._run_starts)
        self._exits: dict[int, _Exits] = {}
        self._stays: list[tuple[int, ...]] = []
        self._runs: list[tuple[int, ...]] = []
        self._thread_stops: dict[int, list[Stop]] = defaultdict(list)
        self._row_stops: dict[int, Stop] = {}
        if stops:
            stops = sorted(stops, key=lambda stop: stop.since)
            nodes = np.array([stop.node for stop in stops])
            places = schedule.thread_of(nodes).tolist(), schedule.rows_of(nodes).tolist()
            for stop, thread, row in zip(stops, *places, strict=True):
                if row != NONE:
                    self._row_stops[row] = stop
                elif thread != NONE:
                    self._thread_stops[thread].append(stop)
        self._stop_rows = sorted(self._row_stops)

    def from_end(self) -> Stop | None:
        """Walk back from the window's end. As `from_call`."""
        return self._on_from(len(self.schedule.recordings), self.schedule.end)

    def from_call(self, node: int, time: int) -> Stop | None:
        """Walk back from `time`, when a call had not yet begun, to the window's start or a stop.

        The stop comes back with the time that the walk has reached as its `until`.
        """
        schedule, nodes = self.schedule, np.array([node])
        part = max(0, bisect_left([each.start for each in schedule.recordings], time) - 1)
        thread, row = schedule.thread_of(nodes).item(), schedule.rows_of(nodes).item()
        start = schedule.recordings[part].start
        stop = self._back(thread, row, start, time, BY_RANK)
        return stop or self._on_from(part, start)

    def walked(self) -> "Walk":
        stays, runs = (np.array(each[::-1], np.int64) for each in (self._stays, self._runs))
        return Walk(
            self.schedule,
            HostIntervals(*stays.reshape(-1, len(HostIntervals._fields)).T),
            DeviceChains(*runs.reshape(-1, len(DeviceChains._fields)).T),
        )

    def _on_from(self, part: int, time: int) -> Stop | None:
        """Walk through the recordings before this one."""
        for recording in reversed(self.schedule.recordings[:part]):
            if time > recording.end:
                self._stays.append((NONE, recording.end, time, 0))
                time = recording.end
            thread, row = self.schedule.last(recording)
            if row != NONE:  # Only a thread that does no work outlasts it.
                time = max(recording.start, self.schedule.work.end.item(row))
                self._stays.append((NONE, time, recording.end, 0))
            if stop := self._back(thread, row, recording.start, time, 0):
                return stop
            time = recording.start
        return None

    def _back(self, thread: int, row: int, start: int, time: int, by_wait: int) -> Stop | None:
        work, releases, inferred = self.schedule.work, self.schedule.releases, 0
        while time > start:
            if row == NONE:
                if thread != NONE and thread not in self._exits:
                    self._exits[thread] = _Exits(self.schedule, thread)
                way_out = self._exits[thread].peek(time) if thread != NONE else None
                earlier, partner, row, guessed = way_out or (start, NONE, NONE, 0)
                earlier = max(earlier, start)
                if stop := self._stop_on_thread(thread, earlier, time):
                    self._stays.append((thread, stop.until, time, inferred))
                    return stop
                if way_out:
                    self._exits[thread].take()
                self._stays.append((thread, earlier, time, inferred))
                thread, inferred, by_wait = partner, guessed, 1
            else:
                run = int(self._run_starts.searchsorted(row, "right")) - 1
                first = self._run_starts.item(run)
                if found := self._stop_on_stream(first, row, start, time):
                    self._runs.append((found[0], row, found[1].until, time, inferred, by_wait))
                    return found[1]
                cause = releases.cause.item(first)
                freed = self._left_at.item(run) if cause == NONE else work.end.item(cause)
                earlier = max(start, min(time, freed, work.start.item(first)))
                self._runs.append((first, row, earlier, time, inferred, by_wait))
                thread, row = self._launcher.item(run), cause
                inferred, by_wait = releases.inferred.item(first), 0
            time = earlier
        return None

    def _stop_on_thread(self, thread: int, earlier: int, time: int) -> Stop | None:
        stops = self._thread_stops.get(thread)
        while stops and stops[-1].since >= time:
            stops.pop()
        if not stops or stops[-1].until <= earlier:
            return None
        stop = stops.pop()
        return stop._replace(until=min(stop.until, time))

    def _stop_on_stream(
        self, first: int, last: int, start: int, time: int
    ) -> tuple[int, Stop] | None:
        rows = self._stop_rows
        for at in reversed(range(bisect_left(rows, first), bisect_right(rows, last))):
            stop = self._row_stops[rows[at]]
            if stop.since < time and stop.until > start:
                return rows.pop(at), stop._replace(until=min(stop.until, time))
        return None


class Walk(NamedTuple):
    """The part of a path that lies in one rank."""

    schedule: Schedule
    stays: HostIntervals
    runs: DeviceChains


def walk(schedule: Schedule) -> Walk:
    """Stays and runs that tile the window between them."""
    walker = Walker(schedule)
    walker.from_end()
    return walker.walked()
