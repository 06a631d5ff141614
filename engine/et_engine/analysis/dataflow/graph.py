"""The dataflow of one rank as frames, worked out once and cached with the index."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from et_engine.analysis.dataflow.effects import is_operator
from et_engine.analysis.dataflow.memory import StorageTracker
from et_engine.analysis.dataflow.op_tensors import op_tensors
from et_engine.analysis.dataflow.reshaped import own_shapes
from et_engine.arrays.forest import subtree_sums
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import are_outermost, batched
from et_engine.base.errors import NotRecorded
from et_engine.model.arguments import Argument, event_arguments
from et_engine.model.collective_names import ON_HOST
from et_engine.model.schema import Fit, Kind
from et_engine.model.side_tables import op_inputs
from et_engine.model.trace import RankTrace

_BATCH = 1024
_ONE_AT_A_TIME = threading.Lock()  # Panes that ask at once would each do all the work.
_USES = pl.Schema(
    {"turn": pl.Int64, "tensor": pl.Int64, "access": pl.String, "position": pl.Int64}
    | {"label": pl.String, "producer": pl.Int64}
)
_COUNTS = ("made", "first", "last", "reads", "writes")
_BUFFERS = pl.Schema(
    {"tensor": pl.Int64(), "dtype": pl.String(), "shape": pl.List(pl.Int64), "device": pl.String()}
    | dict.fromkeys(("bytes", *_COUNTS), pl.Int64())
)


@dataclass(frozen=True)
class Dataflow:
    """Only outermost operators take part: what they call is their own business."""

    ops: Ints
    """Their ids, in the order that they began. An op's index here is its turn."""
    uses: pl.DataFrame
    """`node`, `turn`, `tensor`, `access`, `position`, `label`, and the `producer`'s id or null."""
    buffers: pl.DataFrame
    """`tensor`, `dtype`, `shape`, `device`, `bytes`, `reads`, `writes`; and as turns, the `first`
    and `last` use and the op that `made` it. `shape` and `bytes` are null where unknown."""

    @functools.cached_property
    def edges(self) -> pl.DataFrame:
        """The uses that have a producer."""
        return self.uses.drop_nulls("producer")


def has_tensors(trace: RankTrace) -> bool:
    return len(trace.table.et_details) > 0


def dataflow(trace: RankTrace) -> Dataflow:
    if not has_tensors(trace):
        raise NotRecorded(
            "A Kineto trace does not say which tensor is which.",
            "Record an Execution Trace too (execution_trace_observer), and open both.",
        )

    def load() -> Dataflow:
        ops = _operators(trace)
        follow = functools.cache(lambda: _follow(trace, ops))
        uses = trace.cached_on_disk("dataflow uses", lambda: follow()[0])
        buffers = trace.cached_on_disk("dataflow buffers", lambda: follow()[1])
        ids = pl.Series(ops, dtype=pl.Int64)
        uses = uses.with_columns(
            node=ids.gather(uses["turn"]), producer=ids.gather(uses["producer"])
        )
        return Dataflow(ops, uses, buffers)

    with _ONE_AT_A_TIME:
        return trace.cached("dataflow", load)


def _operators(trace: RankTrace) -> Ints:
    col = trace.col
    ids = np.flatnonzero((col.kind == Kind.OP) & (_positions(trace) != NONE))
    _, firsts, which = np.unique(col.name[ids], return_index=True, return_inverse=True)
    examples = trace.table.et_details.read(
        lambda file, at: file.et_nodes(at), _positions(trace)[ids[firsts]]
    )
    ids = ids[np.array([bool(node and is_operator(node)) for node in examples], np.bool_)[which]]
    ends = ids + col.size[ids]
    if trace.kind != "linked":
        # Gloo's threads share the main thread's stack in an ET, so an op that holds one of their
        # spans also holds ops that it did not call.
        is_gloo = np.array([name.startswith(ON_HOST) for name in trace.names])[col.name]
        ends = np.where(subtree_sums(is_gloo, col.size)[ids] > 0, ids, ends)
    ids = ids[are_outermost(ids, ends)]
    # Steps that repeat one of the ET's bear none of its ids.
    began = col.start if trace.has_times and NONE in col.source_id[ids] else col.source_id
    return ids[np.lexsort((began[ids], _file_of(trace, ids)))]


def _positions(trace: RankTrace) -> Ints:
    """Of the ET nodes that say which tensor is which, even where their shapes are not the op's."""
    return trace.col.et_match if trace.table.unlinked else trace.col.et_event


def _file_of(trace: RankTrace, ids: Ints) -> Ints:
    return np.searchsorted([file.ids.stop for file in trace.table.files], ids, side="right")


def _follow(trace: RankTrace, ops: Ints) -> tuple[pl.DataFrame, pl.DataFrame]:
    memory = StorageTracker()
    in_order = np.append(np.sort(ops), len(trace))
    stops = np.minimum(ops + trace.col.size[ops], in_order[np.searchsorted(in_order, ops) + 1])
    restarts = set((np.flatnonzero(np.diff(_file_of(trace, ops))) + 1).tolist())
    for turn, op in enumerate(op_tensors(trace.table.et_details, _positions(trace), ops, stops)):
        if turn in restarts:
            memory.forget()
        if op:
            memory.run(turn, op)
    reshaped: dict[int, list[Argument]] = {}
    for turns in batched(np.flatnonzero(trace.col.et_fit[ops] == Fit.OTHER), _BATCH):
        own = map(event_arguments, op_inputs(trace, ops[turns]))
        reshaped.update(zip(turns.tolist(), own, strict=True))
    uses, sizes = own_shapes(memory.uses, memory.buffers, reshaped)
    # Polars reads lists from JSON many times faster than from Python.
    shapes = pl.Series(list(map(msgspec.json.encode, _column(sizes, "shape"))), dtype=pl.Binary)
    buffers = {
        "tensor": _column(memory.buffers, "number"),
        "dtype": _column(memory.buffers, "largest.dtype"),
        "shape": shapes.cast(pl.String).str.json_decode(pl.List(pl.Int64)),
        "device": _column(memory.buffers, "device"),
        "bytes": _column(sizes, "nbytes"),
        **{key: _column(memory.buffers, key) for key in _COUNTS},
    }
    columns = {key: _column(uses, "buffer" if key == "tensor" else key) for key in _USES}
    return (
        pl.DataFrame(columns, _USES, strict=False).sort("turn", maintain_order=True),
        pl.DataFrame(buffers, _BUFFERS, strict=False),
    )


def _column(rows: Sequence[object], field: str) -> list[Any]:
    return list(map(attrgetter(field), rows))
