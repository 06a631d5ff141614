"""Keep indexes in the user's cache folder. Any of it can be deleted at any time."""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import msgspec

from et_engine.base.errors import TraceError
from et_engine.base.files import (
    DIGEST,
    Layout,
    cache_dir,
    make_private,
    make_private_folder,
    private_opener,
)
from et_engine.base.lazy import pl
from et_engine.base.limits import OverLimit
from et_engine.base.progress import Progress, silent
from et_engine.base.reading_options import AS_RECORDED, ReadingOptions
from et_engine.store.index import Catalogue, Damaged, IndexFile, IndexWriter, read_catalogue

STDIN = Path("-")
DEFAULT_GIB = 20
_ABANDONED_SECONDS = 3600
_TRIM_SHARE = 0.02
"""The most of its time that a process spends on trimming a cache of many indexes."""
_MANY_INDEXES = 20
_next_trim: dict[Path, float] = {}
_LAYOUT: Layout = {
    rf"{DIGEST}\.(index|\w+\.tmp)": {},
    rf"{DIGEST}\.results": {rf"\.?{DIGEST}(\.\w+\.tmp)?": {}},
}

WriteIndex = Callable[[IO[bytes], int, str, IndexWriter, Progress, ReadingOptions], None]
"""Reads a file of a given size and name, and writes its index."""


class IndexedInput(msgspec.Struct):
    """An input that has been indexed. Small, unless there was nowhere to write the index."""

    path: Path
    options: ReadingOptions
    catalogue: Catalogue
    location: Path | None
    in_memory: bytes | None = None
    is_fresh: bool = False
    """Just written and not yet opened, so there is no need to check it for damage."""

    def open(self, write: WriteIndex) -> IndexFile:
        """The index itself, rebuilt if it has since been removed or damaged."""
        if self.in_memory is not None:
            return IndexFile(io.BytesIO(self.in_memory), verify=False)
        assert self.location is not None
        was_fresh, self.is_fresh = self.is_fresh, False
        with suppress(OSError, Damaged), self.location.open("rb") as file:
            return IndexFile(file, verify=not was_fresh)
        rebuilt = _build(self.path, self.location, write, silent, self.options)
        if _identities(rebuilt.catalogue) != _identities(self.catalogue):
            raise TraceError(f"{self.path} changed while it was open.", "Open it again.")
        if rebuilt.location is None:
            return rebuilt.open(write)
        with rebuilt.location.open("rb") as file:
            return IndexFile(file, verify=False)


def find(path: Path, options: ReadingOptions = AS_RECORDED) -> IndexedInput | None:
    """The index of a file, if the cache has it."""
    with suppress(OSError, Damaged):
        if location := _location(path, options):
            found = IndexedInput(path, options, read_catalogue(location), location)
            with suppress(OSError):
                location.touch()  # The least recently used go first.
            return found
    return None


def index(
    path: Path,
    write: WriteIndex,
    progress: Progress = silent,
    options: ReadingOptions = AS_RECORDED,
) -> IndexedInput:
    """Find the index of a file in the cache, or build it. `-` is standard input."""
    try:
        return find(path, options) or _build(
            path, _location(path, options), write, progress, options
        )
    except OverLimit as error:
        raise TraceError(f"{path} {error.message}", error.fix) from None
    except FileNotFoundError:
        raise TraceError(f"{path} does not exist.") from None
    except OSError as error:
        raise TraceError(f"Cannot read {path}: {error.strerror or error}.") from None


def _location(path: Path, options: ReadingOptions) -> Path | None:
    """Where a file's index belongs. A pipe has no identity, so its index is not kept."""
    if path == STDIN or not path.is_file():
        return None
    stat = path.stat()
    key = path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, options, fingerprint()
    return cache_dir() / f"{short_hash(repr(key).encode())}.index"


def _build(
    path: Path,
    location: Path | None,
    write: WriteIndex,
    progress: Progress,
    options: ReadingOptions,
) -> IndexedInput:
    with (
        open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as file,
        _scratch(location) as scratch,
    ):
        out = IndexWriter(scratch)
        write(file, os.fstat(file.fileno()).st_size, str(path.absolute()), out, progress, options)
        catalogue = IndexFile(out.file, verify=False).catalogue
        if isinstance(out.file, io.BytesIO):
            return IndexedInput(path, options, catalogue, None, out.file.getvalue())
        assert location is not None
        if not catalogue.parts:
            return IndexedInput(path, options, catalogue, None)
        try:
            Path(scratch.name).replace(location)
        except OSError:  # Such as a cache that was cleared meanwhile.
            return IndexedInput(path, options, catalogue, None, out.read(0, out.size))
    return IndexedInput(path, options, catalogue, location, is_fresh=True)


@contextmanager
def _scratch(location: Path | None) -> Iterator[IO[bytes]]:
    """A file of our own beside `location`, or memory if there can be none."""
    if location is None:
        yield io.BytesIO()
        return
    path = location.with_suffix(f".{os.urandom(4).hex()}.tmp")
    try:  # From before the file is made, since a signal can come at any moment.
        file: IO[bytes] = io.BytesIO()
        with suppress(OSError):
            make_private_folder(location.parent)
            file = open(path, "x+b", buffering=0, opener=private_opener)  # noqa: SIM115
        with file:
            yield file
    finally:
        with suppress(OSError):
            path.unlink()


def entries() -> pl.DataFrame:
    """The cached indexes, most recently used first: `source`, `bytes`, `used` (epoch seconds)."""
    rows = []
    for location, size, used in _by_use():
        try:
            source = read_catalogue(location).source
        except (OSError, Damaged):
            source = None
        rows.append((source, size, int(used)))
    schema = {"source": pl.String, "bytes": pl.Int64, "used": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


def clear() -> None:
    """Remove every index. Other files in the folder are left alone."""
    for location, _, _ in _by_use():
        _remove(location)
    trim()


def trim(keep: frozenset[Path | None] = frozenset()) -> int:
    """Remove the least recently used indexes beyond the size cap, and what crashes left behind.

    What stays is closed to other users. Returns how many indexes it looked at.
    """
    make_private(cache_dir(), _LAYOUT)
    setting = os.environ.get("ET_TUI_CACHE_GIB") or str(DEFAULT_GIB)
    try:
        room = float(setting) * 2**30
    except ValueError:
        raise TraceError(f"ET_TUI_CACHE_GIB is {setting!r}, which is not a number.") from None
    found = _by_use()
    for location, size, _ in found:
        room -= size
        if room < 0 and location not in keep:
            _remove(location)
    for path in cache_dir().glob(f"{_KEY_GLOB}.*.tmp"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                path.unlink()
    return len(found)


def trim_if_due(keep: frozenset[Path | None]) -> None:
    """A `trim` lists the whole cache, which a loop over many files must not do for each."""
    folder, began = cache_dir(), time.monotonic()
    if began >= _next_trim.get(folder, began) and trim(keep) > _MANY_INDEXES:
        _next_trim[folder] = began + (time.monotonic() - began) / _TRIM_SHARE


_KEY_GLOB = "[0-9a-f]" * 24


def _by_use() -> list[tuple[Path, int, float]]:
    found = []
    for location in cache_dir().glob(f"{_KEY_GLOB}.index"):
        with suppress(OSError):
            stat, results = location.stat(), location.with_suffix(".results").glob("*")
            size = stat.st_size + sum(path.stat().st_size for path in results)
            found.append((location, size, stat.st_mtime))
    return sorted(found, key=lambda entry: -entry[2])


def _remove(location: Path) -> None:
    with suppress(OSError):
        location.unlink()
    shutil.rmtree(location.with_suffix(".results"), ignore_errors=True)


def _identities(catalogue: Catalogue) -> list[str]:
    return [part.identity for part in catalogue.parts]


@cache
def fingerprint() -> str:
    """A digest of the engine's source, so that no change of code meets a stale index or result."""
    digest = hashlib.sha256()
    for folder, folders, names in os.walk(Path(__file__).parent.parent):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith(".py") and name[0] != "."):
            with io.FileIO(f"{folder}/{name}") as file:
                digest.update(file.readall())
    return digest.hexdigest()


def short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
