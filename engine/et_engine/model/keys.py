"""The keys under which users' bookmarks, runs and paths are stored: one for each trace file.

A key depends on the file's bytes alone, so what is stored follows the file into any company, and
outlasts a reader that builds another tree of it.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import msgspec


class KeyedFile(msgspec.Struct, frozen=True, eq=False):
    """A file of an open rank."""

    key: str
    identity: str
    """Of its table as it is built today. Only version 1 of the formats was keyed on this."""
    path: Path
    stated_rank: int | None
    named_rank: int | None
    """The stated one, or else the one that its name suggests."""
    has_times: bool
    size: int
    span: tuple[int, int] | None
    base_ns: int
    """The moment from which it counts its times."""
    is_capture: bool = False
    is_fused: bool = False
    """Whether the file holds other ranks too."""
    ets: tuple[KeyedFile, ...] = ()
    """The Execution Traces that were opened with it."""


class StoredFile(msgspec.Struct, frozen=True):
    """Where a file lay among some ids and times. Less these offsets, they are the file's own."""

    key: str
    rank: int
    first_id: int
    size: int
    shift_ns: int
    et_keys: tuple[str, ...] = ()

    @property
    def ids(self) -> range:
        return range(self.first_id, self.first_id + self.size)


class RankKeys(msgspec.Struct, frozen=True, eq=False):
    """The files of a rank, in the order of their ids."""

    rank: int = 0
    files: tuple[KeyedFile, ...] = ()
    base_ns: int = 0
    """The moment from which the job counts its times."""
    twins: Mapping[str, tuple[int, ...]] = msgspec.field(default_factory=dict)
    """For a key or an identity that several ranks have, those ranks."""
    company: tuple[tuple[int, tuple[KeyedFile, ...]], ...] = ()
    """The job's first ranks with their files, from which a migration works out former keys."""

    @property
    def with_ets(self) -> list[KeyedFile]:
        return [each for file in self.files for each in (file, *file.ets)]

    def placed(self, first_id: int = 0) -> tuple[StoredFile, ...]:
        """Where each file lies, if the rank's ids begin at `first_id`."""
        placed = []
        for file in self.files:
            shift, ets = file.base_ns - self.base_ns, tuple(et.key for et in file.ets)
            placed.append(StoredFile(file.key, self.rank, first_id, file.size, shift, ets))
            first_id += file.size
        return tuple(placed)

    def owns(self, key: str, rank: int) -> bool:
        """Whether what was stored under one of its keys, as of `rank`, is this rank's.

        Only the rank tells apart files that are copies of each other.
        """
        twins = self.twins.get(key, (self.rank,))
        return self.rank == (rank if rank in twins else twins[0])
