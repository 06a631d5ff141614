"""What kind of work each step does: its phase, and its batch. docs/steps.md gives the rules."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import are_outermost
from et_engine.model.schema import HOST, among
from et_engine.model.serving import Iteration, iteration_of

if TYPE_CHECKING:
    from et_engine.model.trace import RankTrace

TRAIN, PREFILL, DECODE, MIXED = "train", "prefill", "decode", "mixed"
OPTIMIZER_STEP = "Optimizer.step#"

_BACKWARD = re.compile(r"autograd::engine::evaluate_function: |torch::autograd::AccumulateGrad")
_ATTENTION = "aten::scaled_dot_product_attention"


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
    ids = np.flatnonzero(wanted.take(trace.col.name))
    return ids[among(trace.col.kind[ids], HOST) & (trace.col.step[ids] != NONE)]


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
        first.phase if all(each.phase == first.phase for each in rest) else MIXED,
        first.requests if all(each.requests == first.requests for each in rest) else None,
        sum(tokens) if len(tokens) == len(iterations) else None,
    )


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
    """A step's first embedding looks up its tokens: a whole prompt, or one for each sequence."""
    batches = {
        number: (shapes[1][0], shapes[1][1])
        for number, shapes in _first_shapes(trace, "aten::embedding").items()
        if len(shapes) > 1 and len(shapes[1]) == 2
    }
    lengths = [length for _, length in batches.values()]
    follows_prompt = any(before > 1 and after == 1 for before, after in pairwise(lengths))
    if 1 not in lengths or not (follows_prompt or _has_growing_cache(trace)):
        return {}
    return {
        number: StepWork(DECODE if length == 1 else PREFILL, rows, rows * length)
        for number, (rows, length) in batches.items()
    }


def _has_growing_cache(trace: RankTrace) -> bool:
    """Whether attention has one key more than it had in the step before."""
    calls = _first_shapes(trace, _ATTENTION).values()
    keys = [shapes[1][-2] for shapes in calls if len(shapes) > 1 and len(shapes[1]) > 1]
    return any(after == before + 1 for before, after in pairwise(keys))


def _first_shapes(trace: RankTrace, op: str) -> dict[int, list[list[int]]]:
    """For each step that calls this op, the shapes of its first call's inputs."""
    ids = _in_steps(trace, op.__eq__)
    numbers, firsts = np.unique(trace.col.step[ids], return_index=True)
    if trace.has_times:  # A linked ET describes other calls, perhaps of another length.
        events = trace.col.event[ids[firsts]]
        inputs = trace.table.event_details.read(lambda file, at: file.inputs(at), events)
        found = [each.shapes for each in inputs]
    else:
        nodes = trace.et_nodes(ids[firsts])
        found = [[value.shape for value in node.inputs] if node else [] for node in nodes]
    return {n: list(map(_sizes, own)) for n, own in zip(numbers.tolist(), found, strict=True)}


def _sizes(shape: object) -> list[int]:
    """Empty unless it is one tensor's shape."""
    if isinstance(shape, list | tuple) and all(type(n) is int and 0 < n < 2**31 for n in shape):
        return list(shape)
    return []
