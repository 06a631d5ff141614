"""The tree as a reader walks it: one level at a time, with frames hidden."""

from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from et_engine.arrays.types import Ints, Mask
from et_engine.arrays.vectors import are_outermost
from et_engine.model.nodes import outermost
from et_engine.model.own_code import code_names
from et_engine.model.schema import DEVICE, DEVICE_WORK, FRAMES, ROOTS, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_HOPS = 2000  # Past this many, a scan of the subtree beats stepping from sibling to sibling.
_PIECE = 1 << 18  # Nodes scanned at once.
_FEW_PARENTS = 32  # Up to this many are walked one by one.


class Frames(Enum):
    """Which Python frames and modules are shown."""

    OWN = "own code"  # and modules
    MODULES = "modules"
    NONE = "ops only"
    ALL = "all frames"
    LIBRARIES = "own code and libraries"


class SortOrder(Enum):
    """How siblings are sorted: as they ran, or the largest first."""

    START = "start"
    TOTAL = "total"
    SELF = "self"
    DEVICE = "GPU"
    NODES = "nodes"


class OutlineRow(msgspec.Struct, frozen=True, eq=False):
    """One row: a node, or a fold of siblings that share a name or are all small."""

    node: int  # of a fold, its first
    fold: Ints | None = None
    within: Ints | None = None  # of a thread or stream, its children in a narrower scope
    smaller: int = 0  # If the fold is of a level's small rows, whatever their names: how many.


def title(trace: RankTrace, node: int) -> str:
    """A node's name. A thread goes by its track's, since an ET names all its threads alike."""
    if trace.col.kind[node] != Kind.THREAD:
        return trace.name(node)
    name: str = trace.tracks["name"][trace.col.track.item(node)]
    return name


def _spared_names(trace: RankTrace, frames: Frames) -> Mask | None:
    """For each of `trace.names`, whether it is shown although Python frames are hidden."""
    if frames is Frames.OWN:
        return code_names(trace).own
    return code_names(trace).with_libraries if frames is Frames.LIBRARIES else None


class Outline:
    """A trace's tree with some frames left out.

    A hidden frame's children become its nearest shown ancestor's, and so does its self time, so
    times add up whatever is hidden.
    """

    def __init__(self, trace: RankTrace, frames: Frames = Frames.ALL) -> None:
        self.trace, self.frames, self._col = trace, frames, trace.col
        self._hidden_kinds = {
            Frames.ALL: frozenset[Kind](),
            Frames.OWN: frozenset({Kind.PYTHON}),
            Frames.LIBRARIES: frozenset({Kind.PYTHON}),
            Frames.MODULES: frozenset({Kind.PYTHON}),
            Frames.NONE: FRAMES,
        }[frames]
        self._spared = _spared_names(trace, frames)
        self._walk = lru_cache(maxsize=4096)(self._walk_uncached)
        self.roots = lru_cache(maxsize=8)(self._roots)

    def hidden(self, ids: Ints) -> Mask:
        """Which of `ids` are left out."""
        hidden = among(self._col.kind[ids], self._hidden_kinds)
        return hidden if self._spared is None else hidden & ~self._spared[self._col.name[ids]]

    def hides(self, node: int) -> bool:
        if self._col.kind.item(node) not in self._hidden_kinds:
            return False
        return self._spared is None or not self._spared.item(self._col.name.item(node))

    def children(self, node: int) -> Ints:
        """The nearest shown descendants of `node`, by id."""
        return self._walk(node)[0]

    def self_times(self, siblings: Ints) -> Ints:
        """The self time of each, with that of the hidden frames directly beneath it."""
        col = self._col
        times = col.self_time[siblings].astype(np.int64)
        if not self._hidden_kinds:
            return times
        parents = np.flatnonzero(col.size[siblings] > 1)
        if len(parents) <= _FEW_PARENTS:
            for at in parents.tolist():
                times[at] += self._walk(int(siblings[at]))[1]
            return times
        # Every descendant of these siblings, as one array.
        counts = col.size[siblings[parents]] - 1
        firsts = np.cumsum(counts) - counts
        ids = np.repeat(siblings[parents] + 1 - firsts, counts) + np.arange(counts.sum())
        hidden = self.hidden(ids)
        absorbed = np.where(hidden & self._exposed(ids, ~hidden), col.self_time[ids], 0)
        times[parents] += np.add.reduceat(absorbed, firsts)
        return times

    def below(self, entry: OutlineRow) -> Ints:
        """The nodes on the level under a row. A stream has all of its events, wherever launched."""
        if entry.fold is not None:
            return entry.fold
        if entry.within is not None:
            return entry.within
        if self._col.kind[entry.node] == Kind.STREAM:
            return self.trace.stream_events(int(self._col.track[entry.node]))
        return self.children(entry.node)

    def is_leaf(self, entry: OutlineRow) -> bool:
        if entry.fold is not None or int(self._col.kind[entry.node]) in ROOTS:
            return False
        if self._col.size[entry.node] == 1:
            return True
        return self.hides(entry.node + 1) and not len(self.children(entry.node))

    def totals(self, entry: OutlineRow) -> dict[str, Any]:
        """A row's `name`, `kind`, `calls`, `nodes`, `total_ns`, `self_ns` and `device_ns`.

        `device_ns` is all the device work beneath the row. Times are None if not recorded.
        """
        col, kind = self._col, self.trace.kind_of(entry.node)
        ids = np.array([entry.node]) if entry.fold is None else entry.fold
        row = {"name": title(self.trace, entry.node), "kind": kind.label, "calls": len(ids)}
        if kind == Kind.STREAM and entry.within is None:  # Spares reading every kernel.
            events, busy = self.trace.tracks["events", "busy_ns"].row(col.track.item(entry.node))
            busy = busy or None  # Its events are all waits.
            return row | {"nodes": events, "total_ns": busy, "self_ns": None, "device_ns": busy}
        if kind in ROOTS:
            ids = self.below(entry)
            if kind == Kind.STREAM:
                ids = ids[among(col.kind[ids], DEVICE_WORK)]
        row["nodes"] = int(col.size[ids].sum())
        if self.trace.has_times:
            row["total_ns"] = int(col.dur[ids].sum()) if len(ids) else None
            row["self_ns"] = None if kind in ROOTS else int(self.self_times(ids).sum())
            row["device_ns"] = int(col.device_total[ids].sum()) or None
        return row

    def weights(self, ids: Ints, order: SortOrder) -> Ints:
        """What `order` compares."""
        if order is SortOrder.SELF:
            return self.self_times(ids)
        col = self._col
        column = {SortOrder.DEVICE: col.device_total, SortOrder.NODES: col.size}.get(order, col.dur)
        return column.take(ids)

    def _roots(self, scope: Scope) -> list[OutlineRow]:
        """The top rows: the scope's own node, or the threads and streams that work in it."""
        col, tracks = self._col, self.trace.tracks
        if scope.node is not None and scope.annotation is None:
            return [OutlineRow(scope.node)]
        tracks = tracks.sort("is_stream", maintain_order=True)
        if scope.is_whole:
            captures = [file.ids for file in self.trace.table.files if file.is_capture]
            return [OutlineRow(n) for n in tracks["id"] if not any(n in ids for ids in captures)]
        ids = scope.ids(self.trace)
        on_device = among(col.kind[ids], DEVICE)
        device = ids[on_device]
        device = device[np.argsort(col.start[device], kind="stable")]
        host = ids[~(on_device | self.hidden(ids) | among(col.kind[ids], ROOTS))]
        tops = np.concatenate([outermost(self.trace, host), device])
        on_track = col.track[tops]
        rows = (
            OutlineRow(root, within=tops[on_track == t]) for t, root in tracks["track", "id"].rows()
        )
        return [row for row in rows if len(self.below(row))]

    def _exposed(self, ids: Ints, covers: Mask) -> Mask:
        """Which of these ascending ids lie beneath none of those marked in `covers`."""
        return are_outermost(ids, np.where(covers, ids + self._col.size[ids], 0))

    def _walk_uncached(self, node: int) -> tuple[Ints, int]:
        """The nearest shown descendants, and the self time of the hidden frames on the way."""
        col, hiding = self._col, bool(self._hidden_kinds)
        size_of, self_of = col.size.item, col.self_time.item
        at, end = node + 1, node + size_of(node)
        found: list[int] = []
        absorbed = 0
        for _ in range(_HOPS):
            if at >= end:
                return np.array(found, np.int32), absorbed
            if hiding and self.hides(at):
                absorbed, at = absorbed + self_of(at), at + 1
            else:
                found.append(at)
                at += size_of(at)
        parts = [np.array(found, np.int32)]
        while at < end:  # In pieces, so that a thread of ten million events needs little memory.
            ids = np.arange(at, min(end, at + _PIECE), dtype=np.int32)
            if hiding:
                hidden = self.hidden(ids)
                exposed = self._exposed(ids, ~hidden)
                absorbed += int(col.self_time[ids[exposed & hidden]].sum())
                shown = ids[exposed & ~hidden]
            else:
                shown = ids[col.parent[at : at + len(ids)] == node]
            parts.append(shown)
            at += len(ids)
            if len(shown):
                at = max(at, int(shown[-1]) + size_of(int(shown[-1])))
        return np.concatenate(parts), absorbed
