"""The tree: threads, then ops, down to the kernels that they launched."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from et_engine.analysis.compiles.generated import shown_name
from et_engine.analysis.source.autograd import WRAPPER
from et_engine.base import units
from et_engine.browse.heaviest import unfolding
from et_engine.browse.level import Level
from et_engine.browse.tree import OutlineRow, SortOrder
from et_engine.model.arguments import signature, tensor_bytes
from et_engine.model.frames import MODULE_PREFIX, module_class
from et_engine.model.schema import DEVICE, ROOTS, Kind
from et_tui.explorer.extend import marks_on
from et_tui.explorer.pane import Pane
from et_tui.explorer.state import State
from et_tui.toolkit import columns, theme
from et_tui.toolkit.keys import Command, key
from et_tui.toolkit.widgets.grid import Grid, GridRow
from et_tui.toolkit.widgets.lines import Line, Span
from et_tui.toolkit.widgets.tree import Tree

_NAME = replace(columns.NAME, width=26, flex=3)
_SHARE = replace(columns.SHARE, keep=True)
_NODES = columns.number("nodes", "nodes")
_SHAPES = columns.text("shapes", "inputs", 24, flex=2)
_SORTED_BY = {
    SortOrder.TOTAL: "total_ns",
    SortOrder.SELF: "self_ns",
    SortOrder.DEVICE: "device_ns",
    SortOrder.NODES: "nodes",
}
_ROOM_FOR_BAR, _ROOM_FOR_SHARE = 52, 72  # cells
_GPU_BOUND = 0.6  # Of the scope. With a stream busier than this, the tree is sorted by GPU time.
_NEGLIGIBLE = 0.01  # Of the scope.
_MOST_ROOTS = 32  # Threads and streams that are weighed to find the largest.
_MOST_AROUND = 22  # Lines that the header, the timeline and the details take at most.
_MOST_DECODED = 256  # Nodes of one folded row whose arguments are read for its bytes.
_MOST_MARKED = 128  # Nodes of one folded row that are checked for marks.


class OpsPane(Pane):
    """Follows the scope and the selection, and moves the selection in turn."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._first_order: SortOrder | None = None  # Chosen for the first scope, and then kept.
        self.order, self.folds = SortOrder.START, True
        self._whole = 0  # What a row's share is of.
        self._levels = lru_cache(maxsize=64)(self._level)
        self._values = lru_cache(maxsize=1024)(self._values_of)
        self.body = self.tree = Tree[OutlineRow](
            children=self._levels,
            is_leaf=lambda entry: state.outline.is_leaf(entry),
            look=self._look,
            on_move=self._select,
        )
        self._marks: dict[OutlineRow, Span] = {}  # of the rows on screen
        self._roots: Sequence[OutlineRow] = ()
        self._built_for: object = None
        self._followed: int | None = None
        self._drilled = 0  # Levels that Enter went down, and that Escape goes back up.

    def status(self) -> str:
        notes = ["in time order" if self.order is SortOrder.START else f"by {self.order.value}"]
        if self.state.has_frames:
            notes.append(self.state.outline.frames.value)
        if self.state.replayed and self.state.replayed.label:
            notes.append(self.state.replayed.label)
        return " · ".join(notes)

    def opened_by_gpu_time(self) -> bool:
        """Whether the GPU was the limit in the first scope. Other panes then lead with it too."""
        self.follow()
        return self._first_order is SortOrder.DEVICE

    def draw(self, width: int, height: int) -> Sequence[Line]:
        self.tree.grid = self._grid(width)
        self._marks = self._marks_of(self.tree.items_shown(height))
        return super().draw(width, height)

    def commands(self) -> list[Command]:
        self.follow()
        return super().commands()

    def follow(self) -> None:
        """Also makes the first selection in a scope."""
        state = self.state
        if self._first_order is not self._orders()[0]:  # At the start, or when times arrive.
            self.order = self._first_order = self._telling_order()
        settings = (state.outline, state.scope, state.replayed, self.order, self.folds)
        if settings != self._built_for:
            self._built_for = settings
            self._rebuild()
        elif state.selection is None:
            self._start_at_top()
        elif state.selection != self._followed:
            self._reveal(state.selection)

    @key("enter", "Open this row and step into it", hint="open")
    def drill(self) -> None:
        depth = self.tree.depth
        self.tree.step_in()
        self._drilled += self.tree.depth > depth

    @key("escape", "Step back out", when=lambda self: self._drilled and self.tree.depth)
    def leave(self) -> None:
        self._drilled -= 1
        self.tree.leave()

    @key("*", "Open the heaviest path from here", hint="heaviest")
    def open_heaviest(self) -> None:
        by_time = self.order if self.order is SortOrder.DEVICE else SortOrder.TOTAL
        order = by_time if self.state.trace.has_times else SortOrder.NODES
        self.tree.reveal(
            lambda rows: rows.heaviest(order) if isinstance(rows, Level) else None, below=True
        )
        self.tree.moved()

    @key("o", "Sort siblings another way: first, as they ran", hint="order")
    def sort(self) -> None:
        orders = self._orders()
        self.order = orders[(orders.index(self.order) + 1) % len(orders)]

    @key("g", "Fold or unfold repeated siblings")
    def toggle_folds(self) -> None:
        self.folds = not self.folds

    def _orders(self) -> list[SortOrder]:
        """The one that the tree opened in, then that of time, then the rest."""
        if not self.state.trace.has_times:
            return [SortOrder.START, SortOrder.NODES]
        orders = [
            SortOrder.TOTAL,
            SortOrder.SELF,
            *([SortOrder.DEVICE] if self._has_device() else []),
        ]
        first = self._first_order if self._first_order in orders else SortOrder.TOTAL
        return [first, SortOrder.START, *(order for order in orders if order is not first)]

    def _telling_order(self) -> SortOrder:
        """While the GPU is the limit, time on the host tells only where the host waited."""
        trace, scope = self.state.trace, self.state.scope
        if not trace.has_times:
            return SortOrder.START
        start, end = scope.window(trace)
        busiest = max(self._root_times("device_ns", of_streams=True), default=0)
        host = max(self._root_times("total_ns", of_streams=False), default=0)
        return (
            SortOrder.DEVICE
            if busiest > min(_GPU_BOUND * (end - start), host or end - start)
            else SortOrder.TOTAL
        )

    def _root_times(self, key: str, of_streams: bool) -> list[int]:
        state, kind = self.state, self.state.trace.col.kind
        roots = state.outline.roots(state.scope)
        wanted = [root for root in roots if (kind[root.node] == Kind.STREAM) == of_streams]
        return [self._values(root)[key] or 0 for root in wanted[:_MOST_ROOTS]]

    def _whole_of_scope(self) -> int:
        """All the device's work, or else the time of the busiest thread or stream."""
        if not self.state.trace.has_times:
            return 0
        if self.order is SortOrder.DEVICE:
            return max(sum(self._root_times("device_ns", each)) for each in (False, True))
        return max([0, *self._root_times("total_ns", False), *self._root_times("total_ns", True)])

    def _has_device(self) -> bool:
        return bool(self.state.trace.tracks["is_stream"].any())

    def _grid(self, width: int) -> Grid:
        replayed = [replace(columns.REPLAYED, keep=True)] if self.state.replayed else []
        sorted_by = _SORTED_BY.get(self.order)
        if not self.state.trace.has_times:
            return Grid([_NAME, *replayed, _NODES, columns.BYTES, _SHAPES], sorted_by)
        device = [columns.DEVICE] if self._has_device() else []
        times = [columns.TOTAL, *device, columns.SELF, *replayed]
        room = width - sum(column.width + 1 for column in replayed)
        if room >= _ROOM_FOR_SHARE:
            return Grid([_NAME, _SHARE, *times], sorted_by, {_SHARE.key: 1}, keeps_bars=True)
        largest = {sorted_by or "total_ns": self._whole}
        return Grid([_NAME, *times], sorted_by, largest, keeps_bars=room >= _ROOM_FOR_BAR)

    def _rebuild(self) -> None:
        state = self.state
        self._levels.cache_clear()
        self._values.cache_clear()
        self._whole = self._whole_of_scope()
        self._roots = self._sorted_roots()
        self.tree.show(self._roots, if_empty="This scope holds no events.")
        self._drilled = 0
        if state.selection is None or not state.holds(state.selection):
            self._start_at_top()
        else:
            self._reveal(state.selection)
            self.tree.expand()

    def _sorted_roots(self) -> Sequence[OutlineRow]:
        """Threads, then streams; each with the largest first, if few enough to be weighed."""
        roots, kind = self.state.outline.roots(self.state.scope), self.state.trace.col.kind
        if self.order not in (SortOrder.TOTAL, SortOrder.DEVICE) or len(roots) > _MOST_ROOTS:
            return roots
        key = _SORTED_BY[self.order]
        return [
            root
            for _, alike in groupby(roots, key=lambda row: kind[row.node])
            for root in sorted(alike, key=lambda row: -(self._values(row)[key] or 0))
        ]

    def _start_at_top(self) -> None:
        """Open the main thread and, if the rows are sorted by time, the heaviest path in it."""
        roots = self._roots
        if not roots:
            return
        main = self._main_root(roots)
        if self.order in (SortOrder.TOTAL, SortOrder.DEVICE):
            self._open_heaviest_from(roots, main)
            if (stream := self._more_telling_stream(roots)) is not None:
                self._open_heaviest_from(roots, stream)
        else:
            self.tree.reveal(lambda rows: main if rows is roots else None)
            self.tree.expand()
        self.tree.moved()
        self.state.is_first_selection = True

    def _main_root(self, roots: Sequence[OutlineRow]) -> int:
        """The thread that runs the steps, or else the one with the most in it.

        By GPU time it is the thread that launched the most, or a stream if few launches are known.
        """
        trace, col = self.state.trace, self.state.trace.col
        stepping = set(col.track[trace.steps["id"].drop_nulls().to_numpy()].tolist())

        def importance(at: int) -> tuple[bool, bool, int]:
            root = roots[at].node
            return int(col.track[root]) in stepping, col.kind[root] != Kind.STREAM, col.size[root]

        def launched(at: int) -> tuple[bool, int]:
            time = self._values(roots[at])["device_ns"] or 0
            return col.kind[roots[at].node] != Kind.STREAM and 5 * time > self._whole, time

        if self.order is SortOrder.DEVICE and self._whole:
            return max(range(min(len(roots), 2 * _MOST_ROOTS)), key=launched)
        return max(range(len(roots)), key=importance)

    def _more_telling_stream(self, roots: Sequence[OutlineRow]) -> int | None:
        """The busiest stream, if the path ends in a heap of launches: no op names their work."""
        kind, end = self.state.trace.col.kind, self.tree.item
        if self.order is not SortOrder.DEVICE or end is None or end.fold is None:
            return None
        if kind[end.node] != Kind.LAUNCH or 2 * (self._values(end)["device_ns"] or 0) < self._whole:
            return None
        streams = [at for at, root in enumerate(roots) if kind[root.node] == Kind.STREAM]
        return max(
            streams[:_MOST_ROOTS],
            key=lambda at: self._values(roots[at])["device_ns"] or 0,
            default=None,
        )

    def _open_heaviest_from(self, roots: Sequence[OutlineRow], main: int) -> None:
        kind, key = self.state.trace.col.kind, _SORTED_BY[self.order]
        threads = [row for row in roots[main + 1 : main + 4] if kind[row.node] != Kind.STREAM]
        weight, *beside = (self._values(row)[key] or 0 for row in (roots[main], *threads))
        room = self._room()
        found = unfolding(roots[main], weight, beside, self._levels, kind, room)
        picks = iter([main, *[0] * found.depth])
        self.tree.reveal(lambda rows: next(picks, None))
        if found.is_open:
            self.tree.expand()
        self.tree.scroll_to(main + found.last_row + 1 - room)

    def _room(self) -> int:
        """About how many rows are in sight. It is needed before the first of them is drawn."""
        return max(9, self.shell.height - min(_MOST_AROUND, self.shell.height * 7 // 12))

    def _reveal(self, node: int) -> None:
        size, state = self.state.trace.col.size, self.state
        arrived = False

        def choose(rows: Sequence[OutlineRow]) -> int | None:
            nonlocal arrived
            if arrived:
                return None
            if isinstance(rows, Level):
                row = rows.holding(node)
            else:
                holding = (at for at, e in enumerate(rows) if 0 <= node - e.node < size[e.node])
                row = next(holding, None)
            if row is not None and rows[row].node == node:
                fold = rows[row].fold
                arrived = fold is None or (state.fold is not None and len(fold) <= len(state.fold))
            return row

        self.tree.reveal(choose)
        self._followed, self._drilled = node, 0

    def _select(self, entry: OutlineRow) -> None:
        self.state.select(entry.node, entry.fold)
        self._followed = entry.node

    def _level(self, entry: OutlineRow) -> Level:
        first, negligible = self._room() // 3, int(_NEGLIGIBLE * self._whole)
        return Level(self.state.outline, entry, self.order, self.folds, first, negligible)

    def _marks_of(self, entries: list[OutlineRow]) -> dict[OutlineRow, Span]:
        """The mark that wins on each of these rows, asking the features once for all of them."""
        if not entries:
            return {}
        ids = [[e.node] if e.fold is None else e.fold[:_MOST_MARKED] for e in entries]
        sizes = np.array([len(each) for each in ids])
        rows = np.repeat(np.arange(len(ids)), sizes)
        marks: dict[OutlineRow, Span] = {}
        for mark in reversed(marks_on(self.state, np.concatenate(ids))):
            bearers = np.bincount(rows[mark.where], minlength=len(ids))
            for row in np.flatnonzero(2 * bearers >= sizes if mark.needs_most else bearers):
                marks[entries[row]] = mark.glyph, mark.style
        return marks

    def _look(self, entry: OutlineRow) -> GridRow:
        values = self._values(entry)
        if self._whole:
            time = values[_SORTED_BY.get(self.order, "total_ns")]
            values = values | {"share": None if time is None else time / self._whole}
        if entry.smaller:
            return GridRow(values, theme.DIM, mark=self._marks.get(entry))
        return GridRow(
            values,
            theme.of_kind(values["kind"]),
            mark=self._marks.get(entry),
            keeps_end=values["kind"] == "python" or values["name"].startswith(WRAPPER),
            suffix="" if entry.fold is None else f" ×{units.count(len(entry.fold))}",
        )

    def _name_of(self, entry: OutlineRow) -> str:
        if entry.smaller:
            return f"{units.count(entry.smaller)} smaller"
        name = shown_name(self.state.trace, entry.node)
        return (name if entry.fold is None else module_class(name)).removeprefix(MODULE_PREFIX)

    def _values_of(self, entry: OutlineRow) -> dict[str, Any]:
        state, trace = self.state, self.state.trace
        values = state.outline.totals(entry) | {"name": self._name_of(entry)}
        kind = trace.kind_of(entry.node)
        ids = np.array([entry.node]) if entry.fold is None else entry.fold
        if state.replayed:
            tops = state.outline.below(entry) if kind in ROOTS else ids
            values["replayed_ns"] = state.replayed.beneath(tops)
        if not trace.has_times:
            values["shapes"] = ""
            if kind not in ROOTS | DEVICE and len(ids) <= _MOST_DECODED:
                values["bytes"] = int(tensor_bytes(trace, ids).sum()) or None
            if entry.fold is None:
                inputs = signature(trace, entry.node).inputs
                values["shapes"] = " ".join(str(a) for a in inputs if a.nbytes)
        return values
