"""Cut a run of JSON entries into pieces, and decode those.

A piece ends at a guessed boundary between two entries. The decoder confirms the guess, since a cut
inside a string or a nested object does not parse.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
import zstandard

from et_engine.base import limits
from et_engine.base.errors import TraceError
from et_engine.base.raw_json import raw_entries

T = TypeVar("T")
B = TypeVar("B")
Block = Sequence[bytes | memoryview]
"""Text in parts, which spares the copy that would join them."""

PIECE = 1 << 16
"""Small enough to stay in the processor's cache, and to unpack for the sake of one entry."""

# The exception is for the list of attributes within a node of an Execution Trace.
BOUNDARY = re.compile(
    rb'\}\s*+,\s*+(?=\{\s*+")(?!\{\s*+"name"\s*+:\s*+"[^"]*+"\s*+,\s*+"type"\s*+:)'
)


class Decoder(Generic[T]):
    """Decodes an array of `entry`.

    `usual` is a type that is quicker to decode, and that all the entries of most pieces fit. It
    stands in for `entry`, and may ignore fields that are not needed.
    """

    def __init__(self, entry: type[T], usual: object = None) -> None:
        self._types = entry, usual
        self._any = _of_arrays(entry, strict=False)
        self._usual = _of_arrays(usual, strict=True) if usual else None

    def __reduce__(self) -> tuple[object, ...]:
        return Decoder, self._types

    def decode(self, text: bytes) -> list[T]:
        """Raises a ValueError for anything that needs repair."""
        if limits.has_too_many_values(text):
            raise limits.too_many_values()
        if not text.isascii():
            text.decode()  # msgspec does not look at the encoding of the fields that it skips.
        try:
            return self._typed(text)
        except RecursionError:
            raise limits.nested_too_deeply() from None

    def _typed(self, text: bytes) -> list[T]:
        if not self._usual:
            return self._any(text)
        with suppress(msgspec.ValidationError):
            return self._usual(text)
        try:
            return self._any(text)
        except msgspec.ValidationError:  # Whether an entry fits must not depend on its neighbours.
            if len(entries := raw_entries(text)) < 2:
                raise
            return [self._typed(b"[%b]" % entry)[0] for entry in entries]


def _of_arrays(entry: object, *, strict: bool) -> Callable[[bytes], list[Any]]:
    return msgspec.json.Decoder(list[entry], strict=strict).decode  # type: ignore[valid-type]


def as_array(text: bytes | memoryview, start: int, end: int) -> bytes:
    return b"".join((b"[", memoryview(text)[start:end], b"]"))


def split(block: bytes | memoryview, decoder: Decoder[T]) -> Iterator[tuple[bytes, list[T]]]:
    """The pieces of `block`, which is whole entries. Raises a ValueError if any does not parse."""
    start = 0
    while start < len(block):
        boundary = BOUNDARY.search(block, start + PIECE)
        text = as_array(block, start, boundary.start() + 1 if boundary else len(block))
        yield text, decoder.decode(text)
        start = boundary.end() if boundary else len(block)


def compressor() -> Callable[[bytes], bytes]:
    return zstandard.ZstdCompressor(level=-2).compress


def decode_block(
    decoder: Decoder[T],
    pack: Callable[[Iterator[tuple[bytes, list[T]]]], B],
    block: bytes | memoryview,
) -> B | None:
    """A worker's task: the batch of a block, or None if the block needs repair or is refused."""
    try:
        return pack(split(block, decoder))
    except (ValueError, OverflowError, TraceError):
        return None
