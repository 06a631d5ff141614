"""Pick among a rank's nodes, by their place in the tree or by their names."""

from collections.abc import Callable

import numpy as np

from et_engine.arrays.blocks import gather
from et_engine.arrays.types import Ints, Mask
from et_engine.arrays.vectors import are_outermost
from et_engine.model.trace import RankTrace


def outermost(trace: RankTrace, ids: Ints) -> Ints:
    """Those of these ascending ids that lie beneath no other."""
    return ids[are_outermost(ids, ids + trace.col.size[ids])]


def named(trace: RankTrace, ids: Ints, test: Callable[[str], object]) -> Mask:
    """Which of these nodes have a name that passes `test`, which sees each name once."""
    codes = trace.col.name[ids]
    passes = np.zeros(len(trace.names), np.bool_)
    passes[codes] = True
    for code in np.flatnonzero(passes).tolist():
        passes[code] = bool(test(trace.names[code]))
    return gather(passes, codes)
