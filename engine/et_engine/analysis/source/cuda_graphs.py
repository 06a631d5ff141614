"""Trace the kernels that a CUDA or HIP graph replays to the calls that were captured.

Nothing in a trace names the capture behind a replay, so they are matched by what they launch. A
replay is linked only if exactly one capture fits it.
"""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from et_engine.analysis.source.enclosing import named
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import runs_of
from et_engine.model import side_tables
from et_engine.model.schema import CALLS, GPU_WORK, Kind, among
from et_engine.model.trace import RankTrace

_BOUNDARY = re.compile(r"(?:cuda|cu|hip)Stream(Begin|End)Capture")
_REPLAY = re.compile(r"(?:cuda|cu|hip)GraphLaunch")
_WORK = re.compile(r"Launch\w*Kernel|Memcpy\w*Async|Memset\w*Async")
_BATCH_SIZE = re.compile(r"(?:capture|execute)_(\d{1,9})_")  # vLLM's annotations


class Match(NamedTuple):
    """`calls` has the captured call for each of `kernels`, or is None unless `fits` is 1."""

    kernels: Ints
    calls: Ints | None
    fits: int


class _Capture(msgspec.Struct, frozen=True):
    calls: Ints
    names: list[str | None]
    """What each call launched, where that was recorded."""
    grids: list[tuple[int, ...] | None]
    is_kernel: list[bool]
    batch_size: int | None


def is_replay(trace: RankTrace, node: int) -> bool:
    """Whether this node is a call that launches a graph."""
    return trace.kind_of(node) in CALLS and _REPLAY.match(trace.name(node)) is not None


def has_captures(trace: RankTrace) -> bool:
    return bool(_captures(trace))


def captured_calls(trace: RankTrace, ids: Ints) -> Ints:
    """For each id, the captured call that it replays; NONE unless it is a linked graph kernel."""
    found = np.full(len(ids), NONE)
    if not has_captures(trace):
        return found
    col = trace.col
    rows = np.flatnonzero(among(col.kind[ids], GPU_WORK))
    rows = rows[np.isin(col.parent[ids[rows]], _replays(trace))]
    rows = rows[np.argsort(ids[rows], kind="stable")]
    for own in runs_of(rows, col.parent[ids[rows]]):
        kernels, calls, _ = match(trace, int(col.parent[ids[own[0]]]))
        if calls is not None:
            found[own] = calls[np.searchsorted(kernels, ids[own])]
    return found


def captured_ops(trace: RankTrace, ids: Ints) -> Ints:
    """As `captured_calls`, but the innermost op around each call: the one with the shapes."""
    calls = captured_calls(trace, ids)
    if (calls == NONE).all():
        return calls
    is_op = trace.cached("is op", lambda: trace.col.kind == Kind.OP)
    return nearest(trace.col.parent, is_op, calls)


def match(trace: RankTrace, replay: int) -> Match:
    """Look for the capture behind one graph launch."""
    col = trace.col
    kernels = np.arange(replay + 1, replay + col.size[replay])
    kernels = kernels[among(col.kind[kernels], GPU_WORK)]
    batch_size = _batch_size(trace, replay)
    same_size = [c for c in _captures(trace) if len(c.calls) == len(kernels)]
    if not same_size:
        return Match(kernels, None, 0)

    def pair() -> list[tuple[_Capture, Ints]]:
        pairs = ((capture, _paired(trace, kernels, capture)) for capture in same_size)
        return [(capture, calls) for capture, calls in pairs if calls is not None]

    # A graph is replayed thousands of times, nearly always with its kernels in one order.
    order = (col.name[kernels].tobytes(), col.track[kernels].tobytes())
    fitting = trace.cached(("graph", order), pair)
    if any(grid for capture, _ in fitting for grid in capture.grids):
        fitting = _with_grids(trace, kernels, fitting)
    if batch_size is not None and fitting and all(c.batch_size for c, _ in fitting):
        # vLLM pads a batch up to the next size that it captured.
        sizes = [c.batch_size for c, _ in fitting if c.batch_size and c.batch_size >= batch_size]
        fitting = [fit for fit in fitting if fit[0].batch_size == min(sizes, default=None)]
    return Match(kernels, fitting[0][1] if len(fitting) == 1 else None, len(fitting))


def _paired(trace: RankTrace, kernels: Ints, capture: _Capture) -> Ints | None:
    """The captured call for each kernel, or None if this capture cannot be the one."""
    col = trace.col
    names = [trace.names[code] for code in col.name[kernels].tolist()]
    if Counter(names) == Counter(capture.names):
        # Branches of a graph run in any order, so the n-th run of a name is its n-th launch.
        calls = np.empty_like(capture.calls)
        calls[np.argsort(names, kind="stable")] = capture.calls[
            np.argsort(list(map(str, capture.names)), kind="stable")
        ]
        return calls
    if len(np.unique(col.track[kernels])) > 1:
        return None
    runs = among(col.kind[kernels], [Kind.KERNEL, Kind.COMM]).tolist()
    agree = all(known in (None, name) for known, name in zip(capture.names, names, strict=True))
    return capture.calls if agree and runs == capture.is_kernel else None


def _with_grids(
    trace: RankTrace, kernels: Ints, fitting: list[tuple[_Capture, Ints]]
) -> list[tuple[_Capture, Ints]]:
    """Leave out the captures that launched on another grid, where both sides record one."""
    if not side_tables.launches(trace, kernels[:1])[0].grid:
        return fitting
    grids = [launch.grid for launch in side_tables.launches(trace, kernels)]

    def agrees(capture: _Capture, calls: Ints) -> bool:
        known = dict(zip(capture.calls.tolist(), capture.grids, strict=True))
        pairs = zip(map(known.get, calls.tolist()), grids, strict=True)
        return all(not one or not other or one == other for one, other in pairs)

    return [fit for fit in fitting if agrees(*fit)]


def _replays(trace: RankTrace) -> Ints:
    return trace.cached("graph launches", lambda: named(trace, CALLS, _REPLAY.match))


def _captures(trace: RankTrace) -> list[_Capture]:
    return trace.cached("graph captures", lambda: _find_captures(trace))


def _find_captures(trace: RankTrace) -> list[_Capture]:
    col, marks = trace.col, named(trace, CALLS, _BOUNDARY.match).tolist()
    if not marks:
        return []
    work = named(trace, CALLS, _WORK.search)
    work = work[col.size[work] == 1]  # A captured call runs nothing.
    work = work[np.argsort(col.start[work], kind="stable")]
    work = work[~np.isin(col.parent[work], work)]  # The driver's call inside the runtime's.
    captures = []
    for begin, end in pairwise(marks):
        is_pair = "Begin" in trace.name(begin) and "End" in trace.name(end)
        if is_pair and col.track[begin] == col.track[end]:
            file = next(file for file in trace.table.files if begin in file.ids)
            first, stop = np.searchsorted(col.start[work], col.start[[begin, end]])
            calls = work[first:stop]  # On any thread: autograd has its own.
            calls = calls[(calls >= file.ids.start) & (calls < file.ids.stop)]
            captures.append(_capture(trace, begin, calls))
    return captures


def _capture(trace: RankTrace, begin: int, calls: Ints) -> _Capture:
    launches, names = side_tables.launches(trace, calls), []
    for call, launch in zip(calls.tolist(), launches, strict=True):
        # ROCm names the kernel in the call. On CUDA, only a Triton op bears its kernel's name.
        above = trace.name(trace.col.parent[call])
        names.append(launch.kernel or (above if above.startswith("triton_") else None))
    grids = [launch.grid for launch in launches]
    is_kernel = ["Kernel" in trace.name(call) for call in calls.tolist()]
    return _Capture(calls, names, grids, is_kernel, _batch_size(trace, begin))


def _batch_size(trace: RankTrace, node: int) -> int | None:
    found = (_BATCH_SIZE.match(trace.name(above)) for above in reversed(trace.ancestors(node)))
    return next((int(size[1]) for size in found if size), None)
