"""Work out which nodes a `Scope` covers in a trace, and for how long."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from et_engine.arrays.blocks import blocks
from et_engine.arrays.types import Ints, Mask
from et_engine.base.errors import NotRecorded, TraceError
from et_engine.base.words import spell
from et_engine.model.phases import time_by_phase, work_of_steps
from et_engine.model.schema import ANNOTATIONS, DEVICE, DEVICE_WORK, HOST, ROOTS, Kind, among
from et_engine.model.scope import Scope, no_such_rank
from et_engine.model.tracks import Step

if TYPE_CHECKING:
    from et_engine.model.trace import RankTrace

T = TypeVar("T")


class PhaseRun(NamedTuple):
    """Steps of one phase that follow each other, from the first's period to the last's."""

    start: int
    end: int
    host_start: int
    host_end: int
    """When the first begins on the host, and the last ends there."""


class Selection:
    """A scope, checked against a trace."""

    def __init__(self, trace: RankTrace, scope: Scope) -> None:
        self._trace, self._scope = trace, scope
        if scope.rank not in (None, trace.rank):
            raise no_such_rank(trace.label, scope.rank or 0, [trace.rank])
        span = range(len(trace))
        self.anchor: int | None = None
        self._marks: list[int] = []
        self.steps: list[Step] = []
        """The step that the scope is, if it is one. Several files may each hold that number."""
        if scope.step is not None:
            self.steps = self._numbered(scope.step)
            self._marks = [step.id for step in self.steps if step.id is not None]
            self.anchor = self._marks[0] if len(self._marks) == 1 else None
        if scope.node is not None:
            if scope.node not in span:
                raise no_such_node(trace.label, scope.node, scope.rank, span)
            self.anchor, self._marks = scope.node, [scope.node]
            self.steps = [step for step in trace.table.steps if step.id == scope.node]
            span = range(scope.node, scope.node + int(trace.col.size[scope.node]))
        self.rows: Ints | slice = slice(span.start, span.stop)
        if scope.node is None:
            self.rows = _outside_captures(trace)
        if scope.step is not None:
            self.rows = where(self.rows, trace.col.step[self.rows] == scope.step)
        self.runs: list[PhaseRun] = []
        if scope.phase is not None:
            self._narrow_to_phase(scope.phase)
        if scope.annotation is not None:
            self.anchor = self._instance(scope.annotation, scope.instance)
            self._marks = [self.anchor]
            self.steps = [step for step in trace.table.steps if step.id == self.anchor]
            self.rows = begun_during(trace, self.anchor)

    @property
    def ids(self) -> Ints:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows

    @cached_property
    def window(self) -> tuple[int, int]:
        if self.runs:
            return self.runs[0].start, self.runs[-1].end
        if not self.steps:
            return self.extent
        periods = [(step.period_start_ns or 0, step.period_ns or 0) for step in self.steps]
        return min(start for start, _ in periods), max(map(sum, periods))

    @cached_property
    def extent(self) -> tuple[int, int]:
        if self.runs:
            return self.runs[0].host_start, self.window[1]
        if self.steps and not self._marks:
            return min(step.start_ns or 0 for step in self.steps), self.window[1]
        col, marks, rows = self._trace.col, self._marks, self.rows
        kind = self._trace.kind_of(marks[0]) if marks else None
        if kind is None or kind in ROOTS:
            is_event = among(col.kind[rows], HOST | DEVICE_WORK)
            if kind == Kind.STREAM or not is_event.any():
                first = marks[0] if marks else int(self.ids[0])
                return int(col.start[first]), int(col.start[first] + col.dur[first])
            return _first_to_last(self._trace, rows, is_event)
        if kind in ANNOTATIONS and self._scope.node is not None and self._scope.annotation is None:
            rows = begun_during(self._trace, marks[0])
        work = where(rows, among(col.kind[rows], DEVICE_WORK))
        ends = np.concatenate((marks, work))
        end = int((col.start[ends] + col.dur[ends]).max())
        return int(col.start[marks].min()), max(end, self.window[1]) if self.steps else end

    def _narrow_to_phase(self, phase: str) -> None:
        trace, scope = self._trace, self._scope
        numbers = {n for n, work in work_of_steps(trace).items() if work.phase == phase}
        if not numbers:
            known = ", ".join(time_by_phase(trace))
            raise NotRecorded(
                f"{trace.label} has no step of the phase {phase!r}.",
                f"It has {known}."
                if known
                else "A phase is known from a backward pass, a server's marks or recorded shapes.",
            )
        self.rows = where(self.rows, np.isin(trace.col.step[self.rows], list(numbers)))
        if not len(self.rows):
            raise TraceError(
                f"The rest of this scope is not in the phase {phase}.", "Drop --phase."
            )
        if (scope.step, scope.node, scope.annotation) != (None, None, None):
            return
        steps = sorted(trace.table.steps, key=lambda step: step.start_ns or 0)
        for is_wanted, run in groupby(steps, lambda step: step.step in numbers):
            if is_wanted:
                own = list(run)
                first, last = own[0], own[-1]
                end = (last.period_start_ns or 0) + (last.period_ns or 0)
                host_end = (last.start_ns or 0) + (last.dur_ns or 0)
                self.runs.append(
                    PhaseRun(first.period_start_ns or 0, end, first.start_ns or 0, host_end)
                )

    def _numbered(self, number: int) -> list[Step]:
        steps = self._trace.table.steps
        if found := [step for step in steps if step.step == number]:
            return found
        raise no_such_step(self._trace.label, number, {step.step for step in steps})

    def _instance(self, name: str, instance: int) -> int:
        trace, col = self._trace, self._trace.col
        ids = _named_on_host(trace, self.rows, name)
        if not len(ids):
            codes = np.unique(col.name[self.rows][among(col.kind[self.rows], ANNOTATIONS)])
            known = [trace.names[code] for code in codes]
            near = difflib.get_close_matches(name, known, n=5, cutoff=0) if known else []
            raise TraceError(
                f"{trace.label} has no annotation {name!r} in this scope.",
                f"The closest are {', '.join(map(repr, near))}." if near else "",
            )
        if not 0 <= instance < len(ids):
            raise no_such_instance(trace.label, name, instance, len(ids))
        began = (col.start if trace.has_times else col.source_id)[ids]
        return int(ids[np.argsort(began, kind="stable")[instance]])


def _first_to_last(trace: RankTrace, rows: Ints | slice, wanted: Mask) -> tuple[int, int]:
    """The first start and the last end of the `wanted` among `rows`, of which there must be one."""
    start, dur, limit = trace.col.start[rows], trace.col.dur[rows], np.iinfo(np.int64)
    first, last = limit.max, limit.min
    for block in blocks(0, len(start)):
        first = start[block].min(where=wanted[block], initial=first)
        last = (start[block] + dur[block]).max(where=wanted[block], initial=last)
    return int(first), int(last)


def instances(trace: RankTrace, scope: Scope) -> Ints:
    """The ids of the annotations that a scope's `instance` chooses among."""
    rest = replace(scope, annotation=None, instance=0)
    return _named_on_host(trace, trace.selection(rest).rows, scope.annotation or "")


def no_such_node(label: str, node: int, rank: int | None, ids: range) -> TraceError:
    return TraceError(
        f"{label} has no node {node}" + ("." if rank is None else f" in rank {rank}."),
        f"Ids run from {ids.start} to {ids.stop - 1}; `et-tui tree` lists them.",
    )


def no_such_step(label: str, step: int, steps: set[int]) -> TraceError:
    return TraceError(
        f"{label} has no step {step}.",
        f"It holds {spell('step', sorted(steps))}: pass one, or none for the whole trace."
        if steps
        else "It marks no steps: call prof.step() under a schedule, or pass --steps-by.",
    )


def no_such_instance(label: str, name: str, instance: int, count: int) -> TraceError:
    return TraceError(
        f"{label} has no instance {instance} of {name!r}.",
        f"It holds {spell('instance', list(range(count)))}.",
    )


def _named_on_host(trace: RankTrace, rows: Ints | slice, name: str) -> Ints:
    """Old traces file annotations as ops, so any host event may be named."""
    code = trace.names.index(name) if name in trace.names else -1
    return where(rows, (trace.col.name[rows] == code) & among(trace.col.kind[rows], HOST))


def _outside_captures(trace: RankTrace) -> Ints | slice:
    """The rank's ids, less the graph captures, which are no part of the run."""
    runs = [file.ids for file in trace.files if not file.is_capture]
    if sum(map(len, runs)) == runs[-1].stop - runs[0].start:
        return slice(runs[0].start, runs[-1].stop)
    return np.concatenate([np.arange(ids.start, ids.stop) for ids in runs])


def recent(
    trace: RankTrace, scope: Scope, compute: Callable[[RankTrace, Scope], T], most: int
) -> T:
    """The result of `compute`, cached for the `most` scopes that were last asked for."""
    known: dict[Scope, T] = trace.cached(("recent", compute), dict)
    found = known.pop(scope, None)
    found = known[scope] = compute(trace, scope) if found is None else found
    for old in list(known)[:-most]:
        known.pop(old, None)
    return found


def of_kinds(trace: RankTrace, scope: Scope, kinds: Iterable[Kind]) -> Ints:
    """The ids of a scope's nodes of these kinds, ascending."""
    rows = scope.rows(trace)
    return where(rows, among(trace.col.kind[rows], kinds))


def where(rows: Ints | slice, wanted: Mask) -> Ints:
    """The ids among `rows` that are `wanted`, a mask over `column[rows]`."""
    if not isinstance(rows, slice):
        return rows[wanted]
    ids = np.flatnonzero(wanted)
    ids += rows.start
    return ids


def begun_during(trace: RankTrace, node: int) -> Ints:
    """A node's subtree, what began on other threads meanwhile, and the device work of both."""
    col, stop = trace.col, node + int(trace.col.size[node])
    span = next(file.ids for file in trace.files if node in file.ids)
    rows = slice(span.start, span.stop)
    if trace.has_times:
        moment, first, last = col.start, col.start[node], col.start[node] + col.dur[node] - 1
    else:
        moment, first, last = col.source_id, col.source_id[node], col.source_id[node:stop].max()
    inside = (moment[rows] >= first) & (moment[rows] <= last)
    inside &= (col.track[rows] != col.track[node]) & among(col.kind[rows], HOST | DEVICE)
    on_device = where(rows, among(col.kind[rows], DEVICE))
    launched = on_device[col.kind[col.parent[on_device]] != Kind.STREAM]
    inside[launched - span.start] = inside[col.parent[launched] - span.start]
    inside[node - span.start : stop - span.start] = True
    return where(rows, inside)
