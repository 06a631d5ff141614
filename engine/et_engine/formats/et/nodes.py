"""Read one node of an Execution Trace, in any of the layouts that its schemas have."""

from collections.abc import Mapping
from typing import Any

from et_engine.model.et_values import EtNode, Value, as_list, schema_in

_STRUCTURE = {"id", "name", "parent", "ctrl_deps", "attrs", "inputs", "outputs"} | {
    f"{side}_{part}" for side in ("input", "output") for part in ("shapes", "types", "strides")
}


def et_node(fields: dict[str, Any]) -> EtNode:
    """Normalise a decoded node. Fields differ within a schema version, so each is tested for."""
    attrs = {key: value for key, value in fields.items() if key not in _STRUCTURE}
    attrs |= listed_attrs(fields.get("attrs"))
    return EtNode(
        id=fields.get("id", 0),
        name=fields.get("name", ""),
        parent=fields.get("ctrl_deps", fields.get("parent")),
        schema=schema_in(attrs),
        attrs=attrs,
        inputs=values_of(fields, "input"),
        outputs=values_of(fields, "output"),
    )


def listed_attrs(listed: object) -> dict[str, Any]:
    return {
        str(attr.get("name")): attr.get("value")
        for attr in as_list(listed)
        if isinstance(attr, dict)
    }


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
