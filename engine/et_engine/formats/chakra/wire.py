"""Protobuf's encoding for a column of values at a time, where a call for each would be slow.

A message is its fields one after another, so these can be joined with what the library encodes.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from et_engine.arrays.types import Ints

Column = list[bytes]
"""Some bytes for each of a run of messages."""

_VARINT, _DELIMITED = 0, 2


def joined(*columns: Iterable[bytes]) -> Column:
    """Each row's bytes, one after another. A column may be an endless `repeat`."""
    return list(map(b"".join, zip(*columns, strict=False)))


def numbers(message: Any, field: str, values: Ints) -> Column:
    """An integer field of a message's class. A zero is left out, unless the field is of a oneof."""
    zero = b""
    tag = _tag(message, field, _VARINT)
    if message.DESCRIPTOR.fields_by_name[field].containing_oneof:
        zero = tag + b"\0"
    return _varints(tag, values, zero)


def lists(message: Any, field: str, rows: Ints, values: Ints, count: int) -> Column:
    """A repeated integer field for `count` rows, of which each has some values. `rows` ascend."""
    items = _varints(b"", values, b"\0")
    if len(items) > count:
        bounds = np.searchsorted(rows, np.arange(count + 1)).tolist()
        items = [b"".join(items[first:stop]) for first, stop in pairwise(bounds)]
    return delimited(message, field, items)


def delimited(message: Any, field: str, contents: Column) -> Column:
    """A field that holds text or a message."""
    return _after_length(_tag(message, field, _DELIMITED), contents)


def framed(messages: Column) -> Column:
    """Messages as they lie in a file."""
    return _after_length(b"", messages)


def _after_length(tag: bytes, contents: Column) -> Column:
    lengths = np.fromiter(map(len, contents), np.int64, len(contents))
    return joined(_varints(tag, lengths, tag + b"\0"), contents)


def _tag(message: Any, field: str, wire_type: int) -> bytes:
    number = message.DESCRIPTOR.fields_by_name[field].number
    return _varints(b"", np.array([number << 3 | wire_type]), b"")[0]


def _varints(tag: bytes, values: Ints, zero: bytes) -> Column:
    """Each value after the tag, seven bits a byte. For 0 there is `zero`."""
    rest = values.astype(np.uint64)
    width = len(tag) + int(rest.max(initial=0)).bit_length() // 7 + 1
    table = np.zeros((len(rest), width), np.uint8)
    table[:, : len(tag)] = np.frombuffer(tag, np.uint8)
    for at in range(len(tag), width):
        table[:, at] = np.where(rest > 0x7F, rest | 0x80, rest)
        rest >>= 7
    # numpy drops the zeros that pad each row, and no varint but 0 ends in one.
    column = table.view(f"S{width}").ravel().astype(object)
    column[values == 0] = np.array([zero], object)
    encoded: Column = column.tolist()
    return encoded
