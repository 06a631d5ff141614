"""What each step costs, and whether the last one ran to its end."""

import numpy as np
from msgspec.structs import replace

from et_engine.arrays.blocks import blocks, gather, rows_where
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.build.tree import ArrangedTree
from et_engine.model.schema import DEVICE_WORK, Kind, among
from et_engine.model.tracks import Step


def with_periods(tree: ArrangedTree, steps: list[Step], index: Ints, by_stream: Ints) -> list[Step]:
    """Give each step its period.

    `index` is each node's place in `steps`, or NONE. Work that was queued before the first step is
    given NONE there, whenever it ran.
    """
    if not steps or not tree.times:
        return steps
    times = tree.times
    work = by_stream[among(gather(tree.kind, by_stream), DEVICE_WORK)]
    starts = np.array([each.start_ns for each in steps])
    is_earlier = _queued_before(tree, work, int(starts[0]))
    earlier = work[is_earlier]
    index[earlier] = NONE
    own = work[gather(index, work) != NONE]
    ends = starts + [each.dur_ns for each in steps]
    # Threads or processes may each mark the same step, which has one period.
    numbers = np.array([each.step for each in steps])
    is_new = np.append(True, (numbers[1:] != numbers[:-1]) | (starts[1:] >= ends[:-1]))
    for block in blocks(0, len(own)):
        ids = own[block].astype(np.intp)
        np.maximum.at(ends, index[ids], times.start[ids] + times.dur[ids])
    firsts = np.flatnonzero(is_new)
    before = (times.start[earlier] + times.dur[earlier]).max(initial=starts[0])
    reach = np.maximum.accumulate(np.append(before, np.maximum.reduceat(ends, firsts)))
    begins = np.maximum(starts[firsts], reach[:-1])
    which = np.cumsum(is_new) - 1
    periods = zip(steps, begins[which].tolist(), (reach[1:] - begins)[which].tolist(), strict=True)
    return [replace(each, period_start_ns=at, period_ns=length) for each, at, length in periods]


def _queued_before(tree: ArrangedTree, work: Ints, moment: int) -> Mask:
    """Which of this device work was queued before `moment`.

    What was launched before the recording began has no call. Streams run in order, so it is
    known by running ahead of all that has one.
    """
    assert tree.times
    start, call = tree.times.start, gather(tree.parent, work)
    has_call = gather(tree.kind, call) > Kind.STREAM
    is_earlier: Mask = gather(start, np.where(has_call, call, work)) < moment
    if has_call.any() and not has_call.all():
        tracks, began = gather(tree.track, work), gather(start, work)
        never = np.iinfo(np.int64).max
        first = np.full(len(tree.tracks), never)
        np.minimum.at(first, tracks[has_call], began[has_call])
        first[first == never] = first.min()
        is_earlier |= ~has_call & (began < first[tracks])
    return is_earlier


def is_last_finished(tree: ArrangedTree, steps: list[Step], index: Ints) -> bool:
    """Whether the last step holds a whole pass of the loop.

    The profiler opens one after each `prof.step()` and closes it when it stops, whatever ran in
    between. So it is judged by the others: it is empty, or breaks off, or does far less.
    """
    if len(steps) == 1:
        return bool(np.count_nonzero(tree.kind[index == 0] != Kind.SYNC) > 1)
    if steps[-1].step == steps[-2].step:
        return True
    ops = rows_where(tree.kind == Kind.OP)
    if not len(ops):
        ops = rows_where(among(tree.kind, DEVICE_WORK))
    where = gather(index, ops)
    counts = np.zeros(len(steps), np.int64)
    for block in blocks(0, len(where)):
        counts += np.bincount(where[block] + 1, minlength=len(steps) + 1)[1:]
    last, fewest = counts[-1], counts[:-1].min()
    if last >= fewest:
        return True
    if not last:
        return False
    if tree.times and _working_time(tree, steps[-1]) >= min(s.dur_ns or 0 for s in steps[:-1]):
        return True
    own, previous = (tree.name[ops[where == len(steps) - back]] for back in (1, 2))
    breaks_off = np.array_equal(own, previous[: len(own)])
    # One other step is a poor measure: it may be the warm-up.
    has_measure, is_far_less = len(steps) > 2, 2 * last < fewest
    return not (breaks_off or is_far_less if has_measure else breaks_off and is_far_less)


def _working_time(tree: ArrangedTree, step: Step) -> int:
    """Its time on the host, less the wait for the device with which the profiler stops."""
    assert tree.times and step.id is not None
    below = slice(step.id, step.id + tree.size[step.id])
    waited = tree.times.dur[below][tree.kind[below] == Kind.SYNC].sum()
    return (step.dur_ns or 0) - int(waited)
