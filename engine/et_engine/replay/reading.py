"""All that a replay needs from a trace's text, read in one pass over it."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import batched, distinct, ranges
from et_engine.model.et_values import LazyNode, Operands, Side
from et_engine.model.nodes import named
from et_engine.model.schema import Kind
from et_engine.model.side_tables import lazy_nodes
from et_engine.model.trace import RankTrace
from et_engine.replay.arguments import BATCH, calls_from
from et_engine.replay.protocol import MESSAGES, Call
from et_engine.replay.strides import ViewStrides, view_makers


@dataclass
class RecordedOps:
    calls: list[Call] = field(default_factory=list)
    """One for each op, in the order given."""
    scratch: dict[int, set[int]] = field(default_factory=dict)
    """By node, the storages that an op beneath it returned and was not given. Autograd keeps some
    of these, and a backward op then reads what no selected op returned."""
    with_ranges: set[int] = field(default_factory=set)
    """The nodes that have the ranges of their integer inputs."""
    views: ViewStrides = field(default_factory=ViewStrides)


def read_ops(trace: RankTrace, ops: Ints) -> RecordedOps:
    """The ops, those beneath them and the views that they read lie in the same pieces of text."""
    found, calls = RecordedOps(), dict[int, Call]()
    own, makers = np.sort(ops), view_makers(trace, ops)
    inner, owners = _inner_ops(trace, own)
    for batch in batched(distinct(own, inner, makers), BATCH) if len(ops) else ():
        nodes = dict(zip(batch.tolist(), lazy_nodes(trace, batch), strict=True))
        ids = own[_within(own, batch)].tolist()
        attrs = [node.attrs() if (node := nodes[each]) else {} for each in ids]
        made = calls_from(trace, ids, [nodes[each] for each in ids], attrs)
        calls.update(zip(ids, made, strict=True))
        found.with_ranges.update(
            each
            for each, recorded in zip(ids, attrs, strict=True)
            if recorded.get("tensor_range", "{}") != "{}"
        )
        rows = _within(inner, batch)
        for owner, each in zip(owners[rows].tolist(), inner[rows].tolist(), strict=True):
            if node := nodes[each]:
                _add_made(found.scratch.setdefault(owner, set()), node)
        for each in makers[_within(makers, batch)].tolist():
            if node := nodes[each]:
                found.views.add(trace.col.source_id.item(each), node)
    found.calls = [calls[each] for each in ops.tolist()]
    return found


def _inner_ops(trace: RankTrace, ops: Ints) -> tuple[Ints, Ints]:
    """The ops beneath these, ascending, and which each is beneath."""
    col = trace.col
    is_message = named(trace, ops, lambda name: name in MESSAGES)  # It only overlaps what it holds.
    ops = ops[(col.et_event[ops] != NONE) & ~is_message]
    below, owner = ranges(ops + 1, ops + col.size[ops])
    rows = np.flatnonzero(col.kind[below] == Kind.OP)
    rows = rows[np.argsort(below[rows], kind="stable")]
    return below[rows], ops[owner[rows]]


def _within(ids: Ints, batch: Ints) -> slice:
    return slice(*np.searchsorted(ids, (batch[0], batch[-1] + 1)))


def _add_made(made: set[int], node: LazyNode) -> None:
    if fresh := _storages(node.outputs()) - made:
        made |= fresh - _storages(node.inputs())


def _storages(side: Side) -> set[int]:
    operands, values = side
    pending = [values[at] for at in _tensor_positions(operands)]
    found = set()
    for value in pending:
        if isinstance(value, list):
            if len(value) in (5, 6) and type(value[1]) is int:
                found.add(value[1])
            else:
                pending += value
    return found


@lru_cache(maxsize=8192)
def _tensor_positions(operands: Operands) -> list[int]:
    return [at for at, kind in enumerate(operands.types) if "Tensor(" in kind]
