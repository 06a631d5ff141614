"""Chakra's protobuf messages, defined from their field numbers, and the framing of a `.et` file.

A file is one `GlobalMetadata` and then `Node`s, each after its length as a varint.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

__all__ = [
    "Attribute",
    "DecodeError",
    "GlobalMetadata",
    "IOInfo",
    "Node",
    "attributes",
    "framed",
    "set_attribute",
]

_PACKAGE = "ChakraProtoMsg"
_SLOTS = (
    *("double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64"),
    *("fixed32", "fixed64", "sfixed32", "sfixed64", "bool", "string", "bytes"),
)
"""An attribute's value is in field 3, 5, 7... by type, and a list of them in the next field."""

_MESSAGES: dict[str, dict[int, str]] = {
    **{f"{slot.title()}List": {1: f"repeated {slot} values"} for slot in _SLOTS},
    "AttributeProto": {1: "string name", 2: "string doc_string"}
    | {3 + 2 * at: f"oneof {slot} {slot}_val" for at, slot in enumerate(_SLOTS)}
    | {4 + 2 * at: f"oneof {slot.title()}List {slot}_list" for at, slot in enumerate(_SLOTS)},
    "GlobalMetadata": {1: "string version", 2: "repeated AttributeProto attr"},
    "IOInfo": {1: "string values", 2: "string shapes", 3: "string types"},
    "Node": {
        1: "uint64 id",
        2: "string name",
        3: "int32 type",  # An enum has the same encoding.
        4: "repeated uint64 ctrl_deps",
        5: "repeated uint64 data_deps",
        6: "uint64 start_time_micros",
        7: "uint64 duration_micros",
        8: "IOInfo inputs",
        9: "IOInfo outputs",
        10: "repeated AttributeProto attr",
    },
}


def _classes() -> dict[str, Any]:
    fields: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name="chakra.proto", package=_PACKAGE, syntax="proto3"
    )
    for name, declarations in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in sorted(declarations.items()):
            *marks, kind, key = declaration.split()
            field = message.field.add(name=key, number=number)
            field.label = fields.LABEL_REPEATED if "repeated" in marks else fields.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = fields.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
            else:
                field.type = getattr(fields, f"TYPE_{kind.upper()}")
            if "oneof" in marks:
                field.oneof_index = 0
        if any(field.HasField("oneof_index") for field in message.field):
            message.oneof_decl.add(name="value")
    # A pool of our own, so that Chakra's package can be imported beside this one.
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


_CLASSES = _classes()
GlobalMetadata: Any = _CLASSES[f"{_PACKAGE}.GlobalMetadata"]
Attribute: Any = _CLASSES[f"{_PACKAGE}.AttributeProto"]
IOInfo: Any = _CLASSES[f"{_PACKAGE}.IOInfo"]
Node: Any = _CLASSES[f"{_PACKAGE}.Node"]


def attributes(message: Any) -> list[dict[str, Any]]:
    """A message's attributes in an ET's form, `name`, `type` and `value`, with the slot as type."""
    found = []
    for attr in message.attr:
        slot = attr.WhichOneof("value") or ""
        value = getattr(attr, slot) if slot else None
        value = list(value.values) if value is not None and slot.endswith("_list") else value
        found.append({"name": attr.name, "type": slot.removesuffix("_val"), "value": value})
        if attr.doc_string:
            found[-1]["doc"] = attr.doc_string
    return found


def set_attribute(message: Any, name: str, slot: str, value: Any, doc: str = "") -> None:
    """Add an attribute. Simulators read each one from a fixed slot, such as "int64"."""
    if slot.endswith("_list"):
        message.attr.add(name=name, doc_string=doc, **{slot: {"values": value}})
    else:
        message.attr.add(name=name, doc_string=doc, **({f"{slot}_val": value} if slot else {}))


def framed(message: Any) -> bytes:
    """A message as it lies in a file."""
    body: bytes = message.SerializeToString()
    length, prefix = len(body), bytearray()
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + body
