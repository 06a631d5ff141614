"""The calls in which a thread waits for the device, and the work that each waits for."""

import re
from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.records import Records
from et_engine.analysis.critical_path.streams import StreamWork
from et_engine.analysis.critical_path.threads import Thread
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import best_of_each, joined
from et_engine.model.nodes import named
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace

_DEVICE_SYNC = re.compile(r"(Device|Ctx|Thread)Synchronize")
_BLOCKS_THOUGH_ASYNC = re.compile(r"Pageable|DtoH|Device_?To_?Host", re.IGNORECASE)

_Pairs = tuple[Ints, Ints]


class Waits(NamedTuple):
    """One entry for each call and each device event that it awaits."""

    call: Ints
    awaited: Ints
    """A row of `StreamWork`."""
    inferred: Mask
    blocks: Mask
    """Whether this is the call's last event to end, and was still running when the call began."""


def find_waits(
    trace: RankTrace,
    threads: list[Thread],
    work: StreamWork,
    records: Records,
    window: tuple[int, int],
) -> Waits:
    """The waits that end within a window."""
    col = trace.col
    syncs = joined(thread.syncs for thread in threads)
    frees = joined(thread.frees for thread in threads)
    known, unexplained = _explained(trace, work, records, syncs, frees)
    known.append(_blocking_copies(trace, work))
    guessed = np.full(len(unexplained), NONE)
    start = col.start[unexplained]
    for stream in work.streams:
        guessed = work.later(guessed, work.last(stream, start, start + col.dur[unexplained]))

    call = joined([*(calls for calls, _ in known), unexplained])
    awaited = joined([*(rows for _, rows in known), guessed])
    inferred = np.arange(len(call)) >= len(call) - len(unexplained)
    returned = col.start[call] + col.dur[call]
    kept = (awaited != NONE) & (returned > window[0]) & (returned <= window[1])
    call, awaited, inferred = call[kept], awaited[kept], inferred[kept]
    blocks = np.zeros(len(call), np.bool_)
    blocks[best_of_each(call, work.end[awaited])] = True
    return Waits(call, awaited, inferred, blocks & (work.end[awaited] > col.start[call]))


def _explained(
    trace: RankTrace, work: StreamWork, records: Records, syncs: Ints, frees: Ints
) -> tuple[list[_Pairs], Ints]:
    """(calls, rows awaited) as far as the trace tells, and the calls about which it does not."""
    col = trace.col
    calls = np.concatenate((syncs, frees))
    is_free = np.arange(len(calls)) >= len(syncs)
    device, track = np.full(len(calls), NONE), np.full(len(calls), NONE)
    if len(devices := {stream.device for stream in work.streams}) == 1:
        device[is_free | named(trace, calls, _DEVICE_SYNC.search)] = devices.pop()
    index, found = records.of_calls(calls, "Context Sync")
    device[index] = trace.tracks["process"].to_numpy()[col.track[found]]
    index, found = records.of_calls(calls, "Stream Sync")
    track[index] = col.track[found]
    explained = (device != NONE) | (track != NONE)

    index, found = records.of_calls(calls, "Event Sync")
    known, rows = records.recorded_work(found)
    explained[index[known]] = True
    pairs = [(calls[index[known]], rows)]
    for stream in work.streams:
        own = np.flatnonzero((device == stream.device) | (track == stream.track))
        start = col.start[calls[own]]
        end = start + col.dur[calls[own]]
        last = work.last(stream, start)
        # Work that outlasts the call shows that the clocks disagree only if it was surely queued
        # first and the call surely waits. Freeing a null pointer does not.
        is_sure = work.has_call[last] & (work.call_end[last] <= start) & ~is_free[own]
        pairs.append((calls[own], np.where(is_sure, last, work.last(stream, start, end))))
    return pairs, calls[~explained]


def _blocking_copies(trace: RankTrace, work: StreamWork) -> _Pairs:
    rows = np.flatnonzero(work.has_call & (work.end <= work.call_end))
    rows = rows[trace.col.kind[work.id[rows]] == Kind.MEMCPY]
    rows = rows[named(trace, work.call[rows], lambda name: "memcpy" in name.lower())]
    is_async = named(trace, work.call[rows], lambda name: "Async" in name)
    rows = rows[~is_async | named(trace, work.id[rows], _BLOCKS_THOUGH_ASYNC.search)]
    return work.call[rows], rows
