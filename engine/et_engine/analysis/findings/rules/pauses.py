"""The host's time on the path in which no op runs."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.traced import NOT_RECORDED
from et_engine.analysis.findings.case import Costs
from et_engine.analysis.findings.causes import LONG_NS, Causes
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.serving import loop_thread
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints
from et_engine.base.units import duration
from et_engine.model.schema import ANNOTATIONS, FRAMES, HOST, Kind, among
from et_engine.model.selection import where

_PROFILER = r"(autograd|profiler)/profiler\.py|<built-in .*_(enable|disable|prepare)_profiler"
_NOTABLE_SHARE = 0.05
_TOP_DEPTH = 2  # Under a process and a thread.


def between_ops(case: Causes) -> Iterator[Finding]:
    """Time in a Python function or an annotation itself, or under no event at all."""
    own = case.own_time_above(LONG_NS)
    own = own.only(among(case.col.kind[own.ids], FRAMES | ANNOTATIONS))
    own = own.only(~case.is_named(own.ids, _PROFILER))
    own = case.unclaimed(own)
    is_step = case.col.kind[own.ids] == Kind.STEP  # Steps are one place, under many names.
    for place in (case.costliest_name(own.only(~is_step)), own.only(is_step), _under_nothing(case)):
        if place.total >= max(1, _NOTABLE_SHARE * case.length) and not case.is_saturated:
            yield from _finding(case, place)


def _finding(case: Causes, place: Costs) -> Iterator[Finding]:
    node, kind = place.worst, case.trace.kind_of(place.worst)
    name = {Kind.STEP: "in the step ", Kind.THREAD: ""}.get(kind, f"in {case.label(node)} ")
    starts, ends = _pauses(case, place)
    lengths = ends - starts
    if 2 * lengths.sum() < place.ns.max():
        evidence = f"Most is in stretches under {duration(LONG_NS)}: Python's work between ops."
    else:
        start, end = int(starts[lengths.argmax()]), int(ends[lengths.argmax()])
        if _is_handed_over(case, start, end):
            return
        evidence = f"One pause begins at {duration(start - case.start)} and lasts "
        evidence += f"{duration(lengths.max())}: slow Python, I/O, a sleep or a lock."
        if kind == Kind.THREAD:  # No event stands for the time, so point to its neighbour.
            beside = case.path.segment_from(end - 1, 1) or case.path.segment_from(start, -1)
            node = beside["node"] if beside else node
    if kind in FRAMES:
        suggestion = f"Make it cheaper, or move it off the {loop_thread(case.trace)}."
    elif "python_function" in case.trace.categories:
        suggestion = "No Python frame covers it, so look for a wait in native code."
    else:
        suggestion = "Profile with with_stack=True to see which Python runs there."
    title = f"Time passes {name}with no op running"
    yield Finding("between_ops", title, place.total, node, evidence, suggestion)


def _under_nothing(case: Causes) -> Costs:
    """The host's time on the path outside every event, laid to the busiest thread on it."""
    threads = case.trace.tracks.filter(is_stream=False)["id"].to_numpy()
    inside = case.host_time(np.sort(threads))
    if not len(threads) or not case.matters(case.host_ns - inside.total):
        return Costs(threads[:0], threads[:0])
    return Costs(np.array([inside.worst]), np.array([case.host_ns - inside.total]))


def _pauses(case: Causes, place: Costs) -> tuple[Ints, Ints]:
    """The starts and ends of the long segments of a place's worst node."""
    node = place.worst
    if case.col.kind[node] != Kind.THREAD:
        ids = np.array([node])
        batches = iter([case.path.segments_between(case.began(ids)[0], case.ended(ids)[0])])
    else:
        # Listing the whole path is slow, and the times when all threads are bare usually tell.
        starts, ends = _when_all_are_bare(case)
        if 2 * (ends - starts).sum() >= place.total:
            return starts, ends
        node, batches = NONE, case.path.batches()
    is_own = pl.col("node").fill_null(NONE) == node
    is_long = pl.col("end_ns") - pl.col("start_ns") >= LONG_NS
    was_recorded = pl.col("name") != NOT_RECORDED
    long = pl.concat(batch.filter(is_own, is_long, was_recorded) for batch in batches)
    return long["start_ns"].to_numpy(), long["end_ns"].to_numpy()


def _when_all_are_bare(case: Causes) -> tuple[Ints, Ints]:
    """The long stretches in which the path is on the host and no thread has any event open."""
    tops = np.flatnonzero((case.col.depth == _TOP_DEPTH) & among(case.col.kind, HOST))
    return case.host_pauses(tops, LONG_NS)


def _is_handed_over(case: Causes, start: int, end: int) -> bool:
    """Whether the backward pass ran on another thread for most of a pause, which explains it."""
    col, rows = case.col, case.scope.rows(case.trace)
    ops = where(rows, (col.start[rows] >= start) & (col.start[rows] < end))
    ops = ops[case.is_named(ops, "^autograd::engine::")]
    return 2 * Coverage(col.start[ops], case.ended(ops).clip(max=end)).length > end - start
