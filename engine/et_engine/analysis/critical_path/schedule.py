"""Everything that ran during a scope's window, and what each part had to wait for."""

import numpy as np

from et_engine.analysis.critical_path.collectives import find_collectives
from et_engine.analysis.critical_path.recordings import RecordedSpan, find_recordings
from et_engine.analysis.critical_path.records import Records
from et_engine.analysis.critical_path.releases import find_releases
from et_engine.analysis.critical_path.streams import StreamWork
from et_engine.analysis.critical_path.threads import (
    HandOvers,
    Thread,
    hand_overs,
    main_threads,
    thread_of,
)
from et_engine.analysis.critical_path.waits import find_waits
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.schema import ANNOTATIONS, HOST, Kind
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


class Schedule:
    """The dependencies of one rank. A *thread* here is an index into `threads`, or NONE."""

    def __init__(
        self, trace: RankTrace, scope: Scope, window: tuple[int, int] | None = None
    ) -> None:
        """`window` stands in for the scope's own, as when the rank is part of a job's path."""
        self.trace = trace
        self.window = window = window or scope.window(trace)
        self.start, self.end = window
        tracks = trace.tracks.filter(is_stream=False)
        roots = tracks["id"].filter(tracks["events"] > 0)
        self.threads = [Thread(trace, root, window) for root in roots]
        self.work = work = StreamWork(trace, window)
        records = Records(trace, self.threads, work, window)
        self.stream_waits = records.stream_waits()
        self.releases = find_releases(work, self.stream_waits, bool(self.threads))
        self.waits = find_waits(trace, self.threads, work, records, window)

        self._anchor = scope.anchor(trace)
        steps = scope.steps(trace)
        self._nodeless = steps[0] if len(steps) == 1 and self._anchor is None else None
        self._by_time = scope.node is None or scope.annotation is not None
        self.mains = main_threads(trace, self.threads)
        if self._anchor is not None and trace.kind_of(self._anchor) in HOST | {Kind.THREAD}:
            self._own = int(self.thread_of(np.array([self._anchor]))[0])
        else:
            self._own = NONE
        backward = (at for at, thread in enumerate(self.threads) if thread.runs_backward)
        partners = {*self.mains, self._own, *backward} - {NONE}
        parts = files = find_recordings(trace, self.threads, window)
        self.is_phase = bool(scope.runs(trace))
        """If so, what lies between the runs of its steps is passed over as if not recorded."""
        if self.is_phase:
            parts = [
                RecordedSpan(max(run.start, file.start), end, file.threads, min(run.host_end, end))
                for run in scope.runs(trace)
                for file in files
                if (end := min(run.end, file.end)) > max(run.start, file.start)
            ] or files
            # A job's window can reach past this rank's own steps.
            parts[0] = parts[0]._replace(start=self.start)
            parts[-1] = parts[-1]._replace(end=self.end)
        self.files, self.recordings = files, parts
        self.unrecorded = Coverage(
            np.array([part.end for part in parts[:-1]], np.int64),
            np.array([part.start for part in parts[1:]], np.int64),
        )
        self.collectives = found = find_collectives(trace, self.threads, self.mains)
        autograd = [hand_overs(self.threads, partners & {*p.threads}, p.end) for p in files]
        self.hand_overs = HandOvers.joined([*autograd, found.starts, found.waits])
        """The waits for collectives come last."""

    def thread_of(self, ids: Ints) -> Ints:
        return thread_of(self.trace, self.threads, ids)

    def are_skipped(self, ids: Ints) -> Mask:
        """Which of these events lie wholly between the runs of a phase's steps."""
        if not self.is_phase:
            return np.zeros(len(ids), np.bool_)
        start, dur = self.trace.col.start[ids], self.trace.col.dur[ids]
        skipped: Mask = (dur > 0) & (self.unrecorded.during(start, start + dur) == dur)
        return skipped

    def rows_of(self, ids: Ints) -> Ints:
        """The row of `work` of each of these nodes, or NONE."""
        order = np.append(np.argsort(self.work.id), NONE)
        rows = order[np.searchsorted(self.work.id[order[:-1]], ids)]
        return np.where(np.append(self.work.id, NONE)[rows] == ids, rows, NONE)

    def launchers(self, rows: Ints) -> tuple[Ints, Ints]:
        """The thread that launched each row of `work`, and when the row left that thread.

        An event that began during its call, or before it, leaves at its own start. An orphan
        leaves the scope's thread.
        """
        work = self.work
        has_call, start = work.has_call[rows], work.start[rows]
        thread = np.where(has_call, self.thread_of(work.call[rows]), self._own)
        for main in self.mains if self._own == NONE else ():
            thread[~has_call & (work.id[rows] > self.threads[main].root)] = main
        return thread, np.where(has_call, np.minimum(work.call_end[rows], start), start)

    def thread_ends(self) -> dict[int, int]:
        """The threads that the window lasts for, and until when."""
        col, anchor = self.trace.col, self._anchor
        if step := self._nodeless:
            end = min((step.start_ns or 0) + (step.dur_ns or 0), self.end)
            return dict.fromkeys(
                (at for at in self.mains if at in self.recordings[-1].threads), end
            )
        if anchor is None:
            ids = range(len(self.trace))
        elif self._own != NONE:
            return {self._own: min(int(col.start[anchor] + col.dur[anchor]), self.end)}
        else:
            ids = range(anchor, anchor + int(col.size[anchor]))
        own = [at for at, thread in enumerate(self.threads) if thread.root in ids]
        return self._ends_of(own, self.end)

    def _ends_of(self, threads: list[int], end: int) -> dict[int, int]:
        working = [at for at in threads if self.threads[at].does_work]
        return {at: min(self.threads[at].end, end) for at in working or threads}

    def endings(self, recording: RecordedSpan) -> tuple[dict[int, int], Ints]:
        """What a recording lasts for: threads and until when, and rows of `work`."""
        if recording.host_end is not None or recording is not self.recordings[-1]:
            inside = (self.work.end > recording.start) & (self.work.end <= recording.end)
            end = recording.end if recording.host_end is None else recording.host_end
            return self._ends_of(recording.threads, end), np.flatnonzero(inside)
        return self.thread_ends(), np.flatnonzero(self.in_scope())

    def in_scope(self) -> Mask:
        """The rows of `work` that the window lasts for."""
        trace, work, anchor = self.trace, self.work, self._anchor
        col = trace.col
        inside: Mask
        if self._nodeless:
            inside = col.step[work.id] == self._nodeless.step
        elif anchor is None:
            inside = np.ones(len(work), np.bool_)
        elif trace.kind_of(anchor) == Kind.STREAM:
            inside = col.track[work.id] == col.track[anchor]
        elif trace.kind_of(anchor) == Kind.PROCESS and not self.thread_ends():
            inside = trace.tracks["process"].to_numpy()[col.track[work.id]] == anchor
        else:
            inside = (work.id >= anchor) & (work.id < anchor + col.size[anchor])
            if self._by_time or trace.kind_of(anchor) in ANNOTATIONS:
                began = np.where(work.has_call, work.call_start, work.start) - col.start[anchor]
                inside |= (began >= 0) & (began < col.dur[anchor])
        inside &= work.end <= self.end
        return inside

    def last(self, recording: RecordedSpan) -> tuple[int, int]:
        """What ends it: (a thread, NONE) or (NONE, a row of `work`). Threads win a tie."""
        ends, rows = self.endings(recording)
        thread = max(ends, key=lambda at: (ends[at], at in self.mains), default=NONE)
        if len(rows):
            row = int(rows[self.work.end[rows].argmax()])
            if thread == NONE or self.work.end[row] > ends[thread]:
                return NONE, row
        return thread, NONE
