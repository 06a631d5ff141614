"""Gather the flight recorder dumps of a job, and the stacks beside them, by rank."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import msgspec

from et_engine.base.errors import NotRecorded, TraceError
from et_engine.base.progress import Progress, silent
from et_engine.base.words import some
from et_engine.formats.archives import Unwrapper
from et_engine.formats.flight.stacks import main_stack
from et_engine.formats.indexing import peek_header
from et_engine.formats.registry import format_named
from et_engine.job.discover import files_in
from et_engine.job.reading import read_all
from et_engine.job.sources import Source
from et_engine.model.flight import MAX_RANKS, FlightDump
from et_engine.store import cache

FORMAT = "flight"
_STACKS = ".stacks.txt"
_FOLDER_DEPTH = 3
_RANK = re.compile(r".*rank[-_.]?(\d+)|.*?(\d+)\D*$", re.IGNORECASE)
_PACKING = re.compile(r"\.(gz|zst)$")
_HOW = "Run the job under `et-tui record`, or with TORCH_FR_BUFFER_SIZE=2000; see docs/hang.md."


@dataclass
class DumpedJob:
    dumps: dict[int, FlightDump]
    world_size: int
    written_ns: dict[int, int] = field(default_factory=dict)
    """When each dump's file was last changed, which is the only sign of when it was taken."""
    stacks: dict[int, list[str]] = field(default_factory=dict)
    """Where each rank's main thread was, innermost first."""
    warnings: list[str] = field(default_factory=list)


def open_dumps(
    paths: Sequence[Path],
    *,
    strict: bool = False,
    world_size: int = 0,
    progress: Progress = silent,
    already_read: Sequence[Source] = (),
) -> DumpedJob:
    """Read the dumps among these files, archives and folders, and no trace that lies beside them.

    The job has at least `world_size` ranks. A pipe cannot be read twice, hence `already_read`.
    """
    sources = [source for source in already_read if source.part.format == FORMAT]
    have = {source.indexed.path for source in sources}
    found = [
        file for path in paths for file in (_dumps_in(path, have) if path.is_dir() else [path])
    ]
    errors: list[TraceError] = []
    for reading in read_all([file for file in found if file not in have], None, progress).values():
        if isinstance(reading, TraceError):
            errors.append(reading)
        else:
            sources += [source for source in reading if source.part.format == FORMAT]
    for indexed in {id(source.indexed): source.indexed for source in sources}.values():
        skipped = indexed.catalogue.skipped
        errors += [TraceError(f"{name} {why.text}") for name, why in skipped if why.is_damage]
    if errors and (strict or not sources):
        raise TraceError(errors[0].message)
    if not sources:
        raise NotRecorded(f"{some([str(p) for p in paths])} holds no flight recorder dump.", _HOW)
    cache.trim_if_due(frozenset(source.indexed.location for source in sources))

    job = DumpedJob({}, world_size)
    if errors:
        job.warnings.append(f"Left out: {some([each.message for each in errors], between=' ')}")
    ranked = _by_rank(sources, job.warnings)
    for rank, source in sorted(ranked.items()):
        job.dumps[rank] = _dump_of(source)
        if not source.part.member and source.indexed.path.is_file():
            job.written_ns[rank] = source.indexed.path.stat().st_mtime_ns
    sizes = [dump.world_size for dump in job.dumps.values()]
    is_stated = any(sizes)
    for folder in {source.indexed.path.parent for source in ranked.values()}:
        if not is_stated:
            sizes.append(_world_size_of_traces(folder))
        for path in folder.glob(f"*{_STACKS}"):
            with suppress(OSError):
                if path.is_file() and (number := _rank_of(path.name)) is not None:
                    job.stacks[number] = main_stack(path)
    names = {_pattern(source.label) for source in ranked.values()}
    unread = [_rank_of(file.name) or 0 for file in found if _pattern(file.name) in names]
    job.world_size = max(world_size, *sizes, 1 + max([*job.dumps, *job.stacks, *unread]))
    return job


def _world_size_of_traces(folder: Path) -> int:
    """What a trace that `record` left beside the dumps says. Gloo's dumps do not."""
    trace = min(folder.glob("rank-*.kineto.json*"), default=None)
    header = peek_header(trace) if trace else None
    stated = format_named("kineto").metadata_of(header).world_size if header else None
    return min(stated or 0, MAX_RANKS)


def _dump_of(source: Source) -> FlightDump:
    return msgspec.json.decode(source.part.header, type=FlightDump)


def _dumps_in(folder: Path, known: set[Path]) -> list[Path]:
    """The dumps nearest the top, with the files named like them, which may be damaged ones."""
    for depth in range(_FOLDER_DEPTH):
        files = files_in(folder, depth)
        if names := {_pattern(f.name) for f in _one_of_each(files, known)}:
            return [file for file in files if _pattern(file.name) in names]
    # Reading these will say what is wrong with them.
    return [file for file in files_in(folder, 0) if _head(file).startswith(b"\x80")]


def _one_of_each(files: list[Path], known: set[Path]) -> Iterable[Path]:
    """One dump for each way in which the dumps among `files` are named."""
    found = set()
    for file in files:
        if (pattern := _pattern(file.name)) not in found and (
            file in known or format_named(FORMAT).resembles(_head(file))
        ):
            found.add(pattern)
            yield file


def _head(path: Path) -> bytes:
    with suppress(OSError, TraceError), path.open("rb") as file:
        return next((stream.head for stream in Unwrapper(file, lambda _: None)), b"")
    return b""


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "#", _PACKING.sub("", name))


def _rank_of(name: str) -> int | None:
    """The number after `rank`, or else the last one."""
    found = _RANK.match(name)
    rank = int(found[1] or found[2]) if found else MAX_RANKS
    return rank if rank < MAX_RANKS else None


def _without_rank(name: str) -> str:
    found = _RANK.match(name)
    return (
        name[: found.start(found.lastindex or 0)] + _pattern(name[found.end() :]) if found else name
    )


def _by_rank(sources: list[Source], warnings: list[str]) -> dict[int, Source]:
    """One dump for each rank. Of several sets, that with the latest call."""
    sets: dict[tuple[str, str], dict[int, Source]] = {}
    for source in sources:
        folder = PurePosixPath(source.folder).name
        rank = _rank_of(source.label)
        if rank is None and "rank" in folder.lower():
            rank = _rank_of(folder)
        if rank is None and len(sources) > 1:
            raise TraceError(
                f"The name of {source.label} does not give its rank, and a dump does not hold it.",
                "End each dump's name with its rank, as PyTorch does.",
            )
        named = _without_rank(source.label)
        sets.setdefault((source.folder, named), {})[rank or 0] = source
    ranked: dict[int, Source] = {}
    for each in sets.values():
        ranked |= each
    if len(ranked) == len(sources):
        return ranked
    return _latest(sources, sets, warnings)


def _latest(
    sources: list[Source], sets: dict[tuple[str, str], dict[int, Source]], warnings: list[str]
) -> dict[int, Source]:
    def last_call_ns(each: dict[int, Source]) -> int:
        calls = (call for source in each.values() for call in _dump_of(source).calls[-1:])
        return max((call.created_ns for call in calls), default=0)

    ranked: dict[int, Source] = {}
    for each in sorted(sets.values(), key=last_call_ns, reverse=True):
        if ranked.keys().isdisjoint(each):
            ranked |= each
    used = {id(source) for source in ranked.values()}
    rest = [source.label for source in sources if id(source) not in used]
    warnings.append(f"Left out, as earlier dumps of the same ranks: {some(rest)}.")
    return ranked
