"""When the host is in each part of training.

Python between ops, or a sleep, leaves no event. So a part is not the sum of its ops: it is the
whole stretch between the events that bound it.
"""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.compiler_spans import compiler_spans, matching
from et_engine.analysis.source.autograd import backward_spans
from et_engine.analysis.steps import names
from et_engine.analysis.steps.recompute import recomputing
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import Ints, Mask
from et_engine.arrays.vectors import LONG_AGO
from et_engine.model.nodes import outermost
from et_engine.model.phases import OPTIMIZER_STEP
from et_engine.model.trace import RankTrace


class TrainingTimes(NamedTuple):
    parts: dict[str, Coverage]
    """They can overlap, and then the earlier one counts."""
    passes: Ints
    """When each backward pass begins."""


def training_times(trace: RankTrace) -> TrainingTimes:
    return trace.cached(training_times, lambda: _find(trace))


def covering(trace: RankTrace, ids: Ints) -> Coverage:
    return Coverage(trace.col.start[ids], trace.col.start[ids] + trace.col.dur[ids])


def is_during(times: Ints, stretches: Coverage) -> Mask:
    return stretches.during(times, times + 1) > 0


def _find(trace: RankTrace) -> TrainingTimes:
    col = trace.col
    compiling = covering(trace, compiler_spans(trace))  # It traces passes on fake tensors.
    spans = backward_spans(trace).ids
    nodes = covering(trace, spans[~is_during(col.start[spans], compiling)])
    loading = covering(trace, matching(trace, names.DATA))
    optimizer = _optimizer(trace, nodes)
    ops = _program_ops(trace, nodes | loading | optimizer | compiling)
    step_starts = np.array([step.start_ns for step in trace.table.steps], np.int64)
    updated = covering(trace, matching(trace, f"^{OPTIMIZER_STEP}")).ends
    passes = _passes(trace, nodes, np.concatenate((col.start[ops], step_starts, updated)))
    ops = ops[~is_during(col.start[ops], passes)]
    bounds = np.sort(np.concatenate(([LONG_AGO], step_starts, updated, passes.ends)))
    since = bounds[np.searchsorted(bounds, passes.starts, "right") - 1]
    making, forward = _before_passes(trace, ops, loading, since, passes.starts)
    parts = {
        "data": loading | making,
        "recompute": recomputing(trace, passes) - compiling,
        "optimizer": optimizer,
        "backward": passes,
        "forward": forward,
    }
    return TrainingTimes(parts, passes.starts)


def _optimizer(trace: RankTrace, nodes: Coverage) -> Coverage:
    """One that is given a closure, as under Lightning, begins its own work when that returns."""
    whole = covering(trace, matching(trace, names.OPTIMIZER))
    last = np.append(LONG_AGO, nodes.ends)[np.searchsorted(nodes.ends, whole.ends, "right")]
    return Coverage(np.maximum(whole.starts, last), whole.ends)


def _program_ops(trace: RankTrace, claimed: Coverage) -> Ints:
    """By start, the outermost ops outside `claimed` on each file's thread that has the most."""
    col = trace.col
    ops = outermost(trace, matching(trace, "^aten::"))
    ops = ops[~is_during(col.start[ops], claimed)]
    counts = np.bincount(col.track[ops], minlength=1)
    of_files = (col.track[ops[(ops >= f.ids.start) & (ops < f.ids.stop)]] for f in trace.files)
    ops = ops[np.isin(col.track[ops], [own[counts[own].argmax()] for own in of_files if len(own)])]
    return ops[np.argsort(col.start[ops], kind="stable")]


def _passes(trace: RankTrace, nodes: Coverage, breaks: Ints) -> Coverage:
    """A pass is a run of the graph's nodes with none of the moments `breaks` between them."""
    if not len(nodes.starts):
        return nodes
    before = np.searchsorted(np.sort(breaks), nodes.starts, "right")
    firsts = np.flatnonzero(np.diff(before, prepend=-1))
    starts, ends = nodes.starts[firsts], np.maximum.reduceat(nodes.ends, firsts)
    copies = covering(trace, matching(trace, names.AFTER_BACKWARD))
    owner = np.searchsorted(starts, copies.starts, "right") - 1
    np.maximum.at(ends, owner[owner >= 0], copies.ends[owner >= 0])
    stated = covering(trace, matching(trace, names.BACKWARD))
    holds_one = nodes.during(stated.starts, stated.ends) > 0
    return Coverage(starts, ends) | Coverage(stated.starts[holds_one], stated.ends[holds_one])


def _before_passes(
    trace: RankTrace, ops: Ints, loading: Coverage, since: Ints, until: Ints
) -> tuple[Coverage, Coverage]:
    """Divide what leads up to each backward pass: making a batch with no loader, and forward."""
    col = trace.col
    start, end = col.start[ops], col.start[ops] + col.dur[ops]
    is_upload = np.isin(ops, matching(trace, names.MOVES_BATCH)) & (col.device_total[ops] > 0)
    makes = is_upload | np.isin(ops, matching(trace, names.MAKES_BATCH))
    computes = ~(makes | np.isin(ops, matching(trace, names.COMPUTES_NOTHING)))
    stated = covering(trace, matching(trace, names.FORWARD)).starts
    making, forward = [], []
    for low, high in zip(since.tolist(), until.tolist(), strict=True):
        first, stop = np.searchsorted(start, (low, high)).tolist()
        if first == stop:
            continue
        # A fetch after most of the ops is for the next batch.
        fetched = loading.ends[: np.searchsorted(loading.ends, start[(first + stop) // 2], "right")]
        has_fetch = len(fetched) and fetched[-1] > low
        begin = int(fetched[-1]) if has_fetch else low
        first = int(np.searchsorted(start, begin))
        called = int(stated[at]) if (at := np.searchsorted(stated, begin)) < len(stated) else high
        working = min(called, int(start[first + computes[first:stop].argmax()]))
        leading = np.arange(first, np.searchsorted(start, working))
        if has_fetch:
            making += [(start[each], end[each]) for each in leading[is_upload[leading]]]
        elif len(made := leading[makes[leading]]):
            begin = int(end[made[-1]])
            making.append((start[first] if low == LONG_AGO else low, begin))
        else:  # What came before might be a loader that leaves no event, or anything else.
            begin = min(called, int(start[first]))
        forward.append((begin, high))
    return _stretches(making), _stretches(forward)


def _stretches(pairs: list[tuple[int, int]]) -> Coverage:
    return Coverage(*np.array(pairs, np.int64).reshape(-1, 2).T)
