"""Link each backward op to the forward op that it differentiates, by sequence number."""

import re

import numpy as np

from et_engine.analysis.source.enclosing import NestedSpans, named
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import runs_of
from et_engine.model import side_tables
from et_engine.model.schema import Kind
from et_engine.model.table import TraceFile
from et_engine.model.trace import RankTrace

WRAPPER = "autograd::engine::evaluate_function: "

_NODE_NAME = re.compile(r"(?!aten::)\S*Backward\d*")  # Traces from before the wrapper existed.
_ENGINE_CALL = "<built-in method run_backward "
_UNREAD = -2
_BLOCK = 2048  # Ops whose arguments are decoded together.
_MOST_BLOCKS = 512  # How far apart the two ops of a pair are looked for.


def backward_spans(trace: RankTrace) -> NestedSpans:
    """One span for each node of the autograd graph that ran."""

    def find() -> NestedSpans:
        wrappers = named(trace, [Kind.OP], lambda name: name.startswith(WRAPPER))
        if len(wrappers):
            return NestedSpans(trace, wrappers)
        return NestedSpans(trace, named(trace, [Kind.OP], _NODE_NAME.fullmatch))

    return trace.cached("backward spans", find)


def forward_of(trace: RankTrace, backward: Ints) -> Ints:
    """For each of `backward_spans`, its forward op; NONE if it has none or that was not recorded.

    Every op up to the one that makes an autograd node records that node's number, so the forward op
    is the last one before the backward op with the same number.
    """
    found = np.full(len(backward), NONE)
    for file in trace.table.files:
        own = np.flatnonzero((backward >= file.ids.start) & (backward < file.ids.stop))
        if len(own):
            found[own] = _ops_of(trace, file).forward_of(backward[own])
    return found


def backward_of(trace: RankTrace, node: int) -> Ints:
    """The backward ops of a forward op and of the ops inside it, in the order that they ran."""
    col, stop = trace.col, node + int(trace.col.size[node])
    inside = node + np.flatnonzero(col.kind[node:stop] == Kind.OP)
    sequence, is_backward = _sequences(trace, inside)
    wanted = np.unique(sequence[~is_backward & (sequence != NONE)])
    file = next(file for file in trace.table.files if node in file.ids)
    spans = backward_spans(trace).ids
    clock = _clock(trace)
    later = spans[(spans >= file.ids.start) & (spans < file.ids.stop)]
    later = later[clock[later] > clock[node]]
    later = later[np.argsort(clock[later], kind="stable")][: _BLOCK * _MOST_BLOCKS]
    found = [later[:0]]
    for first in range(0, len(later) if len(wanted) else 0, _BLOCK):
        block = later[first : first + _BLOCK]
        numbers = _numbers(trace, block)
        block = block[np.isin(numbers, wanted)]
        forward = forward_of(trace, block)
        found.append(block[(forward >= node) & (forward < stop)])
        # A backward pass counts down, so one that has gone below ours is past them.
        if any(map(len, found)) and ((numbers != NONE) & (numbers <= wanted[0])).any():
            break
    return np.concatenate(found)


def engine_calls(trace: RankTrace, backward: Ints) -> Ints:
    """For each backward op, the `run_backward` frame that waited for it on another thread."""
    col = trace.col
    calls = trace.cached(
        "engine calls",
        lambda: named(trace, [Kind.PYTHON], lambda name: name.startswith(_ENGINE_CALL)),
    )
    calls = calls[backward_spans(trace).around(calls) == NONE]
    found = np.full(len(backward), NONE)
    for file in trace.table.files:
        own = np.flatnonzero((backward >= file.ids.start) & (backward < file.ids.stop))
        near = calls[(calls >= file.ids.start) & (calls < file.ids.stop)]
        if len(own) and len(near):
            near, ops = near[np.argsort(col.start[near], kind="stable")], backward[own]
            begun = np.searchsorted(col.start[near], col.start[ops])
            call = near[begun - 1]
            waits = (begun > 0) & (col.start[ops] < col.start[call] + col.dur[call])
            found[own] = np.where(waits & (col.track[call] != col.track[ops]), call, NONE)
    return found


class _Ops:
    """A file's ops in the order that they began. Numbers are decoded by the block, on demand."""

    def __init__(self, trace: RankTrace, file: TraceFile) -> None:
        self._trace, self._clock = trace, _clock(trace)
        kinds = trace.col.kind[file.ids.start : file.ids.stop]
        ids = (np.flatnonzero(kinds == Kind.OP) + file.ids.start).astype(np.int32)
        self._ids = ids[np.argsort(self._clock[ids], kind="stable")]
        self._block_starts = self._clock[self._ids[::_BLOCK]]
        self._blocks: dict[int, tuple[Ints, Ints]] = {}

    def forward_of(self, backward: Ints) -> Ints:
        wanted = _numbers(self._trace, backward)
        began, found = self._clock[backward], np.full(len(backward), NONE)
        block = np.searchsorted(self._block_starts, began) - 1
        active = np.flatnonzero(wanted != NONE)
        for _ in range(_MOST_BLOCKS):
            if not len(active := active[(block[active] >= 0) & (found[active] == NONE)]):
                break
            active = active[np.argsort(block[active], kind="stable")]
            for rows in runs_of(active, block[active]):
                found[rows] = self._last(int(block[rows[0]]), wanted[rows], began[rows])
            block[active] -= 1
        return found

    def _last(self, block: int, wanted: Ints, before: Ints) -> Ints:
        """In one block, the last forward op with each number that began before each moment."""
        if block not in self._blocks:
            ids = self._ids[block * _BLOCK : (block + 1) * _BLOCK]
            numbers, is_backward = _sequences(self._trace, ids)
            rows = np.flatnonzero(~is_backward & (numbers != NONE))
            rows = rows[np.argsort(numbers[rows], kind="stable")]
            self._blocks[block] = numbers[rows], ids[rows]
        numbers, ids = self._blocks[block]
        first, stop = np.searchsorted(numbers, wanted), np.searchsorted(numbers, wanted, "right")
        late = np.flatnonzero(stop > first)
        while len(late := late[self._clock[ids[stop[late] - 1]] >= before[late]]):
            stop[late] -= 1
            late = late[stop[late] > first[late]]
        return np.where(stop > first, np.append(ids, NONE)[stop - 1], NONE)


def _ops_of(trace: RankTrace, file: TraceFile) -> _Ops:
    return trace.cached(("ops in order", file.ids), lambda: _Ops(trace, file))


def _clock(trace: RankTrace) -> Ints:
    return trace.col.start if trace.has_times else trace.col.source_id


def _numbers(trace: RankTrace, backward: Ints) -> Ints:
    """The sequence number of each of `backward_spans`, or NONE. Each is decoded only once."""
    spans = backward_spans(trace).ids
    known: Ints = trace.cached("backward numbers", lambda: np.full(len(spans), _UNREAD))
    places = np.searchsorted(spans, backward)
    if len(unread := places[known[places] == _UNREAD]):
        numbers, is_backward = _sequences(trace, spans[unread])
        known[unread] = np.where(is_backward, numbers, NONE)
    return known[places]


def _sequences(trace: RankTrace, ids: Ints) -> tuple[Ints, Mask]:
    """Each op's sequence number or NONE, and whether it is a backward op."""
    found = side_tables.autograd_numbers(trace, ids)
    numbers = np.array([each.sequence for each in found], np.int64)
    return numbers, np.array([each.is_backward for each in found], np.bool_)
