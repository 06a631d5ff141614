"""Nodes that a user has noted, kept for each trace in the data folder.

A file is JSON: `{"version": 1, "bookmarks": [{"node", "rank", "name", "start_ns", "source_id",
"note"}]}`. It is named for the trace's content, so bookmarks follow a trace that is moved.
"""

import fcntl
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from et_engine.arrays.types import NONE
from et_engine.base.errors import TraceError
from et_engine.base.files import data_dir, make_private_folder, private_opener, whole_file
from et_engine.model.trace import RankTrace

VERSION = 1


class Bookmark(msgspec.Struct, frozen=True):
    """Ids may change between releases, so the node is also told by what the trace says of it."""

    node: int
    rank: int
    name: str
    start_ns: int | None
    source_id: int | None
    note: str = ""


class _Version(msgspec.Struct):
    version: int


class _BookmarkFile(_Version):
    bookmarks: list[Bookmark]


def path_for(trace: RankTrace) -> Path:
    return data_dir() / "bookmarks" / f"{trace.identity}.json"


def read(trace: RankTrace) -> list[Bookmark]:
    """This trace's bookmarks, oldest first. One whose node cannot be found has `node` -1."""
    path = path_for(trace)
    try:
        text = path.read_bytes()
        if (version := msgspec.json.decode(text, type=_Version).version) > VERSION:
            raise TraceError(f"{path} is in the newer format {version}.", "Upgrade et-tui.")
        stored = msgspec.json.decode(text, type=_BookmarkFile).bookmarks
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        raise TraceError(f"Cannot read {path}: {error}.", "Mend it or move it away.") from error
    return [msgspec.structs.replace(mark, node=_find(trace, mark)) for mark in stored]


def add(trace: RankTrace, node: int, note: str) -> list[Bookmark]:
    """Bookmark `node`, or change its note. Returns all the bookmarks."""
    new = _describe(trace, node, note)
    return _update(trace, lambda marks: [*(mark for mark in marks if mark.node != node), new])


def remove(trace: RankTrace, bookmark: Bookmark) -> list[Bookmark]:
    """Forget a bookmark. Returns the rest."""
    return _update(trace, lambda marks: [mark for mark in marks if mark != bookmark])


def _update(trace: RankTrace, change: Callable[[list[Bookmark]], list[Bookmark]]) -> list[Bookmark]:
    path = path_for(trace)
    try:
        make_private_folder(path.parent)
        with open(path.parent / ".lock", "w", opener=private_opener) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Another terminal may have the trace open too.
            marks = change(read(trace))
            with whole_file(path, force=True, private=True) as scratch:
                scratch.write_bytes(
                    msgspec.json.format(msgspec.json.encode(_BookmarkFile(VERSION, marks)))
                )
    except OSError as error:
        fix = "Set ET_TUI_DATA_DIR to a folder that you can write to."
        raise TraceError(f"Cannot write {path}: {error.strerror}.", fix) from error
    return marks


def _describe(trace: RankTrace, node: int, note: str) -> Bookmark:
    start = trace.col.start.item(node) if trace.has_times else None
    source = trace.col.source_id.item(node)
    source_id = None if source == NONE else source
    return Bookmark(node, trace.rank_of(node), trace.name(node), start, source_id, note)


def _find(trace: RankTrace, mark: Bookmark) -> int:
    def fits(node: int) -> bool:
        found = _describe(trace, node, mark.note)
        # Where there are times they tell the node, whichever ET node it is linked to.
        source_id = mark.source_id if mark.start_ns is None else found.source_id
        return found == msgspec.structs.replace(mark, node=node, source_id=source_id)

    if 0 <= mark.node < len(trace) and fits(mark.node):
        return mark.node
    if mark.start_ns is not None:
        candidates = np.flatnonzero(trace.col.start == mark.start_ns)
    else:
        candidates = np.flatnonzero(trace.col.source_id == mark.source_id)
    return next(filter(fits, candidates.tolist()), NONE)
