"""An op with its tensors, as an Execution Trace records it, whatever the file's schema."""

from dataclasses import dataclass
from typing import Any

import msgspec


class Value(msgspec.Struct, frozen=True):
    """An input or output, as the file has it. For a list, all four nest alike."""

    type: str
    """Such as `Tensor(float)`, `Int` or `GenericList[Int,Int]`."""
    value: Any
    """For a tensor: [tensor id, storage id, offset, elements, item size, device]."""
    shape: Any
    strides: Any
    """None before schema 1.1.1."""


class EtNode(msgspec.Struct, frozen=True):
    id: int
    name: str
    parent: int | None
    schema: str
    """The op's schema; empty unless it is a dispatcher op."""
    attrs: dict[str, Any]
    """`rf_id`, `seq_id`, `scope`, `tid` and whatever else the node has."""
    inputs: list[Value]
    outputs: list[Value]


@dataclass(frozen=True, eq=False)
class Operands:
    """The inputs or the outputs of a node less their values, as lists of one length.

    Nodes that agree in these share one object, so what follows from it can be cached under it.
    """

    types: list[str]
    shapes: list[Any]
    strides: list[Any]


Side = tuple[Operands, list[Any]]
"""The inputs or the outputs of a node, with a value for each."""


class LazyNode(msgspec.Struct, gc=False):
    """As `EtNode`, for a pass over many: each part is decoded when it is asked for."""

    name: str = ""

    def inputs(self) -> Side:
        raise NotImplementedError

    def outputs(self) -> Side:
        raise NotImplementedError

    def attrs(self) -> dict[str, Any]:
        """Those that PyTorch's observer writes, in no set order."""
        raise NotImplementedError


def schema_in(attrs: dict[str, Any]) -> str:
    return str(attrs.get("op_schema") or "")


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
