"""Find the sends and receives that one kernel runs, as after `batch_isend_irecv`.

Such a kernel states no group and no peer. Each message has a `record_param_comms` of its own that
launches nothing, and the thread's next communication kernel is the one that runs them all.
"""

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.model.collective_names import PARAMS
from et_engine.model.nodes import outermost
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace


def batches(trace: RankTrace) -> tuple[Ints, Ints]:
    """Pairs of a kernel and a `record_param_comms` that led up to it, of whatever call."""
    col = trace.col
    kernels = np.flatnonzero(col.kind == Kind.COMM)
    if PARAMS not in trace.names:
        return kernels[:0], kernels[:0]
    notes = np.flatnonzero((col.name == trace.names.index(PARAMS)) & (col.kind == Kind.OP))
    following = np.searchsorted(kernels, notes)
    notes, kernels = notes[following < len(kernels)], kernels[following[following < len(kernels)]]
    is_own = (kernels >= notes + col.size[notes]) & (col.step[kernels] == col.step[notes])
    is_own &= col.track[col.parent[kernels]] == col.track[notes]
    is_own &= np.isin(notes, outermost(trace, notes[is_own]))
    return kernels[is_own], notes[is_own]
