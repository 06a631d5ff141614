"""The phases of training in a trace, as its allocator's events meet them."""

import numpy as np

from et_engine.analysis.memory.purposes import BUILDS_MODEL, TrainingPhase
from et_engine.analysis.source import autograd
from et_engine.analysis.source.enclosing import named
from et_engine.analysis.source.origins import owners
from et_engine.arrays import intervals
from et_engine.arrays.types import Ints, Mask
from et_engine.model.details import OUT_OF_MEMORY_EVENT
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace


def optimizer_steps(trace: RankTrace) -> Ints:
    kinds = Kind.OP, Kind.ANNOTATION
    return trace.cached(
        "optimizer steps", lambda: named(trace, kinds, lambda n: n.startswith("Optimizer.step#"))
    )


def phases_at(trace: RankTrace, times: Ints) -> Ints:
    """In training, what leads up to a backward pass or to a failure is taken as forward."""
    backward = autograd.backward_spans(trace).ids
    phases = np.full(len(times), TrainingPhase.OTHER, np.int8)
    if len(backward):
        failed = trace.table.instants.time[instants_named(trace, OUT_OF_MEMORY_EVENT)]
        phases[times <= failed.max(initial=trace.col.start[backward].max())] = TrainingPhase.FORWARD
    building = named(trace, [Kind.PYTHON], BUILDS_MODEL.search)
    for phase, ids in (
        (TrainingPhase.BUILDING, building),
        (TrainingPhase.FORWARD, owners(trace, "module").spans.ids),
        (TrainingPhase.BACKWARD, backward),
        (TrainingPhase.OPTIMIZER, optimizer_steps(trace)),
    ):
        phases[_during(trace, ids, times)] = phase
    return phases


def instants_named(trace: RankTrace, name: str) -> Ints:
    """Rows of the trace's instants, in order of time."""
    if name not in trace.names:
        return np.empty(0, np.int64)
    instants = trace.table.instants
    rows = np.flatnonzero(instants.name == trace.names.index(name))
    return rows[np.argsort(instants.time[rows], kind="stable")]


def whole_steps(trace: RankTrace) -> list[tuple[int, int, int]]:
    """The number, start and end on the host of each step that did not crash, in order."""
    steps = trace.steps.filter("is_finished").sort("start_ns")["step", "start_ns", "dur_ns"].rows()
    spans = [(step, start, start + dur) for step, start, dur in steps]

    def holds(span: tuple[int, int, int], times: Ints) -> bool:
        return bool(((times >= span[1]) & (times <= span[2])).any())

    # An exception closes the last step's mark, but leaves out work that all the others have.
    for ids in (autograd.backward_spans(trace).ids, optimizer_steps(trace)):
        starts = trace.col.start[ids]
        if spans[1:] and not holds(spans[-1], starts) and all(holds(s, starts) for s in spans[:-1]):
            spans.pop()
    failed = trace.table.instants.time[instants_named(trace, OUT_OF_MEMORY_EVENT)]
    return [span for span in spans if not holds(span, failed)]


def _during(trace: RankTrace, ids: Ints, times: Ints) -> Mask:
    if not len(ids):
        return np.zeros(len(times), bool)
    starts = trace.col.start[ids]
    starts, ends = intervals.merge(starts, starts + trace.col.dur[ids] + 1)
    return np.searchsorted(starts, times, "right") > np.searchsorted(ends, times, "right")
