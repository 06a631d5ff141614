"""Read a Chakra `.et` file. Each node is stored as JSON in an Execution Trace's form."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from et_engine.base import limits
from et_engine.base.problems import CUT_OFF, Problems, damage, oddity
from et_engine.formats.chakra import messages
from et_engine.formats.chakra.kinds import COMM_TYPES, NodeType, varint
from et_engine.formats.json import pieces

DAMAGED = damage("bad-message", "The file is damaged; every whole node before the damage was kept")
UNREAD_ARGUMENTS = oddity(
    "unread-arguments", "A node's arguments are not Python literals, and are not shown"
)
IO_PARTS = ("values", "shapes", "types")

_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_CONSTANT = re.compile("|".join(_CONSTANTS))


class ChakraRecord(NamedTuple):
    """What the tree and its times are made from. Times are the file's microseconds."""

    id: int
    name: str
    type: int
    ctrl_deps: list[int]
    data_deps: list[int]
    start: int
    duration: int
    attrs: dict[str, Any]
    """Only those of `_SHAPING`."""


_SHAPING = frozenset({"is_cpu_op", "tid", "stream", "cat", "start_ns", "inclusive_ns"})


@dataclass
class ChakraFile:
    header: dict[str, Any] = field(default_factory=dict)
    records: list[ChakraRecord] = field(default_factory=list)
    is_whole: bool = True


def read(
    chunks: Iterator[bytes], keep: Callable[[bytes, int], None], problems: Problems
) -> ChakraFile:
    """Read up to the end or the first damage. `keep` is handed each piece's text and node count."""
    file, piece, size = ChakraFile(), [], 0
    compress = pieces.compressor()
    try:
        for position, body in _frames(chunks):
            if position == 0:
                file.header = _header(body)
                continue
            node = _parsed(messages.Node, body, position)
            if node.id >= 1 << 63 or not (node.name or node.type):
                raise _Stop(DAMAGED, position)  # Stray bytes often parse, as unknown fields.
            entry, record = _entry(node, problems)
            file.records.append(record)
            piece.append(msgspec.json.encode(entry))
            size += len(piece[-1])
            if size > pieces.PIECE:
                keep(compress(b"[" + b",".join(piece) + b"]"), len(piece))
                piece, size = [], 0
    except _Stop as stop:
        problems.add(stop.args[0], f"at byte {stop.args[1]:,}")
        file.is_whole = False
    keep(compress(b"[" + b",".join(piece) + b"]"), len(piece))
    return file


def read_header(chunks: Iterator[bytes]) -> dict[str, Any] | None:
    """The header alone; None if it is not whole."""
    try:
        return next((_header(body) for _, body in _frames(chunks)), None)
    except _Stop:
        return None


def _header(body: bytes) -> dict[str, Any]:
    metadata = _parsed(messages.GlobalMetadata, body, 0)
    header = {attr["name"]: attr["value"] for attr in _plain(messages.attributes(metadata))}
    if isinstance(mark := header.get("et_tui"), str):  # An attribute cannot hold an object.
        with suppress(msgspec.DecodeError):
            header["et_tui"] = msgspec.json.decode(mark, type=dict[str, str])
    return header | ({"version": metadata.version} if metadata.version else {})


class _Stop(Exception):
    """Holds the problem and the position."""


def _frames(chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each message's position and body."""
    buffer, at, dropped = b"", 0, 0
    while True:
        try:
            size, start = varint(buffer, at)
        except IndexError:
            size, start = 1, len(buffer)
        if size > limits.EVENT_BYTES:
            raise _Stop(DAMAGED, dropped + at)
        if start + size <= len(buffer):
            yield dropped + at, buffer[start : start + size]
            at = start + size
        elif (chunk := next(chunks, None)) is not None:
            buffer, at, dropped = buffer[at:] + chunk, 0, dropped + at
        elif at < len(buffer):
            raise _Stop(CUT_OFF, dropped + at)
        else:
            return


def _parsed(message: Any, body: bytes, position: int) -> Any:
    try:
        return message.FromString(body)
    except (messages.DecodeError, UnicodeDecodeError):
        raise _Stop(DAMAGED, position) from None


def _plain(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _entry(node: Any, problems: Problems) -> tuple[dict[str, Any], ChakraRecord]:
    attrs = messages.attributes(node)
    values = {attr["name"]: attr["value"] for attr in attrs}
    record = ChakraRecord(
        *(node.id, node.name, node.type, list(node.ctrl_deps), list(node.data_deps)),
        *(node.start_time_micros, node.duration_micros),
        {key: values[key] for key in _SHAPING & values.keys()},
    )
    entry = {"id": node.id, "name": node.name, "attrs": attrs, "node_type": node.type}
    entry |= {"control_deps": record.ctrl_deps, "data_deps": record.data_deps}
    entry |= {"start_time_micros": record.start} if record.start else {}
    entry |= {"duration_micros": record.duration} | _as_collective(node.type, values)
    for side in ("inputs", "outputs"):
        if node.HasField(side):
            texts = [getattr(getattr(node, side), part) for part in IO_PARTS]
            parsed = [_literal(text) for text in texts]
            entry[side] = dict(zip(IO_PARTS, parsed, strict=True))
            if any(str(value) != text for value, text in zip(parsed, texts, strict=True)):
                entry[side]["as_written"] = texts
            if any(text and value is None for value, text in zip(parsed, texts, strict=True)):
                problems.add(UNREAD_ARGUMENTS, f"at node {node.id}")
    return entry, record


def _as_collective(node_type: int, attrs: dict[str, Any]) -> dict[str, Any]:
    """Chakra's facts about communication, under the names that an ET gives them."""
    if node_type == NodeType.SEND:
        return {"collective_name": "send", "dst_rank": attrs.get("comm_dst")}
    if node_type == NodeType.RECEIVE:
        return {"collective_name": "recv", "src_rank": attrs.get("comm_src")}
    kind = attrs.get("comm_type")
    if isinstance(kind, int) and 0 <= kind < len(COMM_TYPES):
        return {"collective_name": COMM_TYPES[kind]}
    return {}


@lru_cache(maxsize=4096)
def _literal(text: str) -> Any:
    """The value of a Python literal, as far as JSON can hold it; None if it is not one."""
    try:
        if '"' not in text and "\\" not in text:  # Nearly always, and then it is almost JSON.
            parts = text.split("'")
            parts[::2] = _CONSTANT.sub(_json_constant, "'".join(parts[::2])).split("'")
            return _within_limit(msgspec.json.decode('"'.join(parts)))
    except (msgspec.DecodeError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return _within_limit(_plain(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
        return None


def _json_constant(found: re.Match[str]) -> str:
    return _CONSTANTS[found[0]]


def _within_limit(value: Any) -> Any:
    level = [value]
    for _ in range(limits.NESTING):
        level = [item for each in level if isinstance(each, list) for item in each]
        if not level:
            return value
    return None
