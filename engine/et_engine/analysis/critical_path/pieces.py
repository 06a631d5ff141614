"""Cut stretches of time into pieces, each of one kind and with one node."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from et_engine.analysis.blocking.blocked import on_messages
from et_engine.analysis.blocking.names import is_message_name, is_span_name, is_wait_name
from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.critical_path.threads import Thread
from et_engine.analysis.critical_path.walk import DeviceChains
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import ranges
from et_engine.model.schema import ANNOTATIONS, HOST, Kind, among

_BATCH = 1 << 14
"""Events flattened at a time, which bounds the memory that a long thread needs."""


class SegmentKind(IntEnum):
    """The kind of a segment."""

    CPU = 0
    GPU_COMPUTE = 1
    GPU_COMM = 2
    GPU_MEMORY = 3
    LAUNCH_DELAY = 4
    KERNEL_GAP = 5
    UNTRACED = 6
    CPU_COMM = 7


SEGMENT_KINDS = [part.name.lower() for part in SegmentKind]

_PART_OF = np.full(len(Kind), SegmentKind.GPU_COMPUTE, np.int8)
_PART_OF[Kind.COMM] = SegmentKind.GPU_COMM
_PART_OF[[Kind.MEMCPY, Kind.MEMSET]] = SegmentKind.GPU_MEMORY


class Pieces(NamedTuple):
    """Pieces in time order, none of them empty."""

    part: Ints
    node: Ints
    start: Ints
    end: Ints
    stretch: Ints
    """The index of the stretch or run that it was cut from."""

    def are_delays(self) -> Mask:
        delays: Mask = (self.part == SegmentKind.LAUNCH_DELAY) | (
            self.part == SegmentKind.KERNEL_GAP
        )
        return delays


def of_nothing(starts: Ints, ends: Ints) -> Pieces:
    """Stretches that belong to no thread."""
    kept = np.flatnonzero(ends > starts)
    part, node = np.full(len(kept), SegmentKind.UNTRACED, np.int8), np.full(len(kept), NONE)
    return Pieces(part, node, starts[kept], ends[kept], kept)


def of_runs(schedule: Schedule, runs: DeviceChains) -> Iterator[Pieces]:
    """Each device event of these runs after the delay that came before it, a batch at a time."""
    return (_of_rows(schedule, runs, rows, run) for rows, run in _rows_in(runs))


def running_in(schedule: Schedule, runs: DeviceChains) -> Iterator[tuple[Ints, Ints]]:
    """As `of_runs`, but only each event's id and how long it runs."""
    for rows, run in _rows_in(runs):
        began, ended = _running(schedule, runs, rows, run)
        yield schedule.work.id[rows], ended - began


def _rows_in(runs: DeviceChains) -> Iterator[tuple[Ints, Ints]]:
    """The rows of these runs and the run of each, a batch at a time."""
    counts = runs.last + 1 - runs.first
    before = np.cumsum(counts) - counts
    total = int(counts.sum())
    for first in range(0, total, _BATCH):
        place = np.arange(first, min(first + _BATCH, total))
        run = np.searchsorted(before, place, side="right") - 1
        yield place + (runs.first - before)[run], run


def _running(schedule: Schedule, runs: DeviceChains, rows: Ints, run: Ints) -> tuple[Ints, Ints]:
    """When each row begins and ends within its run."""
    work = schedule.work
    low, high = runs.start[run], runs.end[run]
    began = work.start[rows].clip(low, high)
    # Where events overlap, the later one has the path from its start.
    ended = np.minimum(work.end[rows], work.start.take(rows + 1, mode="clip")).clip(low, high)
    return began, np.where(rows == runs.last[run], high, ended)


def _of_rows(schedule: Schedule, runs: DeviceChains, rows: Ints, run: Ints) -> Pieces:
    work, low = schedule.work, runs.start[run]
    began, ended = _running(schedule, runs, rows, run)
    waiting = np.where(rows == runs.first[run], low, work.end[rows - 1].clip(low, began))
    by_launch = schedule.releases.cause[rows] == NONE
    delay = np.where(by_launch, np.int8(SegmentKind.LAUNCH_DELAY), np.int8(SegmentKind.KERNEL_GAP))

    def woven(first: Ints, second: Ints) -> Ints:
        return np.column_stack((first, second)).ravel()

    kept = np.flatnonzero(woven(began - waiting, ended - began))
    ids = work.id[rows]
    return Pieces(
        woven(delay, _PART_OF[schedule.trace.col.kind[ids]])[kept],
        ids[kept >> 1],
        woven(waiting, began)[kept],
        woven(began, ended)[kept],
        run[kept >> 1],
    )


def of_thread(thread: Thread, starts: Ints, ends: Ints) -> Iterator[Pieces]:
    """The innermost events during these stretches, which are in time order, a batch at a time."""
    col, done = thread.trace.col, 0
    time, last = (int(starts[0]), int(ends[-1])) if len(starts) else (0, 0)
    limit = thread.id_after(last)
    while time < last:
        first = thread.id_at(time)
        stop = min(limit, first + _BATCH)
        if stop < limit:
            stop = thread.id_after(max(time, int(col.start[thread.on_host(stop)])))
        until = int(col.start[stop]) if stop < limit else last
        reached = int(np.searchsorted(starts, until))
        stop = min(stop, thread.id_after(int(ends[reached - 1])))  # The rest is off the path.
        times, node, part = _innermost(thread, first, max(stop, first + 1))
        times, node, part = _with_messages(thread, (time, until), times, node, part)

        low, high = starts[done:reached].clip(min=time), ends[done:reached].clip(max=until)
        steps, which = ranges(
            np.searchsorted(times, low, "right") - 1, np.searchsorted(times, high)
        )
        start, end = np.maximum(times[steps], low[which]), np.minimum(times[steps + 1], high[which])
        kept = np.flatnonzero(end > start)
        steps = steps[kept]
        yield Pieces(part[steps], node[steps], start[kept], end[kept], which[kept] + done)

        done = int(np.searchsorted(ends, until, "right"))
        time = max(until, int(starts[done])) if done < len(starts) else last


def _with_messages(
    thread: Thread, window: tuple[int, int], times: Ints, node: Ints, part: Ints
) -> tuple[Ints, Ints, Ints]:
    """Lay the thread's waits for sends and receives over the result of `_innermost`."""
    track, spans, since, until = on_messages(thread.trace)
    own = (track == thread.track) & (until > np.maximum(since, window[0])) & (since < window[1])
    if not own.any():
        return times, node, part
    spans, since, until = spans[own], since[own], until[own]
    cuts = np.unique(np.concatenate((times, since, until)))
    under = np.searchsorted(times, cuts, "right") - 1
    wait = np.searchsorted(since, cuts, "right") - 1
    waits = (wait >= 0) & (cuts < until[wait])
    kinds = np.where(waits, np.int8(SegmentKind.CPU_COMM), part[under])
    return cuts, np.where(waits, spans[wait], node[under]), kinds


def _innermost(thread: Thread, first: int, stop: int) -> tuple[Ints, Ints, Ints]:
    """From each of the times until the next: the innermost of these events, and the kind."""
    trace, col = thread.trace, thread.trace.col
    around = np.array(trace.ancestors(first)[1:], np.int64)
    ids = np.concatenate((around, np.arange(first, stop)))
    index = np.arange(len(ids))
    after = np.minimum(ids + col.size[ids], stop) - first + len(around)
    kind = col.kind[ids]
    on_host = among(kind, HOST)
    is_work, collectives = ~among(kind, ANNOTATIONS), index[:0]
    if (is_span := is_span_name(trace)).any():
        collectives = np.flatnonzero((is_span | is_wait_name(trace))[col.name[ids]] & on_host)
    is_work[collectives] = True
    covered = np.maximum.accumulate(np.where(on_host & is_work, after, 0)) > index
    part = np.where(covered, np.int8(SegmentKind.CPU), np.int8(SegmentKind.UNTRACED))
    part[collectives] = SegmentKind.CPU_COMM

    # The thread is open at all times. A launched event is passed over in no time.
    never, always = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    start = np.where(on_host, col.start[ids], never)
    end = np.where(on_host, start + col.dur[ids], never)
    # An open send or receive takes no time until the thread waits for it.
    messages = collectives[is_message_name(trace)[col.name[ids[collectives]]]]
    end[messages] = start[messages]
    end[0] = always
    start = np.maximum.accumulate(start)
    # An event that crosses the next one gives way to it.
    end = np.minimum(end, np.append(start, always)[after])

    # Lay out the starts and ends in the order that a walk round the tree meets them.
    opens = 2 * index - (col.depth[ids] - col.depth[thread.root])
    closes = opens + 2 * (after - index) - 1
    times, inner = np.empty(2 * len(ids), np.int64), np.empty(2 * len(ids), np.int64)
    parent = col.parent[ids] - np.int64(first - len(around))
    outer = np.flatnonzero(parent < len(around))
    parent[outer] = np.searchsorted(around, col.parent[ids[outer]])
    times[opens], times[closes] = start, end
    inner[opens], inner[closes] = index, parent
    ids[0] = NONE
    return np.maximum.accumulate(times), ids[inner], part[inner]
