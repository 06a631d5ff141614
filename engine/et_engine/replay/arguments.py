"""An op's recorded arguments as a `Call`, from its ET node or else from its timed event."""

import json
import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain, repeat, zip_longest
from typing import Any, TypeVar

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import batched
from et_engine.model.arguments import split_types
from et_engine.model.details import UNTYPED_TENSOR, OpInputs
from et_engine.model.et_values import EtNode, LazyNode, Operands, Side, schema_in
from et_engine.model.schema import Kind
from et_engine.model.side_tables import lazy_nodes, op_inputs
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

T = TypeVar("T")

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
BATCH = 2048
"""How many nodes to hold decoded. Each keeps its whole piece of text alive."""

_OVERLOAD = re.compile(r"\w+::\w+(?:\.(\w+))?\(")
_TENSOR_TYPE = re.compile(r"Tensor\((\w*)")
_MOST_DIMENSIONS = 64
_DEEPEST_LIST = 4
_SCALARS = (int, float, str)
_PLAIN = {"Double": float, "Int": int, "SymInt": int, "Bool": bool, "String": str}

_Reader = Callable[[Any], Any]
"""Turns a value in an ET into an argument. It knows the value's type, shape and strides."""


class _Unusable(Exception):
    """Arguments that we cannot rebuild, and why."""


def calls_at(trace: RankTrace, ids: Ints | Sequence[int]) -> list[Call]:
    """A call for each op. One whose arguments cannot be rebuilt comes back skipped."""
    calls = []
    for batch in batched(np.asarray(ids, np.int64), BATCH):
        nodes = lazy_nodes(trace, batch)
        attrs = [node.attrs() if node else {} for node in nodes]
        calls += calls_from(trace, batch.tolist(), nodes, attrs)
    return calls


def calls_from(
    trace: RankTrace, ids: list[int], nodes: list[LazyNode | None], attrs: list[dict[str, Any]]
) -> list[Call]:
    """As `calls_at`, given the ET node of each op and its attributes."""
    names = [trace.names[code] for code in trace.col.name[ids].tolist()]
    calls = list(map(Call, ids, names))
    timed: list[tuple[Call, Callable[[Call, OpInputs], None]]] = []
    for call, node, schema in zip(calls, nodes, map(schema_in, attrs), strict=True):
        if node is None or not schema:
            timed.append((call, _read_event))
            continue
        call.overload = _overload(schema)
        _read_or_skip(_read_et, call, node)
        if float in map(type, call.args):
            timed.append((call, _restore_decimals))
    events = op_inputs(trace, [call.node for call, _ in timed])
    for (call, read), inputs in zip(timed, events, strict=True):
        _read_or_skip(read, call, inputs)
    return calls


def _read_or_skip(read: Callable[[Call, T], None], call: Call, source: T) -> None:
    try:
        read(call, source)
    except (_Unusable, TypeError, ValueError, LookupError) as error:
        call.overload, call.args, call.outputs, call.status = None, [], [], "skipped"
        call.reason = str(error) if isinstance(error, _Unusable) else "its arguments are damaged"


def inner_ops(trace: RankTrace, node: int) -> Ints:
    """The ops beneath a node."""
    below = trace.col.kind[node + 1 : node + trace.col.size[node]]
    return np.flatnonzero(below == Kind.OP) + node + 1


@lru_cache(maxsize=4096)
def _overload(schema: str) -> str | None:
    found = _OVERLOAD.match(schema)
    return (found[1] or "") if found else None


def _read_et(call: Call, node: LazyNode) -> None:
    call.args = _et_arguments(node.inputs())
    outputs = flatten(_et_arguments(node.outputs()))
    call.outputs = [item if isinstance(item, Tensor) else None for item in outputs]


def _restore_decimals(call: Call, timed: OpInputs) -> None:
    """An ET keeps six decimals, and Kineto all of them."""
    for at, text in zip(range(len(call.args)), timed.literals, strict=False):
        if type(call.args[at]) is float and type(exact := _literal(text)) is float:
            call.args[at] = exact if abs(exact - call.args[at]) < 1e-6 else call.args[at]


def _et_arguments(side: Side) -> list[Any]:
    operands, values = side
    return list(map(operator.call, _readers(operands), values))


@lru_cache(maxsize=8192)
def _readers(operands: Operands) -> list[_Reader]:
    return list(map(_reader, operands.types, operands.shapes, operands.strides))


def _reader(kind: str, shape: Any, strides: Any, depth: int = 0) -> _Reader:
    if kind == "None" or kind.startswith("Tensor(nullptr"):
        return lambda _: None
    if kind.startswith("Tensor("):
        return partial(_et_tensor, _tensor(_dtype(kind[7:-1]), shape, strides))
    if kind.startswith(("GenericList[", "Tuple[")) and depth < _DEEPEST_LIST:
        items = zip_longest(split_types(kind), shape or (), strides or ())
        return partial(_et_list, [_reader(*item, depth + 1) for item in items if item[0]])
    if kind == "Device":
        return lambda value: DeviceArgument(_place(value))
    plain = _PLAIN.get(kind)
    return lambda value: plain(value) if plain and isinstance(value, _SCALARS) else Lost(kind)


def _et_tensor(like: Tensor, value: Any) -> Tensor:
    identity, storage, offset = value[:3]
    if not (type(identity) is type(storage) is type(offset) is int and min(value[:3]) >= 0):
        identity, storage, offset = _counts(value[:3])
    place = _place(value[5] if len(value) > 5 else "")
    held = storage if storage and 0 not in like.shape else None
    return Tensor(like.dtype, like.shape, like.strides, offset, place, identity, held)


def _et_list(readers: list[_Reader], values: Any) -> list[Any]:
    return list(map(operator.call, readers, chain(values, repeat(None))))


def _read_event(call: Call, inputs: OpInputs) -> None:
    if inputs.types is None:
        raise _Unusable(NO_ARGUMENTS)
    rows = zip_longest(inputs.types, inputs.shapes, inputs.strides, inputs.literals)
    call.args = [_event_value(*row) for row in rows]
    if UNTYPED_TENSOR in inputs.types:
        call.args = [Lost(ANYTHING) if isinstance(value, Lost) else value for value in call.args]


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
    if counts is None or len(counts) > _MOST_DIMENSIONS or (counts and min(counts) < 0):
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
