"""One node of an Execution Trace, the same whatever the schema that it was written in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_STRUCTURE = {"id", "name", "parent", "ctrl_deps", "attrs", "inputs", "outputs"} | {
    f"{side}_{part}" for side in ("input", "output") for part in ("shapes", "types", "strides")
}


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


def et_node(fields: dict[str, Any]) -> EtNode:
    """Normalise a decoded node. Fields differ within a schema version, so each is tested for."""
    attrs = {key: value for key, value in fields.items() if key not in _STRUCTURE}
    for attr in as_list(fields.get("attrs")):
        if isinstance(attr, dict):
            attrs[str(attr.get("name"))] = attr.get("value")
    return EtNode(
        id=fields.get("id", 0),
        name=fields.get("name", ""),
        parent=fields.get("ctrl_deps", fields.get("parent")),
        schema=str(attrs.get("op_schema") or ""),
        attrs=attrs,
        inputs=values_of(fields, "input"),
        outputs=values_of(fields, "output"),
    )


def values_of(fields: Mapping[str, Any], side: str) -> list[Value]:
    """The values on one `side` of a decoded node: "input" or "output"."""
    lists = lists_of(fields, side)
    types = lists["types"]
    rest = (lists[part] + [None] * len(types) for part in ("values", "shapes", "strides"))
    return list(map(Value, map(str, types), *rest))


def lists_of(fields: Mapping[str, Any], side: str) -> dict[str, list[Any]]:
    """The `values`, `shapes`, `types` and `strides` of one side, which should be equally long."""
    group = fields.get(f"{side}s")
    if not isinstance(group, dict):
        group = {part: fields.get(f"{side}_{part}") for part in ("shapes", "types", "strides")}
        group["values"] = fields.get(f"{side}s")
    return {part: as_list(group.get(part)) for part in ("values", "shapes", "types", "strides")}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
