"""Stream the one long array of a JSON document, a piece at a time.

A piece that does not parse is read entry by entry instead, with repairs, so a clean file pays
nothing for them and one bad entry costs one piece.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec

from et_engine.base import limits
from et_engine.base.problems import CUT_OFF, ProblemKind, Problems, damage
from et_engine.formats.json import lines, pieces, repair
from et_engine.formats.json.pieces import BOUNDARY, Block, Decoder

T = TypeVar("T")

UNREADABLE = damage("unreadable-entry", "An entry could not be read, and was dropped")
WRONG_TYPE = damage("wrong-type", "A field had a value of the wrong type, and was ignored")
BAD_HEADER = damage("bad-header", "Text around the entries could not be read, and was ignored")

_ARRAY = re.compile(rb'"(traceEvents|nodes)"\s*+:\s*+\[')
_GAP = re.compile(rb"[\s,]*+")
# Where the text is damaged, the comma between two entries may be too.
_LOOSE_BOUNDARY = re.compile(BOUNDARY.pattern.replace(rb"\s*+,\s*+", rb"[\s,]*+", 1))
_ARRAY_END = re.compile(rb'\}(?=[\s,]*+\]\s*+(?:,\s*+"|\}?\s*+\Z))')
_FIELD_AT_FAULT = re.compile(r"at `\$\[0\]\.(\w+)(?:\.(\w+))?")
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_EMPTY_ENTRIES = re.compile(rb"(?:[\s,]*+\{\s*+\}){3,}+")
_LONG_ENTRY = 2048
_ANY = msgspec.json.Decoder(msgspec.Raw)
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")


class Document:
    """A JSON object with a `traceEvents` or `nodes` array, a bare array, or one event a line."""

    def __init__(self, chunks: Iterator[bytes], problems: Problems) -> None:
        self.header: dict[str, Any] = {}
        """The other top-level keys. Those after the array arrive when it has been read."""
        self._chunks, self._problems = chunks, problems
        self._buffer, self._at, self._dropped = b"", 0, 0
        self.ended = False
        self._commas_due = 0
        self._header_values = 0
        self._searched_to = 0
        self.array = self._find_array()
        """The array's key, "" for a bare array, or None if the text is neither."""

    def peek(self, size: int) -> bytes:
        """The text ahead."""
        self._fill(size)
        return self._buffer[self._at : self._at + size]

    def pieces(
        self, decoder: Decoder[T], size: int | None = None
    ) -> Iterator[tuple[bytes, list[T]]]:
        """Yield the entries in runs: a valid JSON array, and what it decodes to.

        With `size`, stop after about that many bytes; another call carries on from there.
        """
        first = self._position
        while (size is None or self._position < first + size) and self._skip_gap():
            self._fill(2 * pieces.PIECE)
            stop = self._position + pieces.PIECE
            piece = self._decode_to(self._end_of_piece(), decoder)
            if piece is None:
                texts = [self._next_entry(decoder)]
                while self._position < stop and self._skip_gap():
                    texts.append(self._next_entry(decoder))
                text = b"[" + b",".join(filter(None, texts)) + b"]"
                piece = text, decoder.decode(text)
            yield piece

    def take_block(self, size: int) -> tuple[Block, bytes] | None:
        """Move past about `size` bytes of entries, unchecked, for decoding elsewhere.

        Returns them and the comma that follows, or None if no boundary is in sight.
        """
        if not self._skip_gap():
            return None
        parts = []
        while len(self._buffer) - self._at <= size and (chunk := next(self._chunks, b"")):
            parts.append(memoryview(self._buffer)[self._at :])
            size -= len(parts[-1])
            self._dropped, self._buffer, self._at = self._dropped + len(self._buffer), chunk, 0
        self._fill(size + pieces.PIECE)
        boundary = BOUNDARY.search(self._buffer, self._at + size)
        if boundary is None:
            self.put_back(b"".join(parts))
            return None
        parts.append(memoryview(self._buffer)[self._at : boundary.start() + 1])
        self._at = boundary.end()
        return parts, boundary[0][1:]

    def put_back(self, text: bytes) -> None:
        """Undo `take_block`, given all that it has returned since some point."""
        self._dropped = self._position - len(text)
        self._buffer, self._at = text + self._buffer[self._at :], 0

    @property
    def _position(self) -> int:
        return self._dropped + self._at

    @property
    def _is_full(self) -> bool:
        return len(self._buffer) - self._at > limits.EVENT_BYTES

    def _note(self, kind: ProblemKind, position: int) -> None:
        self._problems.add(kind, f"at byte {position:,}")

    def _fill(self, size: int) -> bool:
        """Buffer `size` bytes ahead, as far as the input goes. False if none were added."""
        held = len(self._buffer) - self._at
        added: list[bytes] = []
        while held < size and (chunk := next(self._chunks, None)) is not None:
            added.append(chunk)
            held += len(chunk)
        if not any(added):
            return False
        self._buffer = b"".join([memoryview(self._buffer)[self._at :], *added])
        self._dropped, self._at = self._position, 0
        return True

    def _grow(self) -> bool:
        """Buffer more, for something that did not end within the buffer. False at the end."""
        if self._is_full:
            raise limits.event_too_large(self._position)
        return self._fill(min(4 * (len(self._buffer) - self._at), limits.EVENT_BYTES) + 1)

    def _find_array(self) -> str | None:
        first = self.peek(1 << 16).lstrip()[:1]
        if first == b"[":
            self._at = self._buffer.index(b"[") + 1
            return ""
        if found := lines.START.match(self.peek(1 << 16)):
            self.header = (found["header"] and self._read_fields(found["header"], 0)) or {}
            self._chunks = lines.as_entries(chain([self._buffer[found.end() :]], self._chunks))
            self._buffer, self._dropped = b"", found.end()
            return ""
        tried = 0
        while first == b"{" and tried < 100:
            for found in islice(_ARRAY.finditer(self._buffer), tried, tried + 100):
                tried += 1
                # A key nested within the header leaves brackets open, so its head does not parse.
                header = self._read_fields(self._buffer[: found.end()] + b"]}", 0)
                if header is None and found[1] == b"traceEvents":
                    self._note(BAD_HEADER, 0)
                elif header is None:
                    continue
                self.header = header or repair.salvaged(self._buffer[: found.start()])
                self.header.pop(found[1].decode(), None)
                self._at = found.end()
                return found[1].decode()
            if not self._grow_header():
                break
        return None

    def _grow_header(self) -> bool:
        if self._is_full:
            raise limits.header_too_large()
        return self._grow()

    def _read_fields(self, text: bytes, position: int) -> dict[str, Any] | None:
        """The object that is all of `text`, repaired if need be."""
        self._header_values += limits.values_in(text)
        if self._header_values > limits.EVENT_VALUES:
            raise limits.too_many_header_values()
        with suppress(ValueError, RecursionError):
            fields: dict[str, Any] = json.loads(text)
            return fields
        mender = repair.Mender(text, 0)
        with suppress(repair.Short, repair.Broken, ValueError):
            mended: dict[str, Any] = json.loads(mender.mend())
            if not text[mender.at :].strip():
                for what in sorted(mender.repairs, key=lambda kind: kind.text):
                    self._note(what, position)
                return mended
        return None

    def _read_tail(self) -> None:
        while self._grow_header():
            pass
        tail = self._buffer[self._at :].strip()
        if not self.array and not tail:
            return
        text = b"{" + tail.removeprefix(b",")
        if (fields := self._read_fields(text, self._position)) is None:
            is_closed = text.count(b"{") <= text.count(b"}")
            self._note(BAD_HEADER if is_closed else CUT_OFF, self._position)
        self.header |= repair.salvaged(text) if fields is None else fields

    def _skip_gap(self) -> bool:
        """Move to the next entry. False when the array is over."""
        while not self.ended:
            gap = _GAP.match(self._buffer, self._at)
            assert gap is not None
            following = self._buffer[gap.end() : gap.end() + 1]
            if not following and self._grow():
                continue
            if following and gap[0].count(b",") != (self._commas_due and following != b"]"):
                self._note(repair.COMMA, self._position)
            self._at, self._commas_due = gap.end(), 0
            if following not in b"]":
                return True
            self.ended = True
            if following:
                self._at += 1
                self._read_tail()
            else:
                self._note(CUT_OFF, self._position)
        return False

    def _end_of_piece(self) -> re.Match[bytes] | None:
        """The first boundary a piece ahead or, near the end of the file, the last there is."""
        found = BOUNDARY.search(self._buffer, self._at + pieces.PIECE)
        return found or max(
            BOUNDARY.finditer(self._buffer, self._at), key=re.Match.end, default=None
        )

    def _decode_to(
        self, boundary: re.Match[bytes] | None, decoder: Decoder[T]
    ) -> tuple[bytes, list[T]] | None:
        """Decode up to a boundary, and move there if that works."""
        return None if boundary is None else self._decode_until(boundary.start() + 1, decoder)

    def _decode_long_entry(self, decoder: Decoder[T]) -> tuple[bytes, list[T]] | None:
        """The entry ahead, if it is long and valid, though no guess found its end.

        Such is the last of a file, and one with a list of objects. Repairs are slow on those.
        """
        while self._buffer.startswith(b"{", self._at):
            try:
                _ANY.decode(memoryview(self._buffer)[self._at :])
                break
            except (msgspec.DecodeError, RecursionError) as error:
                if trailing := _TRAILING.search(str(error)):
                    end = self._at + int(trailing[1]) - 1
                    # A name with an unescaped `"}` can make the start of an entry look whole.
                    is_whole = end - self._at > _LONG_ENTRY and self._buffer[end] in b",]"
                    return self._decode_until(end, decoder) if is_whole else None
                if "truncated" not in str(error) or not self._grow():
                    break
        return None

    def _decode_until(self, end: int, decoder: Decoder[T]) -> tuple[bytes, list[T]] | None:
        text = pieces.as_array(self._buffer, self._at, end)
        try:
            entries = decoder.decode(text)
        except ValueError:
            return None
        self._at, self._commas_due = end, 1
        return text, entries

    def _next_entry(self, decoder: Decoder[T]) -> bytes:
        """Valid text for the entry ahead, or nothing if it has to be dropped."""
        position = self._position
        self._fill(pieces.PIECE)
        if empty := _EMPTY_ENTRIES.match(self._buffer, self._at):
            self._at, self._commas_due = empty.end(), 1
            self._note(UNREADABLE, position)
            return b""
        piece = self._decode_to(self._new_boundary(), decoder) or self._decode_long_entry(decoder)
        if piece:
            return piece[0][1:-1]
        self._fill(2 * repair.REACH)
        while True:
            mender = repair.Mender(self._buffer, self._at)
            try:
                if not self._buffer.startswith(b"{", self._at):
                    raise repair.Broken
                text = _without_wrong_types(mender.mend(), decoder, mender.repairs)
            except repair.Short:
                if self._grow():
                    continue
                return self._drop_entry(position, CUT_OFF)
            except repair.Broken:
                return self._drop_entry(position, UNREADABLE)
            self._at, self._commas_due = mender.at, 1
            for what in sorted(mender.repairs, key=lambda kind: kind.text):
                self._note(what, position)
            return text

    def _new_boundary(self) -> re.Match[bytes] | None:
        """The next boundary, unless it was tried for an earlier entry."""
        if self._position < self._searched_to:
            return None
        while not (boundary := _LOOSE_BOUNDARY.search(self._buffer, self._at)):
            if self._is_full or not self._grow():  # What fills it may be the header that follows.
                break
        self._searched_to = self._dropped + (boundary.start() if boundary else len(self._buffer))
        return boundary

    def _drop_entry(self, position: int, why: ProblemKind) -> bytes:
        rest = self._buffer, self._at
        if why != CUT_OFF and (end := _LOOSE_BOUNDARY.search(*rest) or _ARRAY_END.search(*rest)):
            self._at, self._commas_due = end.start() + 1, 1
        elif self._is_full:
            raise limits.event_too_large(position)
        else:
            self.ended, why = True, CUT_OFF
        self._note(why, position)
        return b""


def _without_wrong_types(text: bytes, decoder: Decoder[T], repairs: set[ProblemKind]) -> bytes:
    """The valid JSON object `text`, less the fields that do not fit the entry's type."""
    while True:
        try:
            decoder.decode(b"[" + text + b"]")
        except ValueError as error:
            path = _FIELD_AT_FAULT.search(str(error))
            repairs.add(WRONG_TYPE if path else UNREADABLE)
            if not path:
                return b""
            text = _without(text, *filter(None, path.groups()))
        else:
            return text


def _without(text: bytes | msgspec.Raw, key: str, *within: str) -> bytes:
    fields = _FIELDS.decode(text)
    value = fields.pop(key)
    if within:
        fields[key] = msgspec.Raw(_without(value, *within))
    return msgspec.json.encode(fields)
