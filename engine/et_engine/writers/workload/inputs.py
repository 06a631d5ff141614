"""Arguments in the form of an ET, for nodes whose own are not in one.

Which tensor is which is not known here, so each has the id and the storage 0, which stand for none.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.model.arguments import DTYPES, Argument, signatures
from et_engine.model.et_values import LazyNode, Operands, Side, Value
from et_engine.model.side_tables import lazy_nodes
from et_engine.model.trace import RankTrace

NO_SIDE: Side = (Operands([], [], []), [])

_CPP_TYPES = {short: (name, size) for name, (short, size) in DTYPES.items()}
_SCALAR_TYPES = {bool: "Bool", int: "Int", float: "Double", str: "String"}


class _Rebuilt(LazyNode, kw_only=True):
    """A node that ran with other arguments than its counterpart in the ET."""

    given: Side
    kept: dict[str, Any]

    def inputs(self) -> Side:
        return self.given

    def outputs(self) -> Side:
        return NO_SIDE

    def attrs(self) -> dict[str, Any]:
        return self.kept


def own_nodes(trace: RankTrace, ids: Ints) -> list[LazyNode | None]:
    """Each one's ET node. One that ran with other arguments than its counterpart has its own."""
    col, nodes = trace.col, lazy_nodes(trace, ids)
    rows = np.flatnonzero((col.et_event[ids] == NONE) & (col.et_match[ids] != NONE))
    for row, node in zip(rows.tolist(), _with_own_inputs(trace, ids[rows]), strict=True):
        nodes[row] = node
    return nodes


def byte_buffer(size: int) -> Side:
    return side_of([_value(Argument("u8", (size,)))])


def side_of(values: list[Value]) -> Side:
    operands = Operands(
        [each.type for each in values],
        [each.shape for each in values],
        [each.strides for each in values],
    )
    return operands, [each.value for each in values]


def _with_own_inputs(trace: RankTrace, ids: Ints) -> Iterator[LazyNode]:
    positions = trace.col.et_match[ids]
    counterparts = trace.table.et_details.read(lambda file, at: file.lazy_nodes(at), positions)
    for other, signature in zip(counterparts, signatures(trace, ids), strict=True):
        recorded = other.attrs() if other else {}
        kept = {"scope": recorded.get("scope")}
        if other and len(signature.inputs) == len(other.inputs()[1]):
            kept["op_schema"] = recorded.get("op_schema")
        yield _Rebuilt(given=side_of(list(map(_value, signature.inputs))), kept=kept)


def _value(argument: Argument) -> Value:
    if argument.items:
        return _list(list(map(_value, argument.items)))
    if argument.shape is not None:
        name, size = _CPP_TYPES.get(argument.dtype or "", (argument.dtype or "", 0))
        strides = None if argument.strides is None else list(argument.strides)
        fields = [0, 0, 0, math.prod(argument.shape), size, ""]
        return Value(f"Tensor({name})", fields, list(argument.shape), strides)
    try:
        return _plain(json.loads(str(argument.value).lower()))
    except (ValueError, RecursionError):
        return _plain(None if argument.value == "_" else argument.value)


def _plain(value: object) -> Value:
    if isinstance(value, list):
        return _list(list(map(_plain, value)))
    if type(value) in _SCALAR_TYPES:
        return Value(_SCALAR_TYPES[type(value)], value, [], None)
    return Value("None", "<None>", [], None)


def _list(items: list[Value]) -> Value:
    has_strides = any(item.strides is not None for item in items)
    return Value(
        f"GenericList[{','.join(item.type for item in items)}]",
        [item.value for item in items],
        [item.shape for item in items],
        [item.strides or [] for item in items] if has_strides else None,
    )
