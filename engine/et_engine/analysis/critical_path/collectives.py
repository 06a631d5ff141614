"""Collectives that run on host threads, as gloo's do: who queued each, and who waited for it.

A trace records neither link, so both are inferred from timing.
"""

import re
from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.threads import HandOvers, Thread, thread_of
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import LONG_AGO, best_of_each, joined
from et_engine.model.collective_names import ON_HOST
from et_engine.model.nodes import named, outermost
from et_engine.model.schema import CALLS, HOST, Kind, among
from et_engine.model.trace import RankTrace

_QUEUES = re.compile(r"c10d::(?!send|recv|monitored)")
_MAY_BLOCK = re.compile(r"c10d|record_param_comms")
_NEEDS_RESULTS = re.compile(r"Optimizer\.step#|.*reducer::copy_bucket_to_grad")
_SHORTEST_WAIT_NS = 500_000  # A shorter pause between two ops is taken for Python's own time.


class Needs(NamedTuple):
    """Dependencies that held nothing up: `thread` at `time` needed `partner` to reach `done`."""

    thread: Ints
    time: Ints
    partner: Ints
    done: Ints


class Collectives(NamedTuple):
    spans: Ints
    """The collectives that ran on worker threads, by id."""
    starts: HandOvers
    """A worker was idle until a call queued a collective."""
    waits: HandOvers
    """A thread was idle until a worker finished one."""
    awaited: Ints
    """The span that each of `waits` is for."""
    needs: Needs


def is_span_name(trace: RankTrace) -> Mask:
    """Which of the trace's names are those of a collective on the host."""
    return trace.cached(
        "host collectives",
        lambda: np.array([name.startswith(ON_HOST) for name in trace.names], np.bool_),
    )


def find_collectives(trace: RankTrace, threads: list[Thread], mains: list[int]) -> Collectives:
    """Those of the threads' window. `mains` has the thread that drives each file."""
    found = []
    for file in trace.table.files if is_span_name(trace).any() else ():
        own = [at for at, thread in enumerate(threads) if thread.root in file.ids]
        for main in set(own) & set(mains):
            found += _Finder(trace, threads, own, main).find()
    return Collectives(
        joined(some.spans for some in found),
        HandOvers.joined([some.starts for some in found]),
        HandOvers.joined([some.waits for some in found]),
        joined(some.awaited for some in found),
        Needs(*(joined(some.needs[at] for some in found) for at in range(4))),
    )


class _Finder:
    """Works on the threads of one file. A *row* is an index into `spans`."""

    def __init__(self, trace: RankTrace, threads: list[Thread], own: list[int], main: int) -> None:
        self.trace, self.threads, self.main = trace, threads, main
        col = trace.col
        self.events = {at: threads[at].ids_of(HOST) for at in own}
        calls = {at: ids[named(trace, ids, _QUEUES.match)] for at, ids in self.events.items()}
        # A span on a thread that makes such calls, as a send's is, is on that thread's own way.
        ids = joined(self.events[at] for at in own if at != main and not len(calls[at]))
        ids = ids[is_span_name(trace)[col.name[ids]]]
        self.spans = outermost(trace, ids)
        self.start, self.end = col.start[self.spans], self._end(self.spans)
        self.worker = thread_of(trace, threads, self.spans)
        self.call = self._match(joined(calls.values()))
        has_call = self.call != NONE
        self.caller = np.where(has_call, thread_of(trace, threads, self.call), main)
        self.queued = np.where(has_call, np.minimum(self._end(self.call), self.start), self.start)

    def find(self) -> list[Collectives]:
        if not len(self.spans):
            return []
        free = np.where(np.diff(self.worker, prepend=NONE) == 0, np.roll(self.end, 1), LONG_AGO)
        was_idle = self.queued > free
        starts = HandOvers(*(x[was_idle] for x in (self.worker, self.caller, free, self.queued)))
        needs = [[x[~was_idle] for x in (self.worker, self.start, self.caller, self.queued)]]
        waits, awaited = [], []
        for thread in sorted({self.main, *self.caller.tolist()}):
            own = np.flatnonzero((self.caller == thread) | (thread == self.main))
            rows, since, time = self._waits(thread, own[np.argsort(self.end[own], kind="stable")])
            waits.append(HandOvers(np.full(len(rows), thread), self.worker[rows], since, time))
            awaited.append(self.spans[rows])
            needs.append(self._needs(thread, np.setdiff1d(own, rows), time))
        needed = Needs(*map(joined, zip(*needs, strict=True)))
        return [Collectives(self.spans, starts, HandOvers.joined(waits), joined(awaited), needed)]

    def _end(self, ids: Ints) -> Ints:
        return self.trace.col.start[ids] + self.trace.col.dur[ids]

    def _match(self, calls: Ints) -> Ints:
        """The call that queued each span, or NONE.

        Each span claims the latest call left, so a call to another backend shifts no later match.
        The claimed calls are then dealt out in order, as a queue serves them.
        """
        calls = calls[np.argsort(self.trace.col.start[calls], kind="stable")]
        rows = np.argsort(self.start, kind="stable")
        made = np.searchsorted(self.trace.col.start[calls], self.start[rows], "right")
        left: list[int] = []
        claimed, served, seen = [], [], 0
        for row, count in zip(rows.tolist(), made.tolist(), strict=True):
            left += range(seen, count)
            seen = count
            if left:
                claimed.append(left.pop())
                served.append(row)
        call = np.full(len(rows), NONE)
        call[served] = calls[sorted(claimed)]
        return call

    def _waits(self, thread: int, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """Which of these rows, given by end, a thread waited for; from when; and until when."""
        ids = self.events[thread]
        start = self.trace.col.start[ids]
        # The thread was awake to queue a span, even if the call was not recorded.
        unseen = self.queued[(self.call == NONE) & (self.caller == thread)]
        unseen = unseen[np.searchsorted(start, unseen) > 0]
        moments = np.unique(np.concatenate((start, self._end(ids), unseen)))
        if len(moments) < 2:
            return rows[:0], rows[:0], rows[:0]
        # A pause is a stretch in which no event of the thread starts or ends.
        lengths = np.diff(moments)
        ending_in = np.searchsorted(moments, self.end[rows]) - 1
        # A worker wakes those that wait for it first, and can close its span afterwards.
        long = np.append(NONE, np.flatnonzero(lengths >= _SHORTEST_WAIT_NS))
        before = long[(np.searchsorted(long, ending_in) - 1).clip(min=0)]
        pause = np.concatenate((ending_in, before, ending_in - 1))
        row = np.tile(rows, 3)
        kept = (pause >= 0) & (pause < len(lengths))
        pause, row = pause[kept], row[kept]

        since, resumed = np.maximum(moments[pause], self.queued[row]), moments[pause + 1]
        time, late = np.minimum(self.end[row], resumed), self.end[row] - resumed
        fits = np.where(late > 0, 4 * late < time - since, -late < time - since)
        fits &= self.start[row] < time
        # However short, a pause is a wait if the thread has run no op since the call.
        ops = start[self.trace.col.kind[ids] == Kind.OP]
        is_direct = np.searchsorted(ops, self._end(self.call[row])) >= np.searchsorted(ops, resumed)
        is_direct &= (self.call[row] != NONE) & (self.caller[row] == thread)
        fits &= is_direct | (lengths[pause] >= _SHORTEST_WAIT_NS)
        fits &= self._may_block(ids, moments[pause], self.call[row])

        # Pair spans and pauses one to one: the nearest, and first a span that ended in its pause.
        merit = np.where(late > 0, LONG_AGO - late, late)
        best = np.flatnonzero(fits)
        for group in (row, pause):
            best = best[best_of_each(group[best], merit[best])]
        return row[best], since[best], time[best]

    def _may_block(self, ids: Ints, times: Ints, calls: Ints) -> Mask:
        """Whether a thread is then in no op, in one of c10d's, or in the one that made the call."""
        col = self.trace.col
        node = ids[np.searchsorted(col.start[ids], times, "right") - 1]
        rising = np.arange(len(node))
        while len(rising):
            at = node[rising]
            holds = among(col.kind[at], CALLS | {Kind.OP}) & (self._end(at) > times[rising])
            rising = rising[~holds & (col.kind[at] != Kind.THREAD)]
            node[rising] = col.parent[node[rising]]
        made_it = (calls >= node) & (calls < node + col.size[node])
        found: Mask = made_it | named(self.trace, node, _MAY_BLOCK.search)
        found |= col.kind[node] == Kind.THREAD
        return found

    def _needs(self, thread: int, rows: Ints, waited: Ints) -> list[Ints]:
        """A collective that held nothing up is due by the next wait or use of the gradients."""
        ids = self.events[thread]
        uses = self.trace.col.start[ids[named(self.trace, ids, _NEEDS_RESULTS.match)]]
        moments = np.sort(np.append(waited, uses))
        due = np.searchsorted(moments, self.end[rows])
        rows, due = rows[due < len(moments)], due[due < len(moments)]
        return [np.full(len(rows), thread), moments[due], self.worker[rows], self.end[rows]]
