"""Calls that are held because their stream's queue is full, and the work that makes room."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.overhead import FULL_QUEUE, overheads, time_in
from et_engine.analysis.critical_path.streams import Stream, StreamWork
from et_engine.analysis.critical_path.threads import Thread
from et_engine.arrays.blocks import blocks, gather
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import joined
from et_engine.model.nodes import named
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace

# A graph launch is slow whatever the queue holds, so only a record shows that it was held.
_ENQUEUES = re.compile(r"Kernel|Memcpy|Memset|EventRecord|WaitEvent")
_SLOW_NS = 20_000
"""Several times what a call takes to queue something."""
_DEEP = 768
"""CUDA's queue holds about 1,024 entries, some of which are not device events."""
_NEARLY = 0.75  # Of the greatest depth seen.
_SHALLOWEST = 32
_FEWEST_AT_LIMIT = 8
"""This many slow calls at a queue's greatest depth are no chance, whatever its size."""


class _QueueingCalls(NamedTuple):
    """The calls that may add to a queue."""

    ids: Ints
    length: Ints
    is_recorded: Mask
    """Whether a record shows that it was held."""
    is_bare: Mask
    """Whether it queues no device event."""


def held_calls(trace: RankTrace, threads: list[Thread], work: StreamWork) -> tuple[Ints, Ints]:
    """Calls that need room in a queue that fills, and the row whose end gives it to each."""
    recorded = time_in(trace, overheads(trace, FULL_QUEUE))
    streams = [s for s in work.streams if recorded.length or _backs_up(work, s)]
    if not streams:
        return joined([]), joined([])
    calls = _queueing_calls(trace, threads, recorded)
    found = [p for s in streams for p in _of_stream(trace, work, s, calls)]
    return joined(calls for calls, _ in found), joined(rows for _, rows in found)


def _queueing_calls(trace: RankTrace, threads: list[Thread], recorded: Coverage) -> _QueueingCalls:
    col = trace.col
    calls = joined(thread.launches for thread in threads)
    is_recorded = np.zeros(len(calls), np.bool_)
    for block in blocks(0, len(calls) if recorded.length else 0):
        start, length = col.start[calls[block]], col.dur[calls[block]]
        is_recorded[block] = 2 * recorded.during(start, start + length) > length
    kept = np.flatnonzero(is_recorded | named(trace, calls, _ENQUEUES.search))
    kept = kept[gather(col.kind, col.parent[calls[kept]]) != Kind.LAUNCH]
    calls = calls[kept]
    return _QueueingCalls(calls, col.dur[calls], is_recorded[kept], col.device_total[calls] == 0)


def _backs_up(work: StreamWork, stream: Stream) -> bool:
    queued, end = work.queued[stream.rows], work.end[stream.rows]
    return bool((queued[_SHALLOWEST:] < end[:-_SHALLOWEST]).any())


def _of_stream(
    trace: RankTrace, work: StreamWork, stream: Stream, queueing: _QueueingCalls
) -> Iterator[tuple[Ints, Ints]]:
    calls, length, is_recorded, is_bare = queueing
    col, first = trace.col, stream.rows.start
    is_own = np.isin(calls, work.call[stream.rows])
    if not is_own.any():
        return
    slow_ns = min(_SLOW_NS, 3 * np.quantile(length[is_own], 0.05))
    # A call that queues no device event may be for any stream.
    kept = np.flatnonzero(is_own | (is_bare & (is_recorded | (length >= slow_ns))))
    calls, length, is_recorded, is_own = calls[kept], length[kept], is_recorded[kept], is_own[kept]
    has_waited = np.empty(len(calls), np.bool_)
    ahead, freed, depth = np.empty((3, len(calls)), np.int32)
    for block in blocks(0, len(calls)):
        start = col.start[calls[block]]
        ahead[block] = np.searchsorted(work.queued[stream.rows], start)
        freed[block] = rows = work.last_among(stream, ahead[block], start + length[block])
        depth[block] = ahead[block] - np.where(rows == NONE, 0, rows + 1 - first)
        has_waited[block] = (work.end_of(rows) > start) & (depth[block] > 0)
    limit = int(depth[is_own].max())

    is_slow = has_waited & (length >= slow_ns)
    is_held = has_waited & is_recorded & (is_own | (depth >= _NEARLY * limit))
    at_limit = has_waited & (length >= _SLOW_NS) & (depth >= limit - 2)
    is_slow &= depth >= _NEARLY * limit
    if limit >= _DEEP and (is_slow.sum() >= _FEWEST_AT_LIMIT or at_limit.any()):
        is_held |= is_slow
    elif limit >= _SHALLOWEST and at_limit.sum() >= _FEWEST_AT_LIMIT:
        is_held |= at_limit
    if not is_held.any():
        return
    yield calls[is_held], freed[is_held]
    # The others found room, but would not if the work were slower.
    others = is_own & ~is_held & (ahead > limit)
    yield calls[others], first + ahead[others] - limit - 1
