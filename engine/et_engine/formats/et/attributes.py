"""Read one small attribute of many nodes, without decoding their tensors."""

import json
from contextlib import suppress

import msgspec

from et_engine.arrays.types import Ints
from et_engine.base.raw_json import raw_entries
from et_engine.model.entries import Entries

_LONGEST = 100  # Bytes. A longer value is no thread id or scope.
_NULL = msgspec.Raw(b"null")


class _Attribute(msgspec.Struct, gc=False):
    name: str
    value: msgspec.Raw = _NULL


_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_attribute = msgspec.json.Decoder(_Attribute).decode


def attribute_of(text: Entries, positions: Ints, name: str, default: object) -> list[object]:
    """Its value in each of these nodes. One that is too long is cut short, as text."""
    values = [default] * len(positions)
    for index, node in text.raw(positions):
        if (raw := _find(node, name)) is not None:
            head = bytes(memoryview(raw)[:_LONGEST])
            values[index] = (
                json.loads(head) if len(raw) <= _LONGEST else head.decode(errors="ignore")
            )
    return values


def _find(node: msgspec.Raw, name: str) -> msgspec.Raw | None:
    """In the list of attributes or, in the oldest schemas, among the node's own fields."""
    fields: dict[str, msgspec.Raw] = {}
    listed: list[msgspec.Raw] = []
    with suppress(msgspec.DecodeError):
        fields = _fields(node)
        listed = raw_entries(fields.get("attrs", b"[]"))
    wanted = name.encode()
    for entry in reversed(listed):
        if wanted in bytes(entry):
            with suppress(msgspec.DecodeError):
                if (attribute := _attribute(entry)).name == name:
                    return attribute.value
    return fields.get(name)
