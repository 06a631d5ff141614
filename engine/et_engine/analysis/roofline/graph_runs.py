"""Give the kernels that a CUDA graph replays the shapes of the ops that were captured."""

from dataclasses import dataclass, replace

import numpy as np

from et_engine.analysis.groups import Groups
from et_engine.analysis.roofline.costs import OPS
from et_engine.analysis.roofline.op_work import counted
from et_engine.analysis.roofline.variants import Variant, variants
from et_engine.analysis.source.cuda_graphs import captured_ops
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import add_up
from et_engine.model.trace import RankTrace


@dataclass(frozen=True)
class GraphRuns:
    """Captured ops as a graph replayed them. A run is one op's kernels in one replay."""

    kernels: Ints
    run_of: Ints
    """For each of `kernels`."""
    groups: Groups
    """Each run's first kernel, and its variant."""
    found: list[Variant]
    time: Ints
    counted: Mask
    """Whether the run's op has a model."""


def graph_runs(trace: RankTrace, ids: Ints) -> GraphRuns:
    """The runs of the graph kernels among `ids`; none unless the capture's trace is open too.

    A kernel goes to the op around its captured call that is `counted`, or else to the innermost.
    """
    col, innermost = trace.col, captured_ops(trace, ids)
    kernels, innermost = ids[innermost != NONE], innermost[innermost != NONE]
    around = {each for op in set(innermost.tolist()) for each in (op, *trace.ancestors(op))}
    modelled = np.array(sorted(each for each in around if trace.name(each) in OPS), np.int64)
    modelled = modelled[counted(trace, modelled, *variants(trace, modelled))]
    outer = np.append(NONE, modelled)[np.searchsorted(modelled, innermost, side="right")]
    is_inside = (outer != NONE) & (innermost < outer + col.size[outer])
    ops = np.where(is_inside, outer, innermost)
    keys = col.parent[kernels].astype(np.int64) * len(trace) + ops
    _, firsts, run_of = np.unique(keys, return_index=True, return_inverse=True)
    distinct, op_of = np.unique(ops[firsts], return_inverse=True)
    codes, found = variants(trace, distinct)
    found = [replace(each, shapes=f"{each.shapes} (in a graph)".lstrip()) for each in found]
    time = add_up(run_of, col.dur[kernels], len(firsts))
    groups = Groups(kernels[firsts], codes[op_of], [each.name for each in found])
    return GraphRuns(kernels, run_of, groups, found, time, is_inside[firsts])
