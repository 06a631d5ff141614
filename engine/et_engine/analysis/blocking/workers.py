"""Collectives that run on worker threads, as gloo's do: who queued each, and who waited for it.

A trace records neither link, so both are inferred from timing.
"""

import re

import numpy as np

from et_engine.analysis.blocking.names import is_span_name, is_wait_name
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import LONG_AGO, best_of_each, joined
from et_engine.model.nodes import named, outermost
from et_engine.model.schema import CALLS, Kind, among
from et_engine.model.trace import RankTrace

_QUEUES = re.compile(r"c10d::(?!send|recv|monitored)")
# FSDP waits in its hooks, which the autograd engine runs around a node of the backward pass.
_MAY_BLOCK = re.compile(r"c10d|record_param_comms|^autograd::engine::|^RegisterPostBackward")
_AFTER_A_WAIT = re.compile(r"torch\.distributed\.ddp\.reducer::copy_bucket_to_grad")
_SHORTEST_WAIT_NS = 500_000  # A shorter pause between two ops is taken for Python's own time.


def _last_before(mask: Mask, places: Ints) -> Ints:
    """The last true place before each of these, or NONE."""
    true = np.append(NONE, np.flatnonzero(mask))
    found: Ints = true[(np.searchsorted(true, places) - 1).clip(min=0)]
    return found


class WorkerSpans:
    """Those of one file. A *row* is an index into `spans`, and a *thread* is a track."""

    def __init__(self, trace: RankTrace, events: dict[int, Ints], main: int) -> None:
        """`events` has each thread's host events by start, and `main` drives the program."""
        self.trace, self.events, self.main = trace, events, main
        col = trace.col
        calls = {at: ids[named(trace, ids, _QUEUES.match)] for at, ids in events.items()}
        # A span on a thread that makes such calls, as a send's is, is on that thread's own way.
        ids = joined(ids for at, ids in events.items() if at != main and not len(calls[at]))
        self.spans = outermost(trace, ids[is_span_name(trace)[col.name[ids]]])
        self.start, self.end = col.start[self.spans], self._end(self.spans)
        self.worker = col.track[self.spans]
        self.call = self._match(joined(calls.values()))
        has_call = self.call != NONE
        self.caller = np.where(has_call, col.track[self.call], main)
        self.queued = np.where(has_call, np.minimum(self._end(self.call), self.start), self.start)
        self.waiters: list[int] = sorted({main, *self.caller.tolist()})

    def rows_of(self, thread: int) -> Ints:
        """Those that a thread can wait for."""
        return np.flatnonzero((self.caller == thread) | (thread == self.main))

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

    def waits(self, thread: int) -> tuple[Ints, Ints, Ints]:
        """The rows that one of `waiters` waited for; from when; and until when."""
        rows = self.rows_of(thread)
        rows = rows[np.argsort(self.end[rows], kind="stable")]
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
        is_long = lengths >= _SHORTEST_WAIT_NS
        # DDP copies a bucket only once it is reduced, however late the span is closed.
        copies = start[named(self.trace, ids, _AFTER_A_WAIT.match)]
        soon = np.searchsorted(copies, moments[1:] + _SHORTEST_WAIT_NS)
        is_sure = is_long & (soon > np.searchsorted(copies, moments[1:]))
        earlier = (_last_before(is_long, ending_in), _last_before(is_sure, ending_in))
        pause = np.concatenate((ending_in, *earlier, ending_in - 1))
        row = np.tile(rows, 4)
        kept = (pause >= 0) & (pause < len(lengths))
        pause, row = pause[kept], row[kept]

        since, resumed = np.maximum(moments[pause], self.queued[row]), moments[pause + 1]
        time, late = np.minimum(self.end[row], resumed), self.end[row] - resumed
        fits = np.where(late > 0, is_sure[pause] | (4 * late < time - since), -late < time - since)
        fits &= self.start[row] < time
        # However short, a pause is a wait if the thread has run no op since the call.
        ops = start[self.trace.col.kind[ids] == Kind.OP]
        is_direct = np.searchsorted(ops, self._end(self.call[row])) >= np.searchsorted(ops, resumed)
        is_direct &= (self.call[row] != NONE) & (self.caller[row] == thread)
        fits &= is_direct | (lengths[pause] >= _SHORTEST_WAIT_NS)
        around = self._op_at(ids, moments[pause])
        fits &= self._may_block(around, self.call[row])
        # An op that does nothing but wait needs no such signs.
        is_stated = is_wait_name(self.trace)[self.trace.col.name[around]]
        fits |= is_stated & (late <= 0) & (np.maximum(since, self.start[row]) < time)

        # Pair spans and pauses one to one: the nearest, and first a span that ended in its pause.
        merit = np.where(late > 0, LONG_AGO - late, late)
        best = np.flatnonzero(fits)
        for group in (row, pause):
            best = best[best_of_each(group[best], merit[best])]
        return row[best], since[best], time[best]

    def _op_at(self, ids: Ints, times: Ints) -> Ints:
        """The innermost op or call among a thread's events at each time, or else the thread."""
        col = self.trace.col
        node = ids[np.searchsorted(col.start[ids], times, "right") - 1]
        rising = np.arange(len(node))
        while len(rising):
            at = node[rising]
            holds = among(col.kind[at], CALLS | {Kind.OP}) & (self._end(at) > times[rising])
            rising = rising[~holds & (col.kind[at] != Kind.THREAD)]
            node[rising] = col.parent[node[rising]]
        return node

    def _may_block(self, node: Ints, calls: Ints) -> Mask:
        """Whether each is no op, one of c10d's, one that runs hooks, or the caller of its call."""
        col = self.trace.col
        made_it = (calls >= node) & (calls < node + col.size[node])
        found: Mask = made_it | named(self.trace, node, _MAY_BLOCK.search)
        found |= col.kind[node] == Kind.THREAD
        return found
