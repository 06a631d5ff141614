"""Find the profiler's steps, and the step that each node belongs to."""

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.model.categories import STEP_NAME


def step_number(name: str) -> int:
    """The N of `ProfilerStep#N`."""
    found = STEP_NAME.fullmatch(name)
    assert found is not None
    return int(found[1])


def steps_at(moments: Ints, numbers: Ints, starts: Ints, ends: Ints) -> Ints:
    """The step in which each moment lies, or NONE. A moment is a time, or an ET's node id."""
    order = np.argsort(starts, kind="stable")
    cut = np.minimum(ends[order], np.append(starts[order][1:], np.iinfo(np.int64).max))
    edges = np.column_stack((starts[order], cut)).ravel()
    between = np.full(len(edges) + 1, NONE, np.int32)
    between[1::2] = numbers[order]
    return between[np.searchsorted(edges, moments, side="right")]
