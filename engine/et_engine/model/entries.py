"""The trace's own text, kept compressed in pieces so that any entry can be decoded on demand."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeVar, cast

import msgspec
import numpy as np
import zstandard

from et_engine.arrays.types import Ints
from et_engine.base import limits
from et_engine.base.raw_json import raw_entries

T = TypeVar("T")

_decode = msgspec.json.Decoder().decode


class FilePieces(msgspec.Struct, frozen=True):
    """The pieces of one file: where each starts and ends, in bytes and in entries."""

    read: Callable[[int, int], bytes]
    offsets: Ints
    firsts: Ints


class Entries:
    """Entries by position. The text of several files can be joined, one after another."""

    def __init__(self, runs: Sequence[FilePieces] = ()) -> None:
        self._runs = list(runs)
        bases = np.cumsum([0] + [int(run.firsts[-1]) for run in runs])
        self._count = int(bases[-1])
        self._firsts = np.concatenate(
            [run.firsts[:-1] + base for run, base in zip(runs, bases, strict=False)] + [bases[-1:]]
        )
        self._first_pieces = np.cumsum([0] + [len(run.firsts) - 1 for run in runs])
        self._last: tuple[int, list[msgspec.Raw]] = (-1, [])

    @classmethod
    def joined(cls, texts: Sequence["Entries"]) -> "Entries":
        return cls([run for text in texts for run in text._runs])

    def __len__(self) -> int:
        return self._count

    def excerpt(self, positions: Ints) -> tuple["Entries", Ints]:
        """A copy of the pieces that hold these entries, to pickle, and their positions in it."""
        numbers = np.searchsorted(self._firsts, positions, side="right") - 1
        pieces, which = np.unique(numbers, return_inverse=True)
        packed = [self._packed(piece) for piece in pieces.tolist()]
        offsets = np.cumsum([0, *map(len, packed)])
        firsts = np.append(0, np.cumsum(self._firsts[pieces + 1] - self._firsts[pieces]))
        copy = Entries([FilePieces(partial(_cut, b"".join(packed)), offsets, firsts)])
        return copy, positions - self._firsts[numbers] + firsts[which]

    def raw(self, positions: Ints | Sequence[int]) -> Iterator[tuple[int, msgspec.Raw]]:
        """Yield (index into `positions`, JSON text) in file order, skipping negative positions."""
        for indices, texts in self.by_piece(positions):
            yield from zip(indices, texts, strict=True)

    def by_piece(
        self, positions: Ints | Sequence[int]
    ) -> Iterator[tuple[list[int], list[msgspec.Raw]]]:
        """As `raw`, with the entries of one piece together."""
        for piece, indices, rows in self._grouped(positions):
            entries = self._entries(piece)
            yield indices, [entries[row] for row in rows]

    def fields(self, positions: Ints | Sequence[int]) -> list[dict[str, Any]]:
        """The entries at `positions` as plain dictionaries; empty for a negative position."""
        found: list[dict[str, Any]] = [{} for _ in range(len(positions))]
        for index, text in self.raw(positions):
            found[index] = decoded(text)
        return found

    def decode(self, positions: Ints | Sequence[int], entry: type[T]) -> list[T | None]:
        """The entries as `entry`, a Struct of the few fields wanted; None where one is unfit."""
        decode_one, decode_all = _decoders(cast(Any, entry))
        found: list[T | None] = [None] * len(positions)
        all_fit = True
        for piece, indices, rows in self._grouped(positions):
            # Where most of a piece is wanted, one pass over it beats splitting it first.
            whole = None
            if all_fit and 2 * len(rows) > self._firsts[piece + 1] - self._firsts[piece]:
                whole = _if_fit(decode_all, self._text(piece))
                all_fit = whole is not None
            if whole is not None:
                for index, row in zip(indices, rows, strict=True):
                    found[index] = whole[row]
            else:
                texts = self._entries(piece)
                for index, row in zip(indices, rows, strict=True):
                    found[index] = _if_fit(decode_one, texts[row])
        return found

    def _grouped(
        self, positions: Ints | Sequence[int]
    ) -> Iterator[tuple[int, list[int], list[int]]]:
        """Each piece that is wanted, with indices into `positions` and their rows within it."""
        wanted = np.asarray(positions, np.int64)
        order = np.argsort(wanted, kind="stable")
        order = order[wanted[order] >= 0]
        numbers = np.searchsorted(self._firsts, wanted[order], side="right") - 1
        within = wanted[order] - self._firsts[numbers]
        bounds = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1)).tolist()
        for first, stop in pairwise(bounds):
            yield int(numbers[first]), order[first:stop].tolist(), within[first:stop].tolist()

    def _entries(self, piece: int) -> list[msgspec.Raw]:
        last, entries = self._last
        if piece != last:
            entries = raw_entries(self._text(piece))
            self._last = piece, entries
        return entries

    def _text(self, piece: int) -> bytes:
        return zstandard.decompress(self._packed(piece))

    def _packed(self, piece: int) -> bytes:
        number = int(np.searchsorted(self._first_pieces, piece, side="right")) - 1
        run, row = self._runs[number], piece - self._first_pieces[number]
        start, end = run.offsets[row : row + 2].tolist()
        return run.read(start, end - start)


def _cut(data: bytes, offset: int, size: int) -> bytes:
    return data[offset : offset + size]


@cache
def _decoders(entry: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return msgspec.json.Decoder(entry).decode, msgspec.json.Decoder(list[entry]).decode


def _if_fit(decode: Callable[..., Any], text: bytes | msgspec.Raw) -> Any:
    try:
        return decode(text)
    except msgspec.DecodeError:
        return None
    except RecursionError:
        raise limits.nested_too_deeply() from None


def decoded(text: bytes | msgspec.Raw) -> Any:
    """The value of an entry's text, or of a part of it."""
    try:
        return _decode(text)
    except msgspec.DecodeError:  # A number beyond a double, which only `json` accepts.
        return json.loads(bytes(text))
    except RecursionError:
        raise limits.nested_too_deeply() from None


def value_in(text: bytes) -> Any:
    """The value of some JSON; None if it has none."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def list_in(text: bytes) -> list[Any]:
    """As `value_in`, for a list; empty for anything else."""
    return value if isinstance(value := value_in(text), list) else []
