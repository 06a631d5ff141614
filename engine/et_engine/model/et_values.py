"""An op with its tensors, as an Execution Trace records it, whatever the file's schema."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Value:
    """An input or output, as the file has it. For a list, all four nest alike."""

    type: str
    """Such as `Tensor(float)`, `Int` or `GenericList[Int,Int]`."""
    value: Any
    """For a tensor: [tensor id, storage id, offset, elements, item size, device]."""
    shape: Any
    strides: Any
    """None before schema 1.1.1."""


@dataclass(frozen=True)
class EtNode:
    id: int
    name: str
    parent: int | None
    schema: str
    """The op's schema; empty unless it is a dispatcher op."""
    attrs: dict[str, Any]
    """`rf_id`, `seq_id`, `scope`, `tid` and whatever else the node has."""
    inputs: list[Value]
    outputs: list[Value]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
