"""Chakra files by field number, with protobuf's generic parser and none of our definitions."""

import io
from collections import defaultdict
from types import SimpleNamespace

from google.protobuf import empty_pb2, proto, unknown_fields, wrappers_pb2

INT32, INT64, UINT64, BOOL, BOOL_LIST, STRING = 7, 9, 13, 27, 28, 29
METADATA, COMPUTE, SEND, RECEIVE, COLLECTIVE = 1, 4, 5, 6, 7
ALL_REDUCE, BROADCAST, ALL_TO_ALL = 0, 5, 6


def read(content):
    """The metadata's attributes, and the nodes. An attribute is (field number, value)."""
    stream, messages = io.BytesIO(content), []
    while (message := proto.parse_length_prefixed(empty_pb2.Empty, stream)) is not None:
        messages.append(_fields(message.SerializeToString()))
    return _attributes(messages[0][2]), [_node(fields) for fields in messages[1:]]


def write(*nodes):
    """A file of these nodes, each a dictionary from field numbers to values or lists of them."""
    stream = io.BytesIO()
    for fields in ({1: "0.0.4"}, *nodes):
        proto.serialize_length_prefixed(empty_pb2.Empty.FromString(_encoded(fields)), stream)
    return stream.getvalue()


def _fields(body):
    found = defaultdict(list)
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(body)):
        found[field.field_number].append(field.data)
    return found


def _attributes(bodies):
    found = {}
    for fields in map(_fields, bodies):
        name = fields.pop(1)[0].decode()
        [(slot, [value])] = fields.items()
        found[name] = slot, value.decode() if slot == STRING else value
    return found


def _packed(bodies):
    numbers, number, shift = [], 0, 0
    for byte in b"".join(bodies):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return numbers


def _node(fields):
    attrs = _attributes(fields[10])
    return SimpleNamespace(
        id=sum(fields[1]),
        name=b"".join(fields[2]).decode(),
        type=sum(fields[3]),
        ctrl_deps=_packed(fields[4]),
        data_deps=_packed(fields[5]),
        duration=sum(fields[7]),
        inputs=[texts[0].decode() for texts in _fields(b"".join(fields[8])).values()],
        slots={name: slot for name, (slot, _) in attrs.items()},
        attrs={name: value for name, (_, value) in attrs.items()},
    )


def _varint(number):
    return wrappers_pb2.UInt64Value(value=number).SerializeToString()[1:] or b"\0"


def _encoded(fields):
    body = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                body += _varint(number << 3) + _varint(value)
            else:
                data = value.encode() if isinstance(value, str) else _encoded(value)
                body += _varint(number << 3 | 2) + _varint(len(data)) + data
    return body
