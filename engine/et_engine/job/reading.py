"""Index many files at once. `read` is the work for one file, wherever that runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from et_engine.base.errors import WHAT_WE_READ, TraceError, exhaustion
from et_engine.base.problems import ProblemKind, Unreadable, oddity
from et_engine.base.progress import Progress, silent
from et_engine.base.reading_options import AS_RECORDED, ReadingOptions
from et_engine.job.sources import Source, write_index
from et_engine.store import cache
from et_engine.workers.tasks import executor_for, map_in_order

if TYPE_CHECKING:
    from concurrent.futures import Executor

Reading = list[Source] | TraceError
"""The traces in a file, or why there are none."""
MakeDigest = Callable[[Source], bytes]
"""Sums up one rank. It must be a module's own function, so that a worker can call it."""

_NO_FILES = oddity("not-a-trace", "holds no trace.")
_BYTES_A_SECOND = 100e6
_COMPRESSION = 15
_SECONDS_A_FILE = 0.02


def read(
    path: Path,
    digest: MakeDigest | None = None,
    remote: bool = False,
    progress: Progress = silent,
    options: ReadingOptions = AS_RECORDED,
) -> Reading:
    """Index a file. With `digest`, also sum up each rank in it while its pages are at hand."""
    try:
        indexed = cache.index(path, write_index, progress, options)
        sources = _sources(indexed)
        if digest and isinstance(sources, list):
            sources = [replace(s, digest=digest(s)) if s.has_tree else s for s in sources]
        if remote:
            indexed.in_memory = None  # Only summaries travel.
            cache.trim_if_due(frozenset([indexed.location]))  # Nobody else does on this machine.
    except TraceError as error:
        if exhausted := exhaustion(error):
            raise exhausted from None
        return error
    return sources


def read_all(
    paths: Sequence[Path],
    cluster: "Executor | None",
    progress: Progress,
    digest: MakeDigest | None = None,
    options: ReadingOptions = AS_RECORDED,
) -> dict[Path, Reading]:
    """Read each file: from the cache, on the cluster, in local processes or here."""
    readings: dict[Path, Reading] = {}
    files = [path for path in dict.fromkeys(paths) if path != cache.STDIN and path.is_file()]
    if cluster:
        readings |= _read_on(cluster, files, progress, options, digest=digest, remote=True)
    elif len(files) > 1:
        readings |= {path: found for path in files if (found := _cached(path, options))}
        cold = sorted((path for path in files if path not in readings), key=_seconds, reverse=True)
        with executor_for([_seconds(path) for path in cold]) as pool:
            if pool:
                digest = digest if len(files) > 2 else None
                readings |= _read_on(pool, cold, progress, options, digest=digest, remote=False)
    rest = [path for path in dict.fromkeys(paths) if path not in readings]
    for at, path in enumerate(rest):
        readings[path] = read(path, progress=_share(progress, at, len(rest)), options=options)
    return readings


def _read_on(
    executor: "Executor",
    files: list[Path],
    progress: Progress,
    options: ReadingOptions,
    *,
    digest: MakeDigest | None,
    remote: bool,
) -> dict[Path, Reading]:
    paths = [path.absolute() for path in files] if remote else files
    task = partial(read, digest=digest, remote=remote, options=options)
    # Readings are small, so a long file need not hold up those behind it.
    readings = map_in_order(task, paths, executor, "reading", progress, ahead=len(paths))
    return dict(zip(files, readings, strict=True))


def _cached(path: Path, options: ReadingOptions) -> Reading | None:
    return _sources(indexed) if (indexed := cache.find(path, options)) else None


def _sources(indexed: cache.IndexedInput) -> Reading:
    if indexed.catalogue.parts:
        return [Source(indexed, part) for part in indexed.catalogue.parts]
    name = "Standard input" if indexed.path == cache.STDIN else indexed.path
    skipped = indexed.catalogue.skipped
    damaged = [each for each in skipped if each[1].is_damage]
    member, why = (damaged or skipped or [("", _NO_FILES)])[0]
    if len(skipped) > 1:
        which = "Its first file" if member == skipped[0][0] else "One of its files"
        text = f"{name} holds no trace. {which}, {member}, {why.text}"
    else:
        text = f"{name}: {member} {why.text}" if member else f"{name} {why.text}"
    return Unreadable(ProblemKind(why.code, why.severity, text), WHAT_WE_READ)


def _seconds(path: Path) -> float:
    """A rough guess at how long a file takes to index."""
    factor = _COMPRESSION if path.suffix in (".gz", ".tgz", ".zst", ".zip") else 1
    return _SECONDS_A_FILE + path.stat().st_size * factor / _BYTES_A_SECOND


def _share(progress: Progress, at: int, count: int) -> Progress:
    """One file's progress as a part of that of `count` files."""

    def report(stage: str, done: int, total: int) -> None:
        progress("reading", 1000 * at + (1000 * done // total if total else 1000), 1000 * count)

    return progress if count == 1 else report
