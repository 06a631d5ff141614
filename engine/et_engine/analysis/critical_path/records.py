"""Read the `cuda_sync` records, which say what a call made the host or a stream wait for."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.streams import StreamWork
from et_engine.analysis.critical_path.threads import Thread
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import LONG_AGO, joined
from et_engine.model import side_tables
from et_engine.model.nodes import named
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace


class StreamWaits(NamedTuple):
    """Rows of `StreamWork`: `waiter` could not start until `awaited` had ended."""

    waiter: Ints
    awaited: Ints


class Records:
    """The records of the calls that bear on a window."""

    def __init__(
        self,
        trace: RankTrace,
        threads: list[Thread],
        work: StreamWork,
        window: tuple[int, int],
    ) -> None:
        self._trace, self._threads, self._work, self._end = trace, threads, work, window[1]
        # Work that runs in the window may have been queued, and told to wait, well before it.
        active = [s.rows for s in work.streams if work.end[s.rows].max() > window[0]]
        self._since = min([window[0], *(int(work.queued[rows.start]) for rows in active)])
        col = trace.col
        first_call = min(
            [self._since, *(int(col.start[t.syncs[0]]) for t in threads if len(t.syncs))]
        )
        parts = []
        if trace.category_code("cuda_sync") != NONE:
            for track in trace.tracks.filter(is_stream=True)["track"]:
                ids = trace.stream_events(track)
                first = bisect_left(ids, first_call, key=col.start.item)
                ids = ids[first : bisect_right(ids, window[1], key=col.start.item)]
                parts.append(ids[col.kind[ids] == Kind.WAIT])
        ids = joined(parts)
        self._ids: Ints = ids[col.kind[col.parent[ids]] != Kind.STREAM]

    def of_calls(self, calls: Ints, name: str) -> tuple[Ints, Ints]:
        """The indexes of those `calls` that have a record with this name, and the records."""
        records = self._named(name)
        _, index, place = np.intersect1d(
            calls, self._trace.col.parent[records], return_indices=True
        )
        return index, records[place]

    def recorded_work(self, records: Ints) -> tuple[Ints, Ints]:
        """The indexes of the records whose CUDA event is known, and the row of work behind each.

        The row is NONE if nothing had been launched when the event was recorded.
        """
        trace, col = self._trace, self._trace.col
        syncs = side_tables.syncs(trace, records)
        wanted = np.array([sync.correlation for sync in syncs], np.int64)
        on_stream = np.array([sync.stream for sync in syncs], np.int64).astype(str)
        recorded_at = self._times_of(wanted, col.start[records])
        device = trace.tracks["process"].to_numpy()[col.track[records]]
        rows = np.full(len(records), NONE)
        # An event may be recorded on another device, but the record's own comes first.
        for must_match in (False, True):
            for stream in self._work.streams:
                own = (on_stream == stream.tid) & ((device == stream.device) == must_match)
                last = self._work.last(stream, recorded_at[own])
                rows[own] = last if must_match else self._work.later(rows[own], last)
        # Kineto can name a later record of an event that is used again, which tells nothing.
        is_later = (recorded_at == LONG_AGO) & (wanted > col.correlation[records])
        known = np.flatnonzero((wanted != NONE) & ~is_later)
        return known, rows[known]

    def stream_waits(self) -> StreamWaits:
        """What `cudaStreamWaitEvent` made the next event on its stream wait for."""
        col, work = self._trace.col, self._work
        records = self._named("Stream Wait Event")
        known, awaited = self.recorded_work(records)
        records = records[known]
        waiter = np.full(len(records), NONE)
        for stream in work.streams:
            own = np.flatnonzero(col.track[records] == stream.track)
            called = col.start[col.parent[records[own]]]
            row = np.searchsorted(work.queued[stream.rows], called) + stream.rows.start
            waiter[own] = np.where(row < stream.rows.stop, row, NONE)
        waiter, awaited = waiter[waiter != NONE], awaited[waiter != NONE]
        kept = work.precedes(awaited, waiter)
        return StreamWaits(waiter[kept], awaited[kept])

    def _named(self, name: str) -> Ints:
        return self._ids[named(self._trace, self._ids, name.__eq__)]

    def _times_of(self, correlations: Ints, before: Ints) -> Ints:
        """When the calls with these ids began. One that is too early to matter began long ago."""
        times: Ints = np.full(len(correlations), LONG_AGO)
        col = self._trace.col
        for thread in self._threads if len(correlations) else ():
            first, stop = thread.id_at(self._since), thread.id_after(self._end)
            calls = np.flatnonzero(col.kind[first:stop] == Kind.LAUNCH) + first
            if not len(calls):
                continue
            calls = calls[np.argsort(col.correlation[calls], kind="stable")]
            found = calls[
                np.searchsorted(col.correlation[calls], correlations).clip(max=len(calls) - 1)
            ]
            # Each file of a rank counts from the start again, so take the latest that fits.
            fits = (col.correlation[found] == correlations) & (col.start[found] <= before)
            times = np.where(fits, np.maximum(times, col.start[found]), times)
        return times
