"""Find the traces among the paths given, pair ETs with Kineto traces, and number the ranks."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from et_engine.base import limits
from et_engine.base.errors import TraceError
from et_engine.base.progress import Progress
from et_engine.base.words import some, spell
from et_engine.job.consistency import rival_worlds
from et_engine.model.metadata import MOST_RANKS
from et_engine.model.table import RankTables
from et_engine.model.trace import RankTrace
from et_engine.store import cache, results
from et_engine.store.index import IndexFile, IndexWriter, Part
from et_engine.store.tables import open_table

_RANK_IN_NAME = re.compile(
    r"(?:rank|worker|_eg|_et|\bTP)[-_.]?(\d{1,6})(?!\d)|\.(\d{1,6})\.et\b", re.IGNORECASE
)
_TRACE_HEAD = re.compile(rb'"traceEvents"|"schemaVersion"|"schema": *"\d|"ph": *"')
_MARKED_HEAD = re.compile(rb'et_tui.{1,12}"export"', re.DOTALL)
_MOST_SEEN, _MOST_PEEKED = 5000, 100
TRACE_SUFFIX = re.compile(r"\.(json|et)(\.gz|\.zst)?$")
_TO_LINK, _ALONE = ("et", "linked", "chakra"), ("linked", "chakra", "et")


@dataclass(frozen=True)
class Source:
    """One trace, within an input that may hold several."""

    indexed: cache.Indexed
    part: Part
    digest: bytes | None = field(default=None, compare=False)
    """Its summary, if the process that indexed it made one."""

    @property
    def label(self) -> str:
        return PurePosixPath(self.part.member).name or self.indexed.path.name

    @property
    def pids(self) -> set[str]:
        return {track.pid for track in self.part.tracks if not track.is_stream}

    @cached_property
    def rank(self) -> int | None:
        """The rank that the file states, or else that its name or folder suggests."""
        if self.part.rank is not None:
            return self.part.rank
        return rank_in_name(self.part.member or self.indexed.path)

    @property
    def world_size(self) -> int:
        """How many ranks the file says that its job had; 0 if it does not."""
        return self.part.metadata.world_size or 0

    @property
    def export(self) -> str | None:
        return self.part.metadata.export

    def store(self) -> IndexFile:
        """Open the index, which is built anew if it stayed on another machine."""
        indexed = self.indexed
        is_here = indexed.location or indexed.in_memory is not None
        return (indexed if is_here else cache.index(indexed.path, write_index)).open(write_index)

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

    @property
    def sources(self) -> list[Source]:
        return [self.main, self.et, *self.more_ets] if self.et else [self.main]


def write_index(
    file: IO[bytes], size: int, source: str, out: IndexWriter, progress: Progress
) -> None:
    from et_engine.formats import indexing  # A warm start needs none of the readers.

    indexing.write_index(file, size, source, out, progress)


def rank_in_name(name: str | Path) -> int | None:
    """The rank that a file's name, or that of its folder, suggests."""
    path = PurePosixPath(name)
    found = _RANK_IN_NAME.search(path.name) or _RANK_IN_NAME.fullmatch(path.parent.name)
    return int(found[1] or found[2]) if found else None


def files_in(folder: Path, depth: int) -> list[Path]:
    """The files that lie `depth` folders below `folder`, hidden ones aside, in natural order."""
    found = folder.glob("/".join(["[!.]*"] * (depth + 1)))
    files = list(itertools.islice((p for p in found if p.is_file()), limits.MEMBERS + 1))
    if len(files) > limits.MEMBERS:
        raise TraceError(f"{folder} holds more than {limits.MEMBERS:,} files.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def folders_of_traces(folder: Path, depths: range) -> list[Path]:
    """The folders at these depths below `folder` that seem to hold a trace, our exports aside."""
    below = (path for depth in depths for path in folder.glob("/".join(["[!.]*"] * (depth + 1))))
    named = (p for p in itertools.islice(below, _MOST_SEEN) if TRACE_SUFFIX.search(p.name))
    named = (p for p in named if not p.parent.samefile(folder))  # Through a link back to it.
    found: set[Path] = set()
    for path in itertools.islice((p for p in named if p.parent not in found), _MOST_PEEKED):
        if _begins_as_a_trace(path):
            found.add(path.parent)
    return sorted(found)


def _begins_as_a_trace(path: Path) -> bool:
    from et_engine.formats.archives import Unwrapper

    with suppress(OSError, TraceError):
        if path.is_file():
            with path.open("rb") as file:
                head = next((stream.head for stream in Unwrapper(file, lambda _: None)), b"")
            is_trace = ".et" in path.suffixes or _TRACE_HEAD.search(head) is not None
            return is_trace and not _MARKED_HEAD.search(head)
    return False


def pair_up(sources: Sequence[Source], warnings: list[str]) -> list[Recording]:
    """Give each Kineto trace the ET of its process. ETs stand alone only if there is no other."""
    timed = [source for source in sources if source.part.kind == "kineto"]
    spare = [source for source in sources if source.part.kind != "kineto"]
    # Kineto links best to the ET as recorded. Without it, a converted file has times to offer.
    spare = _one_form(spare, _TO_LINK if timed else _ALONE, warnings)
    if not timed:
        return [Recording(source) for source in spare]
    by_pid: dict[str, list[Source]] = defaultdict(list)
    for source in spare:
        for pid in source.pids:
            by_pid[pid].append(source)
    recordings, taken, timed_ranks = [], set[int](), {source.rank for source in timed}
    for source in timed:
        # Ranks on different hosts, or in containers, can share a pid.
        fitting = [et for pid in sorted(source.pids) for et in by_pid[pid] if id(et) not in taken]
        et = min(fitting, key=lambda et: et.rank != source.rank, default=None)
        if et and et.rank not in (None, source.rank) and et.rank in timed_ranks:
            et = None
        taken |= {id(et)} if et else set()
        recordings.append(Recording(source, et))
    spare = [source for source in spare if id(source) not in taken]
    if spare and not taken:
        raise TraceError(
            f"{spare[0].label} and {timed[0].label} are not from the same run: they come from "
            f"different processes (pid {_a_pid(spare[0].pids)} and {_a_pid(timed[0].pids)}).",
            "Open them one at a time.",
        )
    for et in spare:
        for at, each in enumerate(recordings):
            if each.et and each.et.pids == et.pids and each.et.rank == et.rank:
                recordings[at] = replace(each, more_ets=(*each.more_ets, et))
                break
        else:
            warnings.append(f"{et.label} has no Kineto trace of its own run, and was left out.")
    return recordings


def by_rank(recordings: Sequence[Recording], warnings: list[str]) -> dict[int, list[Recording]]:
    """Group recordings by rank. A rank can have several, from different stretches of time."""
    ranks: dict[int, list[Recording]] = {}
    unranked: dict[frozenset[str], list[Recording]] = {}
    spanning = {  # An ET over several profiler cycles lends its rank to each.
        (pid, step.step): each.et.rank
        for each in recordings
        if each.et and each.main.rank is None
        for pid in each.et.pids
        for step in each.et.part.steps
    }
    for recording in recordings:
        rank = recording.main.rank
        if rank is None and recording.et:
            rank = recording.et.rank
        elif rank is None:
            places = itertools.product(recording.main.pids, recording.main.part.steps)
            rank = next((spanning[p, s.step] for p, s in places if (p, s.step) in spanning), None)
        group = (
            unranked.setdefault(frozenset(recording.main.pids), [])
            if rank is None
            else ranks.setdefault(rank, [])
        )
        if twin := next((r for r in group if _clash(r.main, recording.main)), None):
            warnings.append(
                f"{recording.main.label} covers the same rank{'' if rank is None else f' ({rank})'}"
                f" and time as {twin.main.label}, and was left out as a duplicate."
            )
        else:
            group.append(recording)
    free = (rank for rank in itertools.count() if rank not in ranks)
    guessed = dict(zip(free, unranked.values(), strict=False))
    ranks |= guessed
    if guessed and len(ranks) > 1:
        warnings.insert(0, _say_guessed(guessed))
    for rank, group in ranks.items():
        group.sort(key=lambda recording: _span(recording.main.part))
        if not set.intersection(*(recording.main.pids for recording in group)) and len(group) > 1:
            labels = ", ".join(recording.main.label for recording in group)
            warnings.append(f"Rank {rank} joins files from different processes: {labels}.")
    return dict(sorted(ranks.items()))


def _say_guessed(guessed: dict[int, list[Recording]]) -> str:
    names = some([group[0].main.label for group in guessed.values()])
    states, it_is = ("state", "They are") if len(guessed) > 1 else ("states", "It is")
    return (
        f"These files may be unrelated runs: {names} {states} no rank. {it_is} shown as "
        f"{spell('rank', list(guessed))} of one job. Open one run at a time, or use `et-tui diff`."
    )


def add_captures(
    ranks: dict[int, list[Recording]], captures: Sequence[Source], warnings: list[str]
) -> None:
    """Put each capture trace after the files of its rank, if that rank is here."""
    added = 0
    for source in captures:
        rank = min(ranks) if source.rank is None and len(ranks) == 1 else source.rank
        if rank in ranks and source.part.kind == ranks[rank][0].main.part.kind == "kineto":
            ranks[rank].append(Recording(source, is_capture=True))
            added += 1
    if added:
        warnings.append(
            f"Graph captures were added ({added:,}). They name the ops behind graph kernels, "
            "and count in no total."
        )


def missing_ranks(recordings: dict[int, list[Recording]]) -> tuple[list[int], int]:
    """The ranks that the job had and that are not here, and how many it had in all."""
    sizes = [each.main.world_size for group in recordings.values() for each in group]
    world = max(sizes)
    if rival_worlds(sizes):
        return [], world
    if len(recordings) > 1:
        world = max(world, min(max(recordings) + 1, MOST_RANKS))
    return [rank for rank in range(world) if rank not in recordings], world


def say_missing(missing: list[int], world: int) -> str:
    verb = "are" if len(missing) > 1 else "is"
    return f"Of {world:,} ranks, {spell('rank', missing)} {verb} missing."


def _one_form(sources: list[Source], kinds: tuple[str, ...], warnings: list[str]) -> list[Source]:
    """Of an ET and the files converted from it, keep those of the first of `kinds`."""
    by_process: dict[frozenset[str], list[Source]] = defaultdict(list)
    for source in sorted(sources, key=lambda source: kinds.index(source.part.kind)):
        by_process[frozenset(source.pids)].append(source)
    kept, copies = [], []
    for source in sources:
        alike = by_process[frozenset(source.pids)]
        best = next(s for s in alike if s.rank == source.rank or None in (s.rank, source.rank))
        if best.part.kind == source.part.kind:
            kept.append(source)
        else:
            copies.append(source.label)
    if copies:
        warnings.append(f"Left out, as the same run in another format: {some(copies)}.")
    return kept


def _clash(a: Source, b: Source) -> bool:
    (a_start, a_end), (b_start, b_end) = _span(a.part), _span(b.part)
    return a.part.identity == b.part.identity or (a_start < b_end and b_start < a_end)


def _span(part: Part) -> tuple[int, int]:
    start, end = part.span or (0, 0)
    base = part.metadata.base_ns
    return base + start, base + end


def _a_pid(pids: set[str]) -> str:
    return max(pids, key=len, default="none")
