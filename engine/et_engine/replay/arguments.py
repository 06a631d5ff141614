"""An op's recorded arguments as a `Call`, from its ET node or else from its timed event."""

import json
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.model.arguments import split_types
from et_engine.model.details import UNTYPED_TENSOR, OpInputs
from et_engine.model.et_values import EtNode
from et_engine.model.schema import Kind
from et_engine.model.side_tables import op_inputs
from et_engine.model.trace import RankTrace
from et_engine.model.whole_numbers import integers
from et_engine.replay.protocol import (
    ANYTHING,
    Call,
    DeviceArgument,
    Lost,
    Place,
    Tensor,
    flatten,
    tensors_in,
)

DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "bool": "bool",
    "c10::BFloat16": "bfloat16",
    "int": "int32",
    "signed char": "int8",
    **dict.fromkeys(("long", "long int", "long long", "__int64"), "int64"),
    **dict.fromkeys(("short", "short int"), "int16"),
    "unsigned char": "uint8",
    "unsigned int": "uint32",
    **dict.fromkeys(("unsigned short", "short unsigned int"), "uint16"),
    **dict.fromkeys(("unsigned long", "long unsigned int"), "uint64"),
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
    **{f"c10::Float8_{f}": f"float8_{f}" for f in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "c10::Float8_e8m0fnu": "float8_e8m0fnu",
}
"""From the C++ name in a trace to torch's."""
UNKNOWN_DTYPE = ""
"""Kineto does not record the type of the tensors in a list."""
NO_ARGUMENTS = "its arguments were not recorded"

_OVERLOAD = re.compile(r"\w+::\w+(?:\.(\w+))?\(")
_TENSOR_TYPE = re.compile(r"Tensor\((\w*)")
_MOST_DIMENSIONS = 64
_DEEPEST_LIST = 4


class _Unusable(Exception):
    """Arguments that we cannot rebuild, and why."""


def calls_at(trace: RankTrace, ids: Ints | Sequence[int]) -> list[Call]:
    """A call for each op. One whose arguments cannot be rebuilt comes back skipped."""
    calls = []
    for node, entry, inputs in zip(ids, trace.et_nodes(ids), op_inputs(trace, ids), strict=True):
        call = Call(int(node), trace.name(int(node)))
        try:
            if entry is not None and entry.schema:
                _read_et(call, entry, inputs)
            else:
                call.args = _event_arguments(inputs)
        except _Unusable as error:
            call = Call(call.node, call.name, status="skipped", reason=str(error))
        except (TypeError, ValueError, LookupError):
            call = Call(call.node, call.name, status="skipped", reason="its arguments are damaged")
        calls.append(call)
    return calls


def inner_ops(trace: RankTrace, node: int) -> Ints:
    """The ops beneath a node."""
    below = trace.col.kind[node + 1 : node + trace.col.size[node]]
    return np.flatnonzero(below == Kind.OP) + node + 1


def storages_in(entry: EtNode, side: str) -> set[int]:
    """The storage ids among a node's `inputs` or `outputs`, without decoding the rest."""

    def walk(value: Any) -> list[int]:
        if not isinstance(value, list):
            return []
        if len(value) in (5, 6) and type(value[1]) is int:
            return [value[1]]
        return [storage for item in value for storage in walk(item)]

    values = (value.value for value in getattr(entry, side) if "Tensor(" in value.type)
    return {storage for value in values for storage in walk(value)}


def _read_et(call: Call, entry: EtNode, timed: OpInputs) -> None:
    overload = _OVERLOAD.match(entry.schema)
    call.overload = (overload[1] or "") if overload else None
    call.args = [_et_value(v.type, v.value, v.shape, v.strides) for v in entry.inputs]
    outputs = [_et_value(v.type, v.value, v.shape, v.strides) for v in entry.outputs]
    call.outputs = [item if isinstance(item, Tensor) else None for item in flatten(outputs)]
    # An ET keeps six decimals, and Kineto all of them.
    for at, text in zip(range(len(call.args)), timed.literals, strict=False):
        if type(call.args[at]) is float and type(exact := _literal(text)) is float:
            call.args[at] = exact if abs(exact - call.args[at]) < 1e-6 else call.args[at]


def _et_value(kind: str, value: Any, shape: Any, strides: Any, depth: int = 0) -> Any:
    if kind == "None" or kind.startswith("Tensor(nullptr"):
        return None
    if kind.startswith("Tensor("):
        identity, storage, offset = _counts(value[:3])
        tensor = _tensor(_dtype(kind[7:-1]), shape, strides)
        tensor.identity, tensor.offset = identity, offset
        tensor.storage = storage if storage and 0 not in tensor.shape else None
        tensor.place = _place(value[5] if len(value) > 5 else "")
        return tensor
    if kind.startswith(("GenericList[", "Tuple[")) and depth < _DEEPEST_LIST:
        items = zip_longest(split_types(kind), value, shape or (), strides or ())
        return [_et_value(*item, depth + 1) for item in items if item[0]]
    if kind == "Device":
        return DeviceArgument(_place(value))
    plain = {"Double": float, "Int": int, "SymInt": int, "Bool": bool, "String": str}.get(kind)
    return plain(value) if plain and isinstance(value, int | float | str) else Lost(kind)


def _event_arguments(inputs: OpInputs) -> list[Any]:
    if inputs.types is None:
        raise _Unusable(NO_ARGUMENTS)
    rows = zip_longest(inputs.types, inputs.shapes, inputs.strides, inputs.literals)
    values = [_event_value(*row) for row in rows]
    if UNTYPED_TENSOR in inputs.types:
        return [Lost(ANYTHING) if isinstance(value, Lost) else value for value in values]
    return values


def _event_value(kind: str, shape: Any, strides: Any, text: str | None) -> Any:
    if kind == "TensorList":
        pairs = zip_longest(shape, strides or ())
        return [_tensor(UNKNOWN_DTYPE, *pair) for pair in pairs] if shape else Lost(kind)
    if kind == UNTYPED_TENSOR:
        return _tensor(UNKNOWN_DTYPE, shape, strides)
    if kind not in ("", "Scalar", "ScalarList", "GenericList", "Int", "Double", "Bool"):
        return _tensor(_dtype(kind), shape, strides)
    value = _literal(text)
    return Lost("" if kind == "GenericList" else kind) if value is None else value


def _literal(text: Any) -> Any:
    """One of an event's literals: a number, a truth value or a list of them. Else None."""
    if not isinstance(text, str) or not text:
        return None
    if text[0] == "[" and text[-1] == "]" and "[" not in text[1:]:
        items = [_literal(item.strip()) for item in text[1:-1].split(",") if item.strip()]
        return None if None in items else items
    if text in ("True", "False"):
        return text == "True"
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return None


def tensors_by_position(call: Call, entry: EtNode) -> dict[int, Tensor]:
    """The inputs as the ET's observer numbers them, which is with the undefined tensors."""
    kinds = (kind for value in entry.inputs for kind in _TENSOR_TYPE.findall(value.type))
    positions = (at for at, kind in enumerate(kinds) if kind != "nullptr")
    return dict(zip(positions, tensors_in(call.args), strict=False))


def recorded_ranges(call: Call, entry: EtNode) -> list[tuple[Tensor, int, int]]:
    """The least and greatest value of each integer input for which the ET saved them."""
    tensors = tensors_by_position(call, entry)
    try:
        ranges = json.loads(entry.attrs.get("tensor_range") or "{}").items()
        return [(tensors[int(at)], int(low), int(high)) for at, (low, high) in ranges]
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError):
        return []


def _tensor(dtype: str, shape: Any, strides: Any) -> Tensor:
    shape = _counts(shape)
    return Tensor(
        dtype, shape, _counts(strides) if strides and len(strides) == len(shape) else None
    )


def _counts(values: Any) -> list[int]:
    counts = integers(values)
    if counts is None or len(counts) > _MOST_DIMENSIONS or any(n < 0 for n in counts):
        raise ValueError(values)
    return list(counts)


def _dtype(kind: str) -> str:
    if kind not in DTYPES:
        raise _Unusable(f"tensors of {kind[:40]} cannot be made up")
    return DTYPES[kind]


def _place(device: Any) -> Place:
    if device == "meta":
        raise _Unusable("it ran on the meta device, which computes nothing")
    return "host" if device == "cpu" else "device" if device else "unknown"
