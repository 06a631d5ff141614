"""What kind of work each step does: its phase, and its batch. docs/steps.md gives the rules."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from et_engine.arrays.blocks import gather
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import are_outermost
from et_engine.model.generation import ATTENTION, EMBEDDING, generated
from et_engine.model.schema import HOST, among
from et_engine.model.serving import DRAFT, MIXED, PREFILL, SPECULATIVE, Iteration, iteration_of

if TYPE_CHECKING:
    from et_engine.model.trace import RankTrace

TRAIN = "train"
OPTIMIZER_STEP = "Optimizer.step#"

_BACKWARD = re.compile(r"autograd::engine::evaluate_function: |torch::autograd::AccumulateGrad")


class StepWork(NamedTuple):
    """Two steps' lengths can be compared if these are equal. What is unknown is None."""

    phase: str | None = None
    requests: int | None = None
    tokens: int | None = None
    accumulates: bool = False
    """A micro-batch: it only adds to the gradients, which a later step's optimizer applies."""

    @property
    def is_serving(self) -> bool:
        return self.phase not in (None, TRAIN)


def work_of_steps(trace: RankTrace) -> dict[int, StepWork]:
    """By the number of each of the rank's steps."""

    def find() -> dict[int, StepWork]:
        if not trace.table.steps:
            return {}
        known = _from_marks(trace) or _of_training(trace) or _from_shapes(trace)
        return {step.step: known.get(step.step, StepWork()) for step in trace.table.steps}

    return trace.cached(work_of_steps, find)


def time_by_phase(trace: RankTrace) -> dict[str, int]:
    """The periods of each phase's steps, added up, in the order that the phases first come."""
    work, times = work_of_steps(trace), defaultdict[str, int](int)
    for step in trace.table.steps:
        if phase := work[step.step].phase:
            times[phase] += step.period_ns or 0
    return dict(times)


def is_serving(trace: RankTrace) -> bool:
    return any(each.is_serving for each in work_of_steps(trace).values())


def _in_steps(trace: RankTrace, fits: Callable[[str], object]) -> Ints:
    """The host events within steps whose name fits, ascending."""
    wanted = np.fromiter((bool(fits(name)) for name in trace.names), np.bool_, len(trace.names))
    if not wanted.any():
        return np.zeros(0, np.int64)
    ids = np.flatnonzero(gather(wanted, trace.col.name))
    found: Ints = ids[among(trace.col.kind[ids], HOST) & (trace.col.step[ids] != NONE)]
    return found


def _from_marks(trace: RankTrace) -> dict[int, StepWork]:
    """A step of the profiler's, or of the user's, can hold several of a server's iterations."""
    ids = _in_steps(trace, iteration_of)
    own = {step.step: step.id for step in trace.table.steps}
    marks = defaultdict[int, list[int]](list)
    for node in ids[are_outermost(ids, ids + trace.col.size[ids])].tolist():
        marks[trace.col.step.item(node)].append(node)
    found = {}
    for number, nodes in marks.items():
        chosen = [node for node in nodes if node == own.get(number)] or nodes
        found[number] = _together([said for n in chosen if (said := iteration_of(trace.name(n)))])
    return found


def _together(iterations: list[Iteration]) -> StepWork:
    first, *rest = iterations
    if not rest:
        return StepWork(first.phase, first.requests, first.tokens)
    tokens = [each.tokens for each in iterations if each.tokens is not None]
    return StepWork(
        _phase_of_all({each.phase for each in iterations}),
        first.requests if all(each.requests == first.requests for each in rest) else None,
        sum(tokens) if len(tokens) == len(iterations) else None,
    )


def _phase_of_all(phases: set[str | None]) -> str | None:
    if len(phases) == 1:
        return phases.pop()
    has_draft = any(phase and phase.startswith(DRAFT) for phase in phases)
    return SPECULATIVE if has_draft and PREFILL not in phases else MIXED


def _of_training(trace: RankTrace) -> dict[int, StepWork]:
    backward, updating = (
        set(np.unique(trace.col.step[_in_steps(trace, fits)]).tolist())
        for fits in (_BACKWARD.match, lambda name: name.startswith(OPTIMIZER_STEP))
    )
    return {
        number: StepWork(TRAIN, accumulates=bool(updating) and number not in updating)
        for number in backward | updating
    }


def _from_shapes(trace: RankTrace) -> dict[int, StepWork]:
    if not len(embeddings := _in_steps(trace, EMBEDDING.__eq__)):
        return {}
    passes = generated(trace, embeddings, _in_steps(trace, ATTENTION.__eq__))
    return {number: _together(own) for number, own in passes.items()}
