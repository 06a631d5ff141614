"""Cut a run of JSON entries into pieces, and decode those.

A piece ends at a guessed boundary between two entries. The decoder confirms the guess, since a cut
inside a string or a nested object does not parse.
"""

import gc
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, Generic, TypeVar

import msgspec
import zstandard

from et_engine import processes
from et_engine.errors import TraceError
from et_engine.readers import limits

T = TypeVar("T")
Block = Sequence[bytes | memoryview]
"""Text in parts, which spares the copy that would join them."""

PIECE = 1 << 16
"""Small enough to stay in the processor's cache, and to unpack for the sake of one entry."""

# The exception is for the list of attributes within a node of an Execution Trace.
BOUNDARY = re.compile(
    rb'\}\s*+,\s*+(?=\{\s*+")(?!\{\s*+"name"\s*+:\s*+"[^"]*+"\s*+,\s*+"type"\s*+:)'
)
raw_entries = msgspec.json.Decoder(list[msgspec.Raw]).decode
"""The text of each entry of a JSON array."""


class Decoder(Generic[T]):
    """Decodes an array of `entry`.

    `usual` is a type that is quicker to decode, and that all the entries of most pieces fit. It
    stands in for `entry`, and may ignore fields that are not needed.
    """

    def __init__(self, entry: type[T], usual: object = None) -> None:
        self._any = _of_arrays(entry, strict=False)
        self._usual = _of_arrays(usual, strict=True) if usual else None

    def decode(self, text: bytes) -> list[T]:
        """Raises a ValueError for anything that needs repair."""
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


def as_array(text: bytes, start: int, end: int) -> bytes:
    return b"".join((b"[", memoryview(text)[start:end], b"]"))


def split(block: bytes, decoder: Decoder[T]) -> Iterator[tuple[bytes, list[T]]]:
    """The pieces of `block`, which is whole entries. Raises a ValueError if any does not parse."""
    start = 0
    while start < len(block):
        boundary = BOUNDARY.search(block, start + PIECE)
        text = as_array(block, start, boundary.start() + 1 if boundary else len(block))
        yield text, decoder.decode(text)
        start = boundary.end() if boundary else len(block)


def compressor() -> Callable[[bytes], bytes]:
    return zstandard.ZstdCompressor(level=-2).compress


def send(pipe: IO[bytes], parts: Block) -> None:
    """Send the parts as one message."""
    pipe.write(sum(map(len, parts)).to_bytes(8))
    pipe.writelines(parts)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """The next message; empty once the other end has gone."""
    size = int.from_bytes(pipe.read(8))
    message = pipe.read(size)
    return message if len(message) == size else b""


def serve(decoder: Decoder[T], pack: Callable[[Iterator[tuple[bytes, list[T]]]], object]) -> None:
    """Answer each block on standard input with its batch, or with nothing if it needs repair."""
    processes.keep_pages()
    gc.disable()  # Nothing here makes a cycle.
    while block := receive(sys.stdin.buffer):
        try:
            answer = msgspec.msgpack.encode(pack(split(block, decoder)))
        except (ValueError, OverflowError, TraceError):
            answer = b""
        send(sys.stdout.buffer, [answer])
