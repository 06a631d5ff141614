"""The calls in which a thread waits for the device, and the work that each waits for."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.full_queue import held_calls
from et_engine.analysis.critical_path.records import Records
from et_engine.analysis.critical_path.releases import PROMPT_NS
from et_engine.analysis.critical_path.streams import StreamWork
from et_engine.analysis.critical_path.threads import Thread
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import best_of_each, joined
from et_engine.model.nodes import named
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace

_DEVICE_SYNC = re.compile(r"(Device|Ctx|Thread)Synchronize")
_BLOCKS_THOUGH_ASYNC = re.compile(r"Pageable|DtoH|Device_?To_?Host", re.IGNORECASE)
_XPU_CALL = re.compile(r"(ur|pi|piext)(Enqueue|USM)|zeCommandList")
_LONG_AFTER_NS = 100_000
"""No thread takes this long to wake once its work has ended."""

_Pairs = tuple[Ints, Ints]


class _Basis(IntEnum):
    KNOWN = 0
    INFERRED = 1
    FULL_QUEUE = 2


class Waits(NamedTuple):
    """One entry for each call and each device event that it awaits."""

    call: Ints
    awaited: Ints
    """A row of `StreamWork`."""
    inferred: Mask
    blocks: Mask
    """Whether this is the call's last event to end, and was still running when the wait began."""
    since: Ints
    until: Ints
    """The wait's start and end, which are the call's unless the op around it does the waiting."""
    for_room: Mask
    """Whether the call waits only for room in a full queue."""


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
    guessed = np.append(unexplained, _contradicted(trace, work, known, syncs, unexplained))
    copies, copied, op_ends = _copies_awaited_by_op(trace, work)
    parts = [
        *((*pairs, _Basis.KNOWN) for pairs in (*known, _blocking_copies(trace, work))),
        (guessed, _last_to_end_in(trace, work, guessed), _Basis.INFERRED),
        (*held_calls(trace, threads, work), _Basis.FULL_QUEUE),
        (copies, copied, _Basis.KNOWN),
    ]
    call, awaited = (joined(part[0] for part in parts), joined(part[1] for part in parts))
    basis = np.array([part[2] for part in parts], np.int8).repeat([len(part[0]) for part in parts])
    del parts
    since = col.start[call]
    until = since + col.dur[call]
    if len(copies):
        since[-len(copies) :], until[-len(copies) :] = until[-len(copies) :], op_ends
    kept = (awaited != NONE) & (until > window[0]) & (until <= window[1])
    call, awaited, basis, since, until = (x[kept] for x in (call, awaited, basis, since, until))
    blocks = np.zeros(len(call), np.bool_)
    blocks[best_of_each(call, work.end[awaited])] = True
    blocks &= work.end[awaited] > since
    inferred, for_room = basis == _Basis.INFERRED, basis == _Basis.FULL_QUEUE
    return Waits(*set_aside(call, awaited, inferred, blocks, since, until, for_room))


def _last_to_end_in(trace: RankTrace, work: StreamWork, calls: Ints) -> Ints:
    """For each call, the last row to end by its return of those launched before it; or NONE."""
    col = trace.col
    start, end = col.start[calls], col.start[calls] + col.dur[calls]
    rows = np.full(len(calls), NONE)
    for stream in work.streams:
        rows = work.later(rows, work.last(stream, start, end))
    # An MTIA runtime serves many requests at once, each thread waiting for what it launched.
    on_mtia = np.flatnonzero((col.kind[work.id] == Kind.ACCEL) & work.has_call)
    on_mtia = on_mtia[np.argsort(work.end[on_mtia], kind="stable")]
    launcher = col.track[work.call[on_mtia]]
    for track in np.intersect1d(launcher, col.track[calls]):
        own, asking = on_mtia[launcher == track], np.flatnonzero(col.track[calls] == track)
        last = own[(np.searchsorted(work.end[own], end[asking], "right") - 1).clip(min=0)]
        fits = (work.end[last] > start[asking]) & (work.end[last] <= end[asking])
        rows[asking[fits]] = last[fits]
    return rows


def _contradicted(
    trace: RankTrace, work: StreamWork, known: list[_Pairs], syncs: Ints, unexplained: Ints
) -> Ints:
    """The syncs that go on long after the work that their record names, until other work ends."""
    col = trace.col
    calls = np.setdiff1d(syncs[col.dur[syncs] >= _LONG_AFTER_NS], unexplained)
    if not len(calls):
        return calls
    free = col.start[calls]
    for waiting, rows in known:
        own = np.isin(waiting, calls)
        np.maximum.at(free, np.searchsorted(calls, waiting[own]), work.end_of(rows[own]))
    returned = col.start[calls] + col.dur[calls]
    lag = returned - work.end_of(_last_to_end_in(trace, work, calls))
    is_prompt = lag < np.maximum(PROMPT_NS, (returned - free) // 10)
    return calls.compress((returned - free >= _LONG_AFTER_NS) & is_prompt)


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


def _copies_awaited_by_op(trace: RankTrace, work: StreamWork) -> tuple[Ints, Ints, Ints]:
    """Intel XPU records the call that queues a copy, but not the wait for it in the op around.

    Gives those calls, their rows, and when the op goes on: at its next event, or else its end.
    """
    col = trace.col
    rows = np.flatnonzero(work.has_call & (col.kind[work.id] == Kind.MEMCPY))
    rows = rows[named(trace, work.call[rows], _XPU_CALL.match)]
    calls = work.call[rows]
    calls = np.where(col.kind[col.parent[calls]] == Kind.LAUNCH, col.parent[calls], calls)
    ops, after = col.parent[calls], calls + col.size[calls]
    has_next = after < ops + col.size[ops]
    resumed = np.where(has_next, col.start.take(after, mode="clip"), col.start[ops] + col.dur[ops])
    end = work.end[rows]
    kept = (col.kind[ops] == Kind.OP) & (end > col.start[calls] + col.dur[calls]) & (end <= resumed)
    return calls[kept], rows[kept], resumed[kept]
