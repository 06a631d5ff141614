"""The stretches in which a rank's threads are blocked, and on what."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.blocking.names import is_message_name, is_span_name, is_wait_name
from et_engine.analysis.blocking.workers import WorkerSpans
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import joined, runs_of
from et_engine.model.schema import HOST, Kind, among
from et_engine.model.trace import RankTrace


class Blocked(NamedTuple):
    """The thread on `track` did nothing from `since` to `until` but wait for `node`."""

    track: Ints
    node: Ints
    """A span, or an op such as `wait_tensor`, which does not say what it waits for."""
    since: Ints
    until: Ints

    def coverage(self, track: int | None = None) -> Coverage:
        """When this thread, or any, was blocked."""
        own = slice(None) if track is None else self.track == track
        return Coverage(self.since[own], self.until[own])


def blocked(trace: RankTrace) -> Blocked:
    """All of a rank's. Those of one thread can overlap."""
    return trace.cached(blocked, lambda: _joined(_find(trace)))


def on_messages(trace: RankTrace) -> Blocked:
    """One for each send and receive, by thread and then by end. It can be empty.

    The span closes when `wait` returns, so the thread was blocked since its last sign of life.
    Before that the span was only open, while the thread went on with its work.
    """
    return trace.cached(on_messages, lambda: _joined(_last_pauses(trace)))


def _joined(parts: list[Blocked]) -> Blocked:
    return Blocked(*(joined(part[at] for part in parts) for at in range(4)))


def _last_pauses(trace: RankTrace) -> list[Blocked]:
    col, found = trace.col, []
    if not (trace.has_times and is_message_name(trace).any()):
        return []
    for ids in _by_thread(trace, range(len(trace))).values():
        spans = ids[is_message_name(trace)[col.name[ids]]]
        if len(spans):
            spans = spans[np.argsort(col.start[spans] + col.dur[spans], kind="stable")]
            start, end = col.start[spans], col.start[spans] + col.dur[spans]
            moments = np.sort(np.append(col.start[ids], col.start[ids] + col.dur[ids]))
            last = moments[(np.searchsorted(moments, end) - 1).clip(min=0)]
            since = np.maximum(np.maximum(last, start), np.append(start[0], end[:-1]))
            found.append(Blocked(col.track[spans], spans, since, end))
    return found


def _find(trace: RankTrace) -> list[Blocked]:
    col, found = trace.col, []
    if not (trace.has_times and is_span_name(trace).any()):
        return []
    is_whole = is_wait_name(trace) | (is_span_name(trace) & ~is_message_name(trace))
    for file in trace.files:
        if not (events := _by_thread(trace, file.ids)):
            continue
        workers = WorkerSpans(trace, events, _main_thread(trace, events))
        for thread in workers.waiters if len(workers.spans) else ():
            rows, since, until = workers.waits(thread)
            found.append(Blocked(np.full(len(rows), thread), workers.spans[rows], since, until))
        for track in sorted(set(events) - set(workers.worker.tolist())):
            ids = events[track][is_whole[col.name[events[track]]]]
            start = col.start[ids]
            found.append(Blocked(col.track[ids], ids, start, start + col.dur[ids]))
            messages = on_messages(trace)
            found.append(Blocked(*(column[messages.track == track] for column in messages)))
    return found


def _by_thread(trace: RankTrace, nodes: range) -> dict[int, Ints]:
    """The host events among these nodes, by track."""
    col = trace.col
    ids = np.flatnonzero(among(col.kind[nodes.start : nodes.stop], HOST)) + nodes.start
    return {int(col.track[own[0]]): own for own in runs_of(ids, col.track[ids])}


def _main_thread(trace: RankTrace, events: dict[int, Ints]) -> int:
    """That which marks the steps; else, of those that do more than communicate, the busiest."""

    def claim(track: int) -> tuple[bool, bool, int]:
        ids = events[track]
        kinds, outer = trace.col.kind[ids], ids[trace.col.parent[ids] < ids[0]]
        is_worker = is_span_name(trace)[trace.col.name[outer]].all()
        return Kind.STEP in kinds, not is_worker, int((kinds == Kind.OP).sum())

    return max(events, key=claim)
