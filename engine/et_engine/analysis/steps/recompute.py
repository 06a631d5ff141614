"""When a backward pass runs forward code again, as activation checkpointing has it do."""

import numpy as np

from et_engine.analysis.compiler_spans import holder, matching
from et_engine.analysis.source.autograd import backward_spans
from et_engine.analysis.steps import names
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import ranges
from et_engine.model import side_tables
from et_engine.model.nodes import named, outermost
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace

_FEWEST_NODES = 4  # In a pass, to tell by their share that it builds a graph of its own.


def recomputing(trace: RankTrace, passes: Coverage) -> Coverage:
    """`passes` are the backward passes."""
    nodes = backward_spans(trace).ids
    if not len(nodes):
        return Coverage(nodes, nodes)
    return _reentrant(trace, nodes) | _on_unpacking(trace, nodes, passes)


def _reentrant(trace: RankTrace, nodes: Ints) -> Coverage:
    """The checkpoint's node runs the forward code, and then a backward pass of its own."""
    col, own = trace.col, matching(trace, names.REENTRANT)
    inner = nodes[np.searchsorted(nodes, own, "right").clip(max=len(nodes) - 1)]
    has_pass = (inner > own) & (inner < own + col.size[own])
    return Coverage(col.start[own[has_pass]], col.start[inner[has_pass]])


def _on_unpacking(trace: RankTrace, nodes: Ints, passes: Coverage) -> Coverage:
    """Otherwise the first node to need a dropped tensor runs it, before its own work.

    Those ops run with gradients on, so they alone have sequence numbers. Only one of the nodes of
    each name and size is decoded to see whether it has any.
    """
    col = trace.col
    leaves = nodes[np.append(nodes[1:], len(trace)) >= nodes + col.size[nodes]]
    keys = col.name[leaves].astype(np.int64) << 32 | col.size[leaves]
    _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
    examples = np.sort(leaves[firsts])
    hosting = examples[holder(trace, _with_gradients(trace, examples), examples)]
    hosts = leaves[np.isin(leaves[firsts], hosting)[group]]

    # With `create_graph=True` nearly every node runs with gradients on, and recomputes nothing.
    in_pass, hosts_pass = (
        np.searchsorted(passes.starts, col.start[ids], "right") for ids in (leaves, hosts)
    )
    total, hosted = (
        np.bincount(at, minlength=len(passes.starts) + 1) for at in (in_pass, hosts_pass)
    )
    hosts = hosts[((total < _FEWEST_NODES) | (2 * hosted <= total))[hosts_pass]]
    ops = _with_gradients(trace, hosts)
    return Coverage(col.start[hosts[holder(trace, ops, hosts)]], col.start[ops] + col.dur[ops])


def _with_gradients(trace: RankTrace, nodes: Ints) -> Ints:
    """The outermost `aten::` ops within these nodes that autograd numbered as forward ops."""
    ids, _ = ranges(nodes + 1, nodes + trace.col.size[nodes])
    ids = ids[trace.col.kind[ids] == Kind.OP]
    ops = outermost(trace, ids[named(trace, ids, lambda name: name.startswith("aten::"))])
    numbers = side_tables.autograd_numbers(trace, ops)
    return ops[np.array([n.sequence != NONE and not n.is_backward for n in numbers], np.bool_)]
