"""The inputs and outputs of an op, the same whether they come from an ET or from a timed event."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec
import numpy as np

from et_engine.arrays.types import Ints
from et_engine.model.details import UNTYPED_TENSOR, OpInputs
from et_engine.model.et_values import Value, as_list
from et_engine.model.side_tables import of_et_nodes, op_inputs
from et_engine.model.trace import RankTrace
from et_engine.model.whole_numbers import integer, integers

PACKED_F4 = "f4e2m1x2"
"""An element of this type is a byte that holds two values."""
DTYPES = {
    "float": ("f32", 4),
    "double": ("f64", 8),
    "c10::Half": ("f16", 2),
    "c10::BFloat16": ("bf16", 2),
    "bool": ("bool", 1),
    "int": ("i32", 4),
    **dict.fromkeys(("long", "long int", "long long", "__int64"), ("i64", 8)),
    **dict.fromkeys(("short", "short int"), ("i16", 2)),
    "signed char": ("i8", 1),
    "unsigned char": ("u8", 1),
    "short unsigned int": ("u16", 2),
    "unsigned int": ("u32", 4),
    "long unsigned int": ("u64", 8),
    "c10::complex<float>": ("c64", 8),
    "c10::complex<double>": ("c128", 16),
    **{f"c10::Float8_{f}": (f"f8{f}", 1) for f in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    **{f"bits{8 * size}": (f"bits{8 * size}", size) for size in (1, 2, 4, 8, 16)},  # Of any type.
    "c10::Float8_e8m0fnu": ("f8e8m0fnu", 1),
    "c10::Float4_e2m1fn_x2": (PACKED_F4, 1),
}
"""From the C++ name in a trace to our short name and the bytes in an element."""
MOST_BYTES = 1 << 44  # More than any tensor, and few enough to add up in 64 bits.
_BATCH = 4096
_ET_INTEGERS = re.compile(r"(?:Sym)?Int|GenericList\[(?:(?:Sym)?Int,?)+\]")


class Argument(msgspec.Struct, frozen=True):
    """A tensor (it has a `shape`), a list of tensors (it has `items`), or a plain `value`."""

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    value: Any = None
    nbytes: int | None = None
    items: tuple[Argument, ...] = ()
    is_damaged: bool = False
    """A tensor whose shape was recorded and cannot be read."""

    @property
    def is_tensor(self) -> bool:
        return self.shape is not None or self.is_damaged

    def __str__(self) -> str:
        if self.items:
            more = f", +{len(self.items) - 3} more" if len(self.items) > 3 else ""
            return f"[{', '.join(map(str, self.items[:3]))}{more}]"
        if self.shape is not None:
            return f"{self.dtype or ''}[{','.join(map(str, self.shape))}]"
        return str(self.value)


class Signature(NamedTuple):
    """Empty where shapes were not recorded. Only an ET records outputs."""

    inputs: list[Argument]
    outputs: list[Argument]


def signature(trace: RankTrace, node: int) -> Signature:
    return next(signatures(trace, [node]))


def signatures(trace: RankTrace, ids: Ints | Sequence[int]) -> Iterator[Signature]:
    """One for each id: from its ET node if it has one, else from its timed event."""
    for first in range(0, len(ids), _BATCH):
        batch = ids[first : first + _BATCH]
        for node, inputs in zip(trace.et_nodes(batch), op_inputs(trace, batch), strict=True):
            if node:
                yield Signature([*map(et_argument, node.inputs)], [*map(et_argument, node.outputs)])
            else:
                yield Signature(event_arguments(inputs), [])


def tensor_bytes(trace: RankTrace, ids: Ints | Sequence[int]) -> Ints:
    """For each id, the bytes of the tensors that go in and come out; 0 if it has none."""
    rows = np.asarray(ids, np.int64)
    total = np.array(of_et_nodes(trace, rows, lambda file, at: file.tensor_bytes(at)), np.int64)
    rest = np.flatnonzero(trace.col.et_event[rows] < 0)
    total[rest] = [
        min(sum(argument.nbytes or 0 for argument in each.inputs), MOST_BYTES)
        for each in signatures(trace, rows[rest])
    ]
    return total


def event_arguments(inputs: OpInputs, listed: str = "") -> list[Argument]:
    """The inputs that `record_shapes` put on a timed event.

    It gives the tensors of a list no type. `listed` is their C++ type, where that is known.
    """
    found = []
    lists = inputs.types or [], inputs.shapes, inputs.strides, inputs.literals
    for kind, shape, strides, literal in zip_longest(*lists):
        if kind == "TensorList":
            pairs = zip_longest(as_list(shape), as_list(strides))
            found.append(_list([_tensor(listed, *pair) for pair in pairs], "[...]"))
        elif isinstance(kind, str) and kind not in ("", "Scalar", "ScalarList", "GenericList"):
            found.append(_tensor("" if kind == UNTYPED_TENSOR else kind, shape, strides))
        else:
            found.append(Argument(value=literal or ("_" if kind else None)))
    return found


def split_types(listed: str) -> list[str]:
    """The item types within `GenericList[...]` or `Tuple[...]`."""
    types, depth, start = [], 0, listed.find("[") + 1
    for at, char in enumerate(listed[start:], start):
        depth += (char in "[(<") - (char in "])>")
        if (char == "," and depth == 0) or depth < 0:
            types.append(listed[start:at])
            start = at + 1
    return [kind for kind in types if kind]


def dtype_of(kind: str) -> str:
    """Our short name for a C++ type."""
    return DTYPES[kind][0] if kind in DTYPES else kind.removeprefix("c10::")


def et_argument(value: Value) -> Argument:
    """One input or output of an ET node."""
    if value.type.startswith("Tensor("):
        if "nullptr" in value.type:
            return Argument()
        fields = as_list(value.value)
        itemsize = integer(fields[4]) if len(fields) > 4 else None
        return _tensor(value.type[7:-1], value.shape, value.strides, itemsize)
    if "Tensor(" in value.type:
        parts = (as_list(part) for part in (value.value, value.shape, value.strides))
        items = zip_longest(split_types(value.type), *parts)
        return _list([et_argument(Value(kind, *rest)) for kind, *rest in items if kind], [])
    plain = None if value.type == "None" else value.value
    if _ET_INTEGERS.fullmatch(value.type):
        numbers = integers(plain)
        exact = integer(plain) if numbers is None else list(numbers)
        plain = plain if exact is None else exact
    return Argument(value=plain)


def _tensor(kind: str, shape: Any, strides: Any, itemsize: int | None = None) -> Argument:
    dtype, known_size = dtype_of(kind) or None, DTYPES[kind][1] if kind in DTYPES else None
    dims, itemsize = integers(shape), itemsize or known_size
    if shape is None:
        return Argument(dtype, value=dtype)
    if dims is None:
        return Argument(dtype, value=f"{dtype or ''}[?]", is_damaged=True)
    nbytes = None if itemsize is None else max(0, math.prod(dims) * itemsize)
    return Argument(dtype, dims, integers(strides), nbytes=nbytes)


def _list(items: list[Argument], if_empty: Any) -> Argument:
    sizes = [item.nbytes for item in items if item.nbytes is not None]
    return Argument(value=if_empty, nbytes=sum(sizes) if sizes else None, items=tuple(items))
