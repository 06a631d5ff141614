"""Chakra's enumerations, and how to tell one of its files without importing protobuf."""

from enum import IntEnum

_VERSION, _ATTRIBUTE = 0x0A, 0x12  # The tags of the two fields of `GlobalMetadata`.
_NODE_OPENINGS = b"\x08\x12\x18"  # Those of a node's id, name and type.


class NodeType(IntEnum):
    INVALID = 0
    METADATA = 1
    LOAD = 2
    STORE = 3
    COMPUTE = 4
    SEND = 5
    RECEIVE = 6
    COLLECTIVE = 7


COMM_TYPES = (
    *("all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all"),
    *("reduce_scatter", "reduce_scatter_block", "barrier"),
)
"""The kinds of collective, by their `comm_type`."""


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends. Raises IndexError if the data ends first."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        value, at = value | (byte & 0x7F) << shift, at + 1
        if byte < 0x80:
            break
    return value, at


def is_chakra(head: bytes) -> bool:
    """There are no magic bytes: the file opens with a `GlobalMetadata` and then a `Node`."""
    has_attribute = False
    try:
        size, at = varint(head, 0)
        first, end = at, at + size
        while at < end:
            tag, is_first = head[at], at == first
            size, at = varint(head, at + 1)
            if tag == _ATTRIBUTE and head[at] == _VERSION:  # An attribute's name has that tag too.
                has_attribute = True
            elif not (tag == _VERSION and is_first and _is_version(head[at : at + size])):
                return False
            at += size
        if at == end and size and (has_attribute or at == len(head)):
            return True
        size, at = varint(head, at) if at == end else (0, 0)
        return size > 0 and head[at] in _NODE_OPENINGS
    except IndexError:
        return has_attribute


def _is_version(text: bytes) -> bool:
    return len(text) < 64 and text.isascii() and text.decode().isprintable()
