"""What linking needs to know of each op and annotation, read in one pass over a file's text."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base.lazy import pl
from et_engine.model.arguments import Argument, et_argument, kineto_inputs
from et_engine.model.et_values import values_of
from et_engine.model.schema import ANNOTATIONS, Kind, among
from et_engine.model.table import RankTables

LINKABLE = ANNOTATIONS | {Kind.OP}
_ABSENT = msgspec.Raw()
_BETWEEN = b"\0"  # No JSON text holds it.
_BATCH = 1 << 13  # Each decoded entry keeps its whole piece of text alive.
_OLD_SCALARS = ("Int", "Double", "Bool")


@dataclass
class Calls:
    rows: pl.DataFrame
    code: Ints
    """By id in the table, an index into `texts`. Calls with the same inputs share one."""
    texts: list[bytes]
    """The first is empty: it stands for inputs that were not recorded."""


class _Args(msgspec.Struct, gc=False):
    record_function: int = msgspec.field(default=NONE, name="Record function id")
    external: int = msgspec.field(default=NONE, name="External id")
    old_external: int = msgspec.field(default=NONE, name="external id")
    sequence: int = msgspec.field(default=NONE, name="Sequence number")
    dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    old_dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input dims")
    types: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    strides: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Strides")
    values: msgspec.Raw = msgspec.field(default=_ABSENT, name="Concrete Inputs")


class _Event(msgspec.Struct, gc=False):
    args: _Args = msgspec.field(default_factory=_Args)


class _Attr(msgspec.Struct, gc=False):
    name: str
    value: object = None


class _Inputs(msgspec.Struct, gc=False):
    values: list[msgspec.Raw] | None = None
    types: msgspec.Raw = _ABSENT
    shapes: msgspec.Raw = _ABSENT
    strides: msgspec.Raw = _ABSENT


class _Node(msgspec.Struct, gc=False):
    rf_id: int = 0
    seq_id: int = NONE
    attrs: list[_Attr] = []
    inputs: _Inputs | list[msgspec.Raw] | None = None
    input_types: msgspec.Raw = _ABSENT
    input_shapes: msgspec.Raw = _ABSENT

    def number(self, name: str, default: int) -> int:
        for attr in self.attrs:
            if attr.name == name:
                return attr.value if isinstance(attr.value, int) else NONE
        return default


def kineto_calls(table: RankTables) -> Calls:
    ids = np.flatnonzero(among(table.col.kind, LINKABLE))
    ids = ids[np.argsort(table.col.event[ids])]  # In the file's order, each piece is unpacked once.
    columns: dict[str, list[int]] = {"rf_id": [], "external": [], "sequence": []}
    codes, code = _codes(), np.zeros(len(table.col.kind), np.int64)
    for batch in np.split(ids, range(_BATCH, len(ids), _BATCH)):
        events = table.kineto_text.decode(table.col.event[batch], _Event)
        args = [(event or _Event()).args for event in events]
        columns["rf_id"] += [a.record_function for a in args]
        columns["external"] += [max(a.external, a.old_external) for a in args]
        columns["sequence"] += [a.sequence for a in args]
        code[batch] = [
            codes[_BETWEEN.join((a.types, dims, a.strides, a.values))]
            if len(dims := a.dims or a.old_dims) > len(b"[]")
            else 0
            for a in args
        ]
    rows = _rows(table, ids, "event", columns)
    return Calls(rows.with_columns(name=table.col.name[ids].astype(np.int64)), code, list(codes))


def et_calls(table: RankTables) -> Calls:
    """The rows are in the order that the calls began."""
    ids = np.flatnonzero(among(table.col.kind, LINKABLE))
    ids = ids[np.argsort(table.col.et_event[ids])]
    columns: dict[str, list[int]] = {"rf_id": [], "seq_id": []}
    codes, code = _codes(), np.zeros(len(table.col.kind), np.int64)
    plain: dict[bytes, list[int]] = {}
    for batch in np.split(ids, range(_BATCH, len(ids), _BATCH)):
        nodes = [node or _Node() for node in table.et_text.decode(table.col.et_event[batch], _Node)]
        columns["rf_id"] += [node.number("rf_id", node.rf_id) for node in nodes]
        columns["seq_id"] += [node.number("seq_id", node.seq_id) for node in nodes]
        code[batch] = [codes[_et_text(node, plain)] for node in nodes]
    rows = _rows(table, ids, "node", columns)
    return Calls(rows[np.lexsort((ids, table.col.source_id[ids]))], code, list(codes))


def event_inputs(text: bytes) -> list[Argument]:
    """The inputs behind one of the `texts` of a Kineto trace."""
    types, dims, strides, values = map(_list, text.split(_BETWEEN))
    types = ["Scalar" if kind in _OLD_SCALARS else kind for kind in types]
    lists = {"Input type": types, "Input Dims": dims, "Input Strides": strides}
    return kineto_inputs(lists | {"Concrete Inputs": values})


def node_inputs(text: bytes) -> list[Argument]:
    """The inputs behind one of the `texts` of an ET."""
    parts = text.split(_BETWEEN)
    types, shapes, strides = map(_list, parts[:3])
    values: list[Any] = [None] * len(types)
    for at, value in zip(_plain_places(parts[0]), parts[3:], strict=False):
        values[at] = _decoded(value)
    group = {"types": types, "shapes": shapes, "values": values}
    if len(strides) == len(types):  # A Triton node's are one short.
        group["strides"] = strides
    return [et_argument(value) for value in values_of({"inputs": group}, "input")]


def _codes() -> dict[bytes, int]:
    return defaultdict(itertools.count(1).__next__, {b"": 0})


def _rows(table: RankTables, ids: Ints, key: str, columns: dict[str, list[int]]) -> pl.DataFrame:
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.Int64), strict=False).with_columns(
        pl.Series(key, ids),
        track=table.col.track[ids],
        step=table.col.step[ids],
        is_step=table.col.kind[ids] == Kind.STEP,
    )


def _et_text(node: _Node, plain: dict[bytes, list[int]]) -> bytes:
    """Without the values of tensors, which are ids that differ from call to call."""
    inputs = node.inputs
    if not isinstance(inputs, _Inputs):
        inputs = _Inputs(inputs, node.input_types, node.input_shapes)
    if not (values := inputs.values):
        return b""
    types = bytes(inputs.types)
    if (places := plain.get(types)) is None:
        places = plain[types] = _plain_places(types)
    scalars = [values[at] for at in places if at < len(values)]
    return _BETWEEN.join((types, inputs.shapes, inputs.strides, *scalars))


def _plain_places(types: bytes) -> list[int]:
    return [at for at, kind in enumerate(_list(types)) if "Tensor" not in str(kind)]


def _list(text: bytes) -> list[Any]:
    return value if isinstance(value := _decoded(text), list) else []


def _decoded(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
