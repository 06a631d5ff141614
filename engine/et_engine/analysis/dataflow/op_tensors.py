"""The tensors that each op took and returned. Ops are decoded apart, so on any number of cores."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from et_engine.analysis.dataflow.effects import Effects, effects_of, is_triton
from et_engine.analysis.dataflow.views import TensorView, views_in
from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import batched, ranges
from et_engine.model.details import Excerpt, SideTables
from et_engine.model.et_values import LazyNode, schema_in
from et_engine.workers.tasks import executor_for, map_in_order

_BATCH = 1024
_NODES_A_SECOND = 200_000
_MOST_WORKERS = 2  # They decode as fast as one process follows the ops.


class OpTensors(Struct, gc=False):
    name: str
    effects: Effects | None
    """None for a Triton kernel, which has no schema to tell them."""
    inputs: list[tuple[int, TensorView]]
    """Each with the position of the argument that holds it."""
    made: list[TensorView]
    aliases: list[TensorView]
    """The outputs that lie in the storage of an input. The others are `made`."""
    inner: list[TensorView]
    """The outputs of the ops that it called, each once."""


class _OpBatch(NamedTuple):
    nodes: Excerpt
    """Each op, followed by what it called."""
    sizes: Ints


def op_tensors(
    tables: SideTables, positions: Ints, ops: Ints, stops: Ints
) -> Iterator[OpTensors | None]:
    """For each op, whose own nodes are `op : stop`. `positions` has each node's in `tables`."""
    batches = [
        _OpBatch(Excerpt(tables, positions[ranges(first, stop)[0]]), stop - first)
        for first, stop in zip(batched(ops, _BATCH), batched(stops, _BATCH), strict=True)
    ]
    seconds = [float(np.sum(batch.sizes)) / _NODES_A_SECOND for batch in batches]
    with executor_for(seconds, most=_MOST_WORKERS) as executor:
        for decoded in map_in_order(_decode, batches, executor):
            yield from decoded


def _decode(batch: _OpBatch) -> list[OpTensors | None]:
    nodes = iter(batch.nodes.read(lambda file, at: file.lazy_nodes(at)))
    return [_tensors_of(*islice(nodes, size)) for size in batch.sizes.tolist()]


def _tensors_of(op: LazyNode | None, *called: LazyNode | None) -> OpTensors | None:
    if op is None:
        return None
    side, attrs = op.inputs(), op.attrs()
    effects = None if is_triton(op.name, attrs) else effects_of(op.name, schema_in(attrs), side[1])
    found = OpTensors(op.name, effects, views_in(side), [], [], [])
    given = {view.storage for _, view in found.inputs}
    for _, view in views_in(op.outputs()):
        (found.aliases if view.storage in given else found.made).append(view)
    if called:
        views = [view for node in called if node for _, view in views_in(node.outputs())]
        found.inner = list(dict.fromkeys(views))
    return found
