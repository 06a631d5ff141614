"""A trace within an input, and the traces that make up one recording of a rank."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from et_engine.base.progress import Progress, silent
from et_engine.base.reading_options import ReadingOptions
from et_engine.model.table import RankTables
from et_engine.model.trace import RankTrace
from et_engine.store import cache, results
from et_engine.store.index import IndexFile, IndexWriter, Part, Role
from et_engine.store.tables import open_table

_RANK_IN_NAME = re.compile(
    r"(?:rank|worker|_eg|_et|\bTP)[-_.]?(\d{1,6})(?!\d)|\.(\d{1,6})\.et\b", re.IGNORECASE
)
_REPLICA_IN_NAME = re.compile(r"(?<![a-z0-9])dp[-_]?(\d{1,4})(?![a-z0-9])", re.IGNORECASE)
_FRONT_END = ".async_llm."  # vLLM's, after the name of the host and the pid.


@dataclass(frozen=True)
class Source:
    """One trace, within an input that may hold several."""

    indexed: cache.IndexedInput
    part: Part
    digest: bytes | None = field(default=None, compare=False)
    """Its summary, if the process that indexed it made one."""
    given_rank: int | None = None
    """Its rank in the job, if its format does not know that and other files lie beside it."""

    @property
    def label(self) -> str:
        return PurePosixPath(self.part.member).name or self.indexed.path.name

    @property
    def pids(self) -> set[str]:
        return {track.pid for track in self.part.tracks if not track.is_stream}

    @cached_property
    def rank(self) -> int | None:
        """The rank that the file states, or else that its name or folder suggests."""
        if self.given_rank is not None:
            return self.given_rank
        if self.part.rank is not None:
            return self.part.rank
        return None if self.is_front_end else rank_in_name(self.part.member or self.indexed.path)

    @property
    def replica(self) -> int | None:
        """The data-parallel replica that its name gives, as a server writes it."""
        found = _REPLICA_IN_NAME.search(self.label)
        return int(found[1]) if found else None

    @property
    def folder(self) -> str:
        return str((self.indexed.path.absolute() / self.part.member).parent)

    @property
    def has_streams(self) -> bool:
        return any(track.is_stream for track in self.part.tracks)

    @property
    def is_front_end(self) -> bool:
        """Whether it is named as the process of a server that only takes requests."""
        return _FRONT_END in self.label and not self.has_streams

    @property
    def span(self) -> tuple[int, int]:
        """Its first start and last end, on the clock of its machine."""
        start, end = self.part.span or (0, 0)
        base = self.part.metadata.base_ns
        return base + start, base + end

    def overlaps(self, other: "Source") -> bool:
        return self.span[0] < other.span[1] and other.span[0] < self.span[1]

    @property
    def world_size(self) -> int:
        """How many ranks the file says that its job had; 0 if it does not."""
        return self.part.metadata.world_size or 0

    @property
    def has_tree(self) -> bool:
        return self.part.role is not Role.NO_TREE

    @property
    def export(self) -> str | None:
        return self.part.metadata.export

    def store(self) -> IndexFile:
        """Open the index, which is built anew if it stayed on another machine."""
        indexed = self.indexed
        is_here = indexed.location or indexed.in_memory is not None
        if not is_here:
            indexed = cache.index(indexed.path, write_index, silent, indexed.options)
        return indexed.open(write_index)

    def table(self, rank: int, store: IndexFile) -> RankTables:
        # From the store itself: one rebuilt from a recompressed file has other offsets.
        part = store.catalogue.parts[self.indexed.catalogue.parts.index(self.part)]
        return open_table(store, part, rank, self.label, self.indexed.location)

    def trace(self) -> RankTrace:
        """This file alone, as rank 0."""
        return RankTrace(self.table(0, self.store()), self.label, [], results.cached_frame)


@dataclass(frozen=True)
class Recording:
    """A trace, and the ETs of its process. Linking shares these out among the rank's traces."""

    main: Source
    et: Source | None = None
    is_capture: bool = False
    """It shows the run's CUDA graphs being captured, and is no part of the run itself."""
    more_ets: tuple[Source, ...] = ()
    """Where the process left more ETs than traces."""
    first_rank: int = 0
    """The job's number for the rank that its replica calls 0."""
    first_step: int = 0
    """The number of the rank's first step, if the profiler gave it none."""

    @property
    def sources(self) -> list[Source]:
        return [self.main, self.et, *self.more_ets] if self.et else [self.main]


def write_index(
    file: IO[bytes],
    size: int,
    source: str,
    out: IndexWriter,
    progress: Progress,
    options: ReadingOptions,
) -> None:
    from et_engine.formats import indexing  # A warm start needs none of the readers.

    indexing.write_index(file, size, source, out, progress, options)


def rank_in_name(name: str | Path) -> int | None:
    """The rank that a file's name, or that of its folder, suggests."""
    path = PurePosixPath(name)
    found = _RANK_IN_NAME.search(path.name) or _RANK_IN_NAME.fullmatch(path.parent.name)
    return int(found[1] or found[2]) if found else None
