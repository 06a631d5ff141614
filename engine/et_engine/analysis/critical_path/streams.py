"""The device work that bears on a window, stream by stream."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import LONG_AGO, joined
from et_engine.model.schema import DEVICE_WORK, Kind, among
from et_engine.model.trace import RankTrace


class Stream(NamedTuple):
    track: int
    device: int
    """The id of its process."""
    tid: str
    rows: slice
    """Its share of `StreamWork`."""


class StreamWork:
    """Device events by stream and then by start. A *row* is an index into these arrays.

    Each stream has what ran during the window, and what ran just before.
    """

    def __init__(self, trace: RankTrace, window: tuple[int, int]) -> None:
        self.streams: list[Stream] = []
        parts, count = [], 0
        tracks = trace.tracks.filter(is_stream=True)
        for track, device, tid in tracks.select("track", "process", "tid").rows():
            if len(ids := _work_during(trace, track, window)):
                self.streams.append(Stream(track, device, tid, slice(count, count + len(ids))))
                parts.append(ids)
                count += len(ids)
        ids = joined(parts)
        self.id, self.start, self.end = set_aside(ids, *_times(trace, ids))
        self.has_call, self.call, self.call_start, self.call_end = set_aside(*_calls(trace, ids))

        queued, last_to_end = np.empty(count, np.int64), np.empty(count, np.int32)
        for stream in self.streams:
            rows = stream.rows
            launch, end = self.call_start[rows], self.end[rows]
            filled = np.where(self.has_call[rows], launch, np.maximum.accumulate(launch))
            queued[rows] = np.minimum.accumulate(filled[::-1])[::-1]
            leads = np.where(end == np.maximum.accumulate(end), np.arange(rows.start, rows.stop), 0)
            last_to_end[rows] = np.maximum.accumulate(leads)
        queued, last_to_end, self._reach = set_aside(queued, last_to_end, self.end[last_to_end])
        self.queued = queued
        """When it was launched, made to rise along the stream. An orphan takes the last known."""
        self.last_to_end = last_to_end
        """Of this row and those before it on the stream. Itself, unless events overlap."""

    def __len__(self) -> int:
        return len(self.id)

    def last(self, stream: Stream, queued_before: Ints, ended_by: Ints | None = None) -> Ints:
        """For each pair of times, the last row of a stream to end that meets both; or NONE."""
        return self.last_among(
            stream, self.queued[stream.rows].searchsorted(queued_before), ended_by
        )

    def last_among(self, stream: Stream, count: Ints, ended_by: Ints | None) -> Ints:
        """As `last`, among the first `count` rows of the stream."""
        if ended_by is not None:
            count = np.minimum(count, np.searchsorted(self._reach[stream.rows], ended_by, "right"))
        return np.where(count > 0, self.last_to_end[stream.rows.start + count - 1], NONE)

    def end_of(self, rows: Ints) -> Ints:
        """The end of each row, where NONE ended long ago."""
        return np.where(rows == NONE, LONG_AGO, self.end[rows] if len(self) else 0)

    def later(self, these: Ints, those: Ints) -> Ints:
        """Of each pair of rows, the one that ends last; `these` in a tie."""
        return np.where(self.end_of(those) > self.end_of(these), those, these)

    def precedes(self, first: Ints, second: Ints) -> Ints:
        """The indexes of the pairs that are in launch order. Links that are cannot form a cycle."""
        queued = self.queued[second] - self.queued[first]
        in_order = (queued > 0) | ((queued == 0) & (self.start[first] < self.start[second]))
        return np.flatnonzero((first != NONE) & in_order)


def _times(trace: RankTrace, ids: Ints) -> tuple[Ints, Ints]:
    start = trace.col.start[ids]
    return start, start + trace.col.dur[ids]


def _calls(trace: RankTrace, ids: Ints) -> tuple[Mask, Ints, Ints, Ints]:
    """Whether each device event has a call; and that call, its start and its end."""
    call = trace.col.parent[ids]
    has_call = trace.col.kind[call] != Kind.STREAM
    start, end = _times(trace, call)
    call[~has_call], start[~has_call], end[~has_call] = NONE, LONG_AGO, LONG_AGO
    return has_call, call, start, end


def _work_during(trace: RankTrace, track: int, window: tuple[int, int]) -> Ints:
    col, events = trace.col, trace.stream_events(track)
    first = bisect_left(events, window[0], key=col.start.item)
    stop = bisect_right(events, window[1], key=col.start.item)
    back = 16
    while True:  # Markers and wait records lie between the work, so reach back until some is found.
        earlier = events[max(0, first - back) : first]
        earlier = earlier[among(col.kind[earlier], DEVICE_WORK)]
        if len(earlier) >= 2 or back >= first:
            break
        back *= 4
    during = events[first:stop]
    return np.concatenate((earlier, during[among(col.kind[during], DEVICE_WORK)]))
