"""Nodes that a user has noted, stored in the data folder for each trace file.

docs/tour.md has the format. A bookmark is stored with the ids and times of its own file, and is
handed out with those of the open rank.
"""

import fcntl
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from et_engine.arrays.types import NONE
from et_engine.base.errors import TraceError
from et_engine.base.files import data_dir, make_private_folder, private_opener, whole_file
from et_engine.browse import migration
from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.model.keys import RankKeys, StoredFile
from et_engine.model.landmarks import thread_of
from et_engine.model.schema import ROOTS, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

VERSION = 2
ROWS = {"rank": int, "node": int, "name": str, "start_ns": int, "note": str}

_VERSION_1_FILES = "[0-9a-f]" * 24 + ".json"


class Bookmark(msgspec.Struct, frozen=True):
    """Ids may change between releases, so the node is also told by what the trace says of it."""

    node: int
    rank: int
    name: str
    start_ns: int | None
    source_id: int | None
    note: str = ""
    thread: str | None = None
    dur_ns: int | None = None


class _BookmarkVersion(msgspec.Struct):
    version: int


class _BookmarkFile(_BookmarkVersion):
    bookmarks: list[Bookmark]
    migrated: list[str] = []
    """The bookmarks of version 1 that were taken in, so that one that is removed stays so."""


class _Former(NamedTuple):
    """A bookmark of version 1."""

    name: str
    group: str
    """What those share that were stored on one rank of one job."""
    mark: Bookmark
    is_certain: bool


_Change = Callable[[list[Bookmark]], list[Bookmark]]


def path_for(key: str) -> Path:
    return data_dir() / "bookmarks" / f"{key}.json"


def read(trace: RankTrace) -> list[Bookmark]:
    """A rank's bookmarks, by file and then oldest first. One whose node is not found has -1."""
    marks = []
    for key in _keys(trace.keys):
        stored = _load(path_for(key))
        if (whole := _with_former(trace, key, stored)) != stored:
            with suppress(TraceError):  # The folder may be read-only.
                _update(trace, key, list)
        own = (mark for mark in whole.bookmarks if trace.keys.owns(key, mark.rank))
        marks += [_in_rank(trace, key, mark) for mark in own]
    return list(dict.fromkeys(marks))


def of_job(job: Job, scope: Scope) -> pl.DataFrame:
    """The bookmarks in a scope as `ROWS`, with the job's ids. Only ranks that have any open."""
    rows = []
    for files, own in split(job, scope):
        if may_have_any(files.keys):
            trace = job.trace(files.place.rank)
            marks = read(trace)
            if not own.is_whole:
                inside = np.isin([mark.node for mark in marks], own.ids(trace))
                marks = [mark for mark, is_in in zip(marks, inside, strict=True) if is_in]
            rows += [row_of(mark, files.place.first_id) for mark in marks]
    return pl.DataFrame(rows, ROWS, orient="row")


def row_of(mark: Bookmark, first_id: int) -> tuple[int, int | None, str, int | None, str]:
    node = None if mark.node == NONE else first_id + mark.node
    return mark.rank, node, mark.name, mark.start_ns, mark.note


def may_have_any(keys: RankKeys) -> bool:
    """Whether a rank is worth opening for its bookmarks."""
    for key in _keys(keys):
        stored = _load(path_for(key))
        if any(keys.owns(key, mark.rank) for mark in stored.bookmarks):
            return True
        if any(each.name not in stored.migrated for each in _former(keys, key)):
            return True
    return False


def add(trace: RankTrace, node: int, note: str) -> list[Bookmark]:
    """Bookmark `node`, or change its note. Returns all the bookmarks."""
    before = next((mark for mark in read(trace) if mark.node == node), None)
    if before and _rewrite(trace, before, lambda mark: [replace(mark, note=note)]):
        return read(trace)
    file = next(file for file in trace.keys.placed() if node in file.ids)
    new = _in_file(_describe(trace, node, note), file)
    _update(trace, file.key, lambda marks: [*marks, new])
    return read(trace)


def remove(trace: RankTrace, bookmark: Bookmark) -> list[Bookmark]:
    """Forget a bookmark. Returns the rest."""
    _rewrite(trace, bookmark, lambda mark: [])
    return read(trace)


def _keys(keys: RankKeys) -> list[str]:
    return [file.key for file in keys.with_ets]


def _rewrite(
    trace: RankTrace, bookmark: Bookmark, into: Callable[[Bookmark], list[Bookmark]]
) -> bool:
    """Replace a bookmark under whichever keys it is stored. Returns whether it was."""

    def changed(key: str, marks: list[Bookmark]) -> list[Bookmark]:
        return [new for mark in marks for new in (into(mark) if is_it(key, mark) else [mark])]

    def is_it(key: str, mark: Bookmark) -> bool:
        return trace.keys.owns(key, mark.rank) and _in_rank(trace, key, mark) == bookmark

    holders = [
        key
        for key in _keys(trace.keys)
        if any(is_it(key, m) for m in _with_former(trace, key, _load(path_for(key))).bookmarks)
    ]
    for key in holders:
        _update(trace, key, partial(changed, key))
    return bool(holders)


def _load(path: Path) -> _BookmarkFile:
    try:
        text = path.read_bytes()
        if (version := msgspec.json.decode(text, type=_BookmarkVersion).version) > VERSION:
            raise TraceError(f"{path} is in the newer format {version}.", "Upgrade et-tui.")
        return msgspec.json.decode(text, type=_BookmarkFile)
    except (FileNotFoundError, NotADirectoryError):
        return _BookmarkFile(VERSION, [])
    except (OSError, msgspec.DecodeError) as error:
        raise TraceError(f"Cannot read {path}: {error}.", "Mend it or move it away.") from error


def _update(trace: RankTrace, key: str, change: _Change) -> None:
    path = path_for(key)
    try:
        make_private_folder(path.parent)
        with open(path.parent / ".lock", "w", opener=private_opener) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Another terminal may have the trace open too.
            stored = _with_former(trace, key, _load(path))
            changed = _BookmarkFile(VERSION, change(stored.bookmarks), stored.migrated)
            with whole_file(path, force=True, private=True) as scratch:
                scratch.write_bytes(msgspec.json.format(msgspec.json.encode(changed)))
    except OSError as error:
        fix = "Set ET_TUI_DATA_DIR to a folder that you can write to."
        raise TraceError(f"Cannot write {path}: {error.strerror}.", fix) from error


def _with_former(trace: RankTrace, key: str, stored: _BookmarkFile) -> _BookmarkFile:
    """With the bookmarks of version 1 that it has not taken in yet."""
    new = [each for each in _former(trace.keys, key) if each.name not in stored.migrated]
    # One that is surely of this file vouches for those stored with it, whose nodes may be gone.
    own = {each.group for each in new if each.is_certain or _is_recorded(trace, key, each.mark)}
    found = {each.name: replace(each.mark, rank=trace.rank) for each in new if each.group in own}
    marks = list(dict.fromkeys([*stored.bookmarks, *found.values()]))
    return replace(stored, bookmarks=marks, migrated=[*stored.migrated, *found])


def _is_recorded(trace: RankTrace, key: str, mark: Bookmark) -> bool:
    """Whether the file has what a bookmark of version 1 describes: a node, or now an instant."""
    if mark.start_ns is None or not migration.is_telling(trace, mark.start_ns):
        return False
    here, instants = _in_rank(trace, key, mark), trace.table.instants
    codes = instants.name[instants.time == here.start_ns].tolist()
    return here.node != NONE or any(trace.names[code] == mark.name for code in codes)


def _former(keys: RankKeys, key: str) -> Iterator[_Former]:
    """The bookmarks of version 1 that may be this file's."""
    for path in sorted((data_dir() / "bookmarks").glob(_VERSION_1_FILES)):
        try:
            marks = _load(path).bookmarks
        except TraceError:
            if migration.former_files(keys, path.stem, keys.rank):
                raise
            continue
        for mark in marks:
            name = f"{path.stem} {mark.rank} {mark.node} {mark.start_ns} {mark.source_id}"
            # The ranks of a fused file were one, so there each bookmark must speak for itself.
            group = name if keys.files[0].is_fused else f"{path.stem} {mark.rank}"
            if files := migration.former_files(keys, path.stem, mark.rank):
                file = next((file for file in files if mark.node in file.ids), files[0])
                if file.key == key:
                    yield _Former(name, group, _in_file(mark, file), is_certain=True)
            elif any(
                file.key == key
                for file in migration.was_recording_at(keys, mark.rank, mark.start_ns)
            ):
                yield _Former(name, group, mark, is_certain=False)


def _describe(trace: RankTrace, node: int, note: str) -> Bookmark:
    start = trace.col.start.item(node) if trace.has_times else None
    source = trace.col.source_id.item(node)
    source_id = None if source == NONE else source
    dur = trace.col.dur.item(node) if trace.has_times else None
    thread = thread_of(trace, node)
    return Bookmark(node, trace.rank, trace.name(node), start, source_id, note, thread, dur)


def _in_file(mark: Bookmark, file: StoredFile) -> Bookmark:
    start = None if mark.start_ns is None else mark.start_ns - file.shift_ns
    return replace(mark, node=mark.node - file.first_id, start_ns=start)


def _in_rank(trace: RankTrace, key: str, mark: Bookmark) -> Bookmark:
    """A bookmark that is stored under `key`, on its node of the open rank."""
    file = next(file for file in trace.keys.placed() if key in (file.key, *file.et_keys))
    if file.key != key:  # An ET's node is known by its id, and may be in any file of the rank.
        mark = replace(mark, node=NONE, start_ns=None)
    elif mark.start_ns is not None:
        mark = replace(mark, start_ns=mark.start_ns + file.shift_ns)
    node = _find(trace, mark, file)
    if node == NONE:
        return replace(mark, node=NONE, rank=trace.rank)
    return _describe(trace, node, mark.note)


def _find(trace: RankTrace, mark: Bookmark, file: StoredFile) -> int:
    """The node that the bookmark describes. Its stored id only decides between equals."""
    col, former = trace.col, file.first_id + mark.node

    def named(ids: Iterable[int]) -> list[int]:
        return [node for node in ids if trace.name(node) == mark.name]

    def unlikeness(node: int) -> tuple[bool, bool, bool, int]:
        is_elsewhere = thread_of(trace, node) != mark.thread
        return node not in file.ids, is_elsewhere, col.dur[node] != mark.dur_ns, abs(node - former)

    fitting = []
    if mark.start_ns is not None:  # Times tell the node, whichever ET node it is linked to.
        fitting = named(np.flatnonzero(col.start == mark.start_ns).tolist())
    elif mark.source_id is not None:
        fitting = named(np.flatnonzero(col.source_id == mark.source_id).tolist())
    if not fitting:
        # A process or a thread is no event: it starts with whatever a reader puts on it.
        fitting = named(np.flatnonzero(among(col.kind, ROOTS)).tolist())
    return min(fitting, key=unlikeness, default=NONE)
