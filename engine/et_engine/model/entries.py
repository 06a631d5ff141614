"""The trace's own text, kept compressed in pieces so that any entry can be decoded on demand."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard

from et_engine.arrays.types import Ints
from et_engine.base import limits
from et_engine.base.raw_json import raw_entries

T = TypeVar("T")

"""The text of each entry of a JSON array."""
_FIELDS = msgspec.json.Decoder(dict[str, Any])


@dataclass(frozen=True)
class FilePieces:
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

    def raw(self, positions: Ints | Sequence[int]) -> Iterator[tuple[int, msgspec.Raw]]:
        """Yield (index into `positions`, JSON text) in file order, skipping negative positions."""
        for indices, texts in self.by_piece(positions):
            yield from zip(indices, texts, strict=True)

    def by_piece(
        self, positions: Ints | Sequence[int]
    ) -> Iterator[tuple[list[int], list[msgspec.Raw]]]:
        """As `raw`, with the entries of one piece together."""
        wanted = np.asarray(positions, np.int64)
        order = np.argsort(wanted, kind="stable")
        order = order[wanted[order] >= 0]
        numbers = np.searchsorted(self._firsts, wanted[order], side="right") - 1
        within = wanted[order] - self._firsts[numbers]
        bounds = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1)).tolist()
        for first, stop in pairwise(bounds):
            entries = self._entries(int(numbers[first]))
            yield order[first:stop].tolist(), [entries[row] for row in within[first:stop].tolist()]

    def fields(self, positions: Ints | Sequence[int]) -> list[dict[str, Any]]:
        """The entries at `positions` as plain dictionaries; empty for a negative position."""
        found: list[dict[str, Any]] = [{} for _ in range(len(positions))]
        for index, text in self.raw(positions):
            try:
                found[index] = _FIELDS.decode(text)
            except msgspec.DecodeError:  # A number beyond a double, which only `json` accepts.
                found[index] = json.loads(bytes(text))
            except RecursionError:
                raise limits.nested_too_deeply() from None
        return found

    def decode(self, positions: Ints | Sequence[int], entry: type[T]) -> list[T | None]:
        """The entries as `entry`, a Struct of the few fields wanted; None where one is unfit."""
        decode = msgspec.json.Decoder(entry).decode
        found: list[T | None] = [None] * len(positions)
        for index, text in self.raw(positions):
            try:
                found[index] = decode(text)
            except msgspec.DecodeError:
                continue
            except RecursionError:
                raise limits.nested_too_deeply() from None
        return found

    def _entries(self, piece: int) -> list[msgspec.Raw]:
        last, entries = self._last
        if piece != last:
            number = int(np.searchsorted(self._first_pieces, piece, side="right")) - 1
            run, row = self._runs[number], piece - self._first_pieces[number]
            start, end = run.offsets[row : row + 2].tolist()
            entries = raw_entries(zstandard.decompress(run.read(start, end - start)))
            self._last = piece, entries
        return entries


def value_in(text: bytes) -> Any:
    """The value of some JSON; None if it has none."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def list_in(text: bytes) -> list[Any]:
    """As `value_in`, for a list; empty for anything else."""
    return value if isinstance(value := value_in(text), list) else []
