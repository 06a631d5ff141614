"""The host's time on the path in which no op runs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.traced import NOT_RECORDED
from et_engine.analysis.findings.case import UNNUMBERED, Costs
from et_engine.analysis.findings.causes import LONG_NS, Causes
from et_engine.analysis.findings.change import HALF, Change, Chooser
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.serving import loop_thread
from et_engine.analysis.how_to_add import how_to_add
from et_engine.analysis.source.origins import owners
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.units import duration
from et_engine.model.schema import ANNOTATIONS, FRAMES, HOST, Kind, among
from et_engine.model.selection import where

_PROFILER = r"(autograd|profiler)/profiler\.py|<built-in .*_(enable|disable|prepare)_profiler"
NOTABLE_SHARE = 0.05
_TOP_DEPTH = 2  # Under a process and a thread.


def between_ops(case: Causes) -> Iterator[Finding]:
    """Time in a Python function or an annotation itself, or under no event at all."""
    own = case.own_time_above(LONG_NS)
    own = own.only(among(case.col.kind[own.ids], FRAMES | ANNOTATIONS))
    own = own.only(~case.is_named(own.ids, _PROFILER))
    own = case.unclaimed(own)
    is_step = case.col.kind[own.ids] == Kind.STEP  # Steps are one place, under many names.
    places = _costliest_place(case, own.only(~is_step)), own.only(is_step), _under_nothing(case)
    for place in places:
        if place.total >= max(1, NOTABLE_SHARE * case.length) and not case.is_saturated:
            yield from _finding(case, place)


def _costliest_place(case: Causes, own: Costs) -> Costs:
    """A library's function, such as `sleep`, is one place for each of the user's that calls it."""
    if not len(own.ids):
        return own
    places, which = np.unique(_places(case, own.ids), return_inverse=True)
    return own.only(which == np.bincount(which, own.ns, len(places)).argmax())


def _places(case: Causes, ids: Ints) -> Ints:
    """A number for each pair of a name and the name of the user's function that it runs in."""
    frames = owners(case.trace, "source").charge(ids).frame
    users = np.where(frames == NONE, 0, case.col.name[frames].astype(np.int64) + 1)
    places: Ints = (users << 32) + _kinds_of_name(case)[case.col.name[ids]]
    return places


def _kinds_of_name(case: Causes) -> Ints:
    """For each name, a number that it shares with those that differ only in a count."""
    names, kind = case.trace.name_series.to_frame("name"), UNNUMBERED.rank("dense").cast(pl.Int64)
    return case.trace.cached(_kinds_of_name, lambda: names.select(kind).to_series().to_numpy())


def _all_of(case: Causes, place: Costs) -> Chooser:
    """The events of a place, on the path or not."""
    node = np.array([place.worst])
    if case.col.kind[place.worst] == Kind.STEP:
        return lambda ids: case.col.kind[ids] == Kind.STEP

    def is_here(ids: Ints) -> Mask:
        kinds = _kinds_of_name(case)
        found: Mask = kinds[case.col.name[ids]] == kinds[case.col.name[place.worst]]
        found[found] = _places(case, ids[found]) == _places(case, node)
        return found & case.is_unclaimed(ids)

    return is_here


def _finding(case: Causes, place: Costs) -> Iterator[Finding]:
    node, kind = place.worst, case.trace.kind_of(place.worst)
    name = {Kind.STEP: "in the step ", Kind.THREAD: ""}.get(kind, f"in {case.label(node)} ")
    user = int(owners(case.trace, "source").charge(np.array([node])).frame[0])
    if kind in FRAMES and user not in (NONE, node):
        name = f"in {case.label(user)} "
    elif kind in ANNOTATIONS - {Kind.STEP} and len(np.unique(case.col.name[place.ids])) > 1:
        name = f"in {case.label(node)} and its like "
    change = Change("that time is halved", HALF, bare=kind == Kind.THREAD)
    if not change.bare:
        change = replace(change, events=_all_of(case, place))
    starts, ends = _pauses(case, place)
    lengths = ends - starts
    if 2 * lengths.sum() < place.ns.max():
        evidence = f"Most is in stretches under {duration(LONG_NS)}: Python's work between ops."
    else:
        start, end = int(starts[lengths.argmax()]), int(ends[lengths.argmax()])
        if _is_handed_over(case, start, end):
            return
        evidence = f"One pause begins at {duration(start - case.start)} and lasts "
        evidence += duration(lengths.max())
        if kind in FRAMES and user not in (NONE, node):
            evidence += f", in {case.label(node)}."
        else:
            evidence += ": slow Python, I/O, a sleep or a lock."
        change = replace(change, text="the pauses go").scaled(1 - lengths.sum() / place.ns.max())
        if kind == Kind.THREAD:  # No event stands for the time, so point to its neighbour.
            beside = case.path.segment_from(end - 1, 1) or case.path.segment_from(start, -1)
            node = beside["node"] if beside else node
    if kind in FRAMES:
        suggestion = f"Make it cheaper, or move it off the {loop_thread(case.trace)}."
    elif "python_function" in case.trace.categories:
        suggestion = "No Python frame covers it, so look for a wait in native code."
    elif not case.has_ops:
        option = how_to_add(case.trace, "ops")
        suggestion = f"No op is recorded. Add {option} to see what the host does."
    else:
        option = how_to_add(case.trace, "functions")
        suggestion = f"Profile with {option} to see which Python runs there."
    title = f"Time passes {name}with no op running"
    yield Finding("between_ops", title, place.total, node, evidence, suggestion, change)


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
    is_own = pl.col("node").fill_null(NONE).is_in([node, *case.overstaying])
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
