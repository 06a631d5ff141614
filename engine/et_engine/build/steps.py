"""Find the steps among the annotations, and the step that each node belongs to."""

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.build import periods
from et_engine.build.tree import ArrangedTree, StepRule
from et_engine.model.categories import STEP_NAME
from et_engine.model.schema import Kind
from et_engine.model.tracks import Step


def mark_steps(tree: ArrangedTree) -> list[Step]:
    """The steps in the order that they began. Their nodes become `Kind.STEP`."""
    annotations = np.flatnonzero(tree.kind == Kind.ANNOTATION)
    codes = np.flatnonzero(np.bincount(tree.name[annotations])).tolist()
    found = {code: STEP_NAME.fullmatch(tree.names[code]) for code in codes}
    numbers = {code: int(match[1]) for code, match in found.items() if match}
    marks = annotations[np.isin(tree.name[annotations], list(numbers))]
    marks = marks[np.argsort(_moments(tree)[marks], kind="stable")]
    tree.kind[marks] = Kind.STEP
    steps = []
    for mark in marks.tolist():
        start = dur = None
        if tree.times:
            start, dur = int(tree.times.start[mark]), int(tree.times.dur[mark])
        steps.append(Step(numbers[int(tree.name[mark])], mark, start, dur))
    return steps


def measure(tree: ArrangedTree, steps: list[Step], by_stream: Ints) -> tuple[list[Step], Ints]:
    """The steps with their periods, and the `step` column."""
    if not steps:
        return steps, np.full(len(tree.kind), NONE, np.int32)
    index = _index_of_step(tree, steps, by_stream)
    steps = periods.with_periods(tree, steps, index, by_stream)
    steps[-1].is_finished = periods.is_last_finished(tree, steps, index)
    return steps, np.array([*(each.step for each in steps), NONE], np.int32)[index]


def _index_of_step(tree: ArrangedTree, steps: list[Step], on_device: Ints) -> Ints:
    """For each node, the place of its step in `steps`, or NONE."""
    numbers, marks = np.arange(len(steps)), np.array([each.id for each in steps])
    moments = _moments(tree)
    if tree.step_rule is StepRule.SOURCE_ID:
        ends = np.array([moments[mark : mark + tree.size[mark]].max() + 1 for mark in marks])
    else:
        ends = moments[marks] + [each.dur_ns or 0 for each in steps]
    step = _steps_at(moments, numbers, moments[marks], ends)
    if tree.step_rule is StepRule.START_OR_ANCESTOR:
        for at, mark in enumerate(marks.tolist()):
            step[mark : mark + tree.size[mark]] = at
    launched = on_device[tree.kind[tree.parent[on_device]] > Kind.STREAM]
    step[launched] = step[tree.parent[launched]]
    step[tree.kind <= Kind.STREAM] = NONE
    return step


def _moments(tree: ArrangedTree) -> Ints:
    """When each node began, as far as is known."""
    if tree.step_rule is StepRule.SOURCE_ID:
        assert tree.source_id is not None
        return tree.source_id
    return tree.times.start if tree.times else np.zeros(len(tree.kind), np.int64)


def _steps_at(moments: Ints, numbers: Ints, starts: Ints, ends: Ints) -> Ints:
    """The step in which each moment lies, or NONE. A moment is a time, or an ET's node id."""
    order = np.argsort(starts, kind="stable")
    cut = np.minimum(ends[order], np.append(starts[order][1:], np.iinfo(np.int64).max))
    edges = np.column_stack((starts[order], cut)).ravel()
    between = np.full(len(edges) + 1, NONE, np.int32)
    between[1::2] = numbers[order]
    return between[np.searchsorted(edges, moments, side="right")]
