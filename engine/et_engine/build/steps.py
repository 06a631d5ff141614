"""Find the steps, and the step that each node belongs to. docs/steps.md gives the rules."""

import fnmatch
import re

import numpy as np

from et_engine.arrays.blocks import blocks, gather
from et_engine.arrays.types import NONE, Ints
from et_engine.build import periods, repetition
from et_engine.build.step_spans import StepSpans, ends_of, in_order, moments, named, outermost
from et_engine.build.tree import ArrangedTree, StepRule
from et_engine.model.categories import STEP_NAME
from et_engine.model.schema import HOST, Kind, among
from et_engine.model.serving import iteration_of
from et_engine.model.tracks import Step, StepsBy


def find_steps(tree: ArrangedTree) -> StepSpans | None:
    """By the first rule that finds any. The profiler's and servers' marks become `Kind.STEP`."""
    marked = _profiler_steps(tree)
    if tree.options.steps_by is not None:
        return _named_by_user(tree, tree.options.steps_by)
    return (
        marked
        or _server_iterations(tree)
        or repetition.between_optimizer_steps(tree)
        or repetition.repeated_annotations(tree)
        or repetition.repeated_modules(tree)
        or repetition.token_choices(tree)
        or repetition.runs_of_kernels(tree)
    )


def _profiler_steps(tree: ArrangedTree) -> StepSpans | None:
    marks = in_order(tree, named(tree, tree.kind == Kind.ANNOTATION, STEP_NAME.fullmatch))
    if not len(marks):
        return None
    tree.kind[marks] = Kind.STEP
    numbers = [int(tree.names[code].partition("#")[2]) for code in tree.name[marks].tolist()]
    return StepSpans.of_nodes(StepsBy.PROFILER, tree, marks)._replace(numbers=numbers)


def _server_iterations(tree: ArrangedTree) -> StepSpans | None:
    marks = _apart(tree, named(tree, tree.kind == Kind.ANNOTATION, iteration_of))
    if not len(marks):
        return None
    tree.kind[marks] = Kind.STEP
    said = (iteration_of(tree.names[code]) for code in tree.name[marks].tolist())
    own = [each.number for each in said if each and each.number is not None]
    numbers = own if len(set(own)) == len(marks) else None
    return StepSpans.of_nodes(StepsBy.SERVER, tree, marks)._replace(numbers=numbers)


def _named_by_user(tree: ArrangedTree, glob: str) -> StepSpans | None:
    fits = re.compile(fnmatch.translate(glob)).match
    marks = _apart(tree, named(tree, among(tree.kind, HOST), lambda n: n == glob or fits(n)))
    return StepSpans.of_nodes(StepsBy.GLOB, tree, marks) if len(marks) else None


def _apart(tree: ArrangedTree, marks: Ints) -> Ints:
    """These marks in order, less any that begins within another and so covers the same step."""
    marks = in_order(tree, outermost(tree, marks))
    kept, reach = [], np.iinfo(np.int64).min
    bounds = zip(moments(tree)[marks].tolist(), ends_of(tree, marks).tolist(), strict=True)
    for at, (start, end) in enumerate(bounds):
        if start >= reach:
            kept.append(at)
            reach = end
    return marks[kept]


def measure(
    tree: ArrangedTree, spans: StepSpans | None, by_stream: Ints
) -> tuple[list[Step], Ints]:
    """The steps with their periods, and the `step` column."""
    if spans is None:
        return [], np.full(len(tree.kind), NONE, np.int32)
    numbers = spans.numbers or range(len(spans.starts))
    steps = [_step(tree, spans, at, number) for at, number in enumerate(numbers)]
    index = _index_of_step(tree, spans, by_stream)
    steps = periods.with_periods(tree, steps, index, by_stream)
    if spans.ids is not None and spans.by is not StepsBy.SERVER:  # Batches differ by nature.
        steps[-1].is_finished = periods.is_last_finished(tree, steps, index)
    return steps, gather(np.array([*numbers, NONE], np.int32), index)


def _step(tree: ArrangedTree, spans: StepSpans, at: int, number: int) -> Step:
    node = None if spans.ids is None else int(spans.ids[at])
    start = dur = None
    if tree.times and node is not None:
        start, dur = int(tree.times.start[node]), int(tree.times.dur[node])
    elif tree.times:
        start, dur = int(spans.starts[at]), int(spans.ends[at] - spans.starts[at])
    return Step(number, node, start, dur, found_by=spans.by)


def _index_of_step(tree: ArrangedTree, spans: StepSpans, on_device: Ints) -> Ints:
    """For each node, the place of its step among the steps, or NONE."""
    step = _steps_at(moments(tree), np.arange(len(spans.starts)), spans.starts, spans.ends)
    if tree.step_rule is StepRule.START_OR_ANCESTOR and spans.ids is not None:
        for at, mark in enumerate(spans.ids.tolist()):
            step[mark : mark + tree.size[mark]] = at
    above = gather(tree.parent, on_device)
    is_launched = gather(tree.kind, above) > Kind.STREAM
    step[on_device[is_launched]] = gather(step, above[is_launched])
    step[tree.kind <= Kind.STREAM] = NONE
    return step


def _steps_at(moments: Ints, numbers: Ints, starts: Ints, ends: Ints) -> Ints:
    """The step in which each moment lies, or NONE. A moment is a time, or an ET's node id."""
    order = np.argsort(starts, kind="stable")
    cut = np.minimum(ends[order], np.append(starts[order][1:], np.iinfo(np.int64).max))
    edges = np.column_stack((starts[order], cut)).ravel()
    between = np.full(len(edges) + 1, NONE, np.int32)
    between[1::2] = numbers[order]
    found = np.empty(len(moments), np.int32)
    for block in blocks(0, len(moments)):
        found[block] = between[np.searchsorted(edges, moments[block], side="right")]
    return found
