"""The tree: threads, then ops, down to the kernels that they launched."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from et_engine.analysis.compiles.generated import shown_name
from et_engine.base import units
from et_engine.browse.level import Level
from et_engine.browse.tree import Order, OutlineRow
from et_engine.model.arguments import signature, tensor_bytes
from et_engine.model.schema import DEVICE, ROOTS, Kind
from et_tui.explorer.extend import marks_on
from et_tui.explorer.pane import Pane
from et_tui.explorer.state import State
from et_tui.toolkit import columns, theme
from et_tui.toolkit.columns import Column
from et_tui.toolkit.keys import Command, key
from et_tui.toolkit.widgets.grid import Grid, GridRow
from et_tui.toolkit.widgets.lines import Line, Span
from et_tui.toolkit.widgets.tree import Tree

_NAME = replace(columns.NAME, width=26, flex=3)
_NODES = columns.number("nodes", "nodes")
_SHAPES = columns.text("shapes", "inputs", 24, flex=2)
_SORTED_BY = {
    Order.TOTAL: "total_ns",
    Order.SELF: "self_ns",
    Order.DEVICE: "device_ns",
    Order.NODES: "nodes",
}
_MOST_DECODED = 256  # Nodes of one folded row whose arguments are read for its bytes.
_MOST_MARKED = 128  # Nodes of one folded row that are checked for marks.


class OpsPane(Pane):
    """Follows the scope and the selection, and moves the selection in turn."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.order, self.folds = Order.START, True
        self._levels = lru_cache(maxsize=64)(self._level)
        self._values = lru_cache(maxsize=1024)(self._values_of)
        self.body = self.tree = Tree[OutlineRow](
            children=self._levels,
            is_leaf=lambda entry: state.outline.is_leaf(entry),
            look=self._look,
            on_move=self._select,
        )
        self._marks: dict[OutlineRow, Span] = {}  # of the rows on screen
        self._built_for: object = None
        self._followed: int | None = None
        self._drilled = 0  # Levels that Enter went down, and that Escape goes back up.

    def status(self) -> str:
        notes = [] if self.order is Order.START else [f"by {self.order.value}"]
        if self.state.has_frames:
            notes.append(self.state.outline.frames.value)
        if self.state.replayed and self.state.replayed.label:
            notes.append(self.state.replayed.label)
        return " · ".join(notes)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        self._marks = self._marks_of(self.tree.items_shown(height))
        return super().draw(width, height)

    def commands(self) -> list[Command]:
        self.follow()
        return super().commands()

    def follow(self) -> None:
        """Also makes the first selection in a scope."""
        state = self.state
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
        order = self.order if self.order is Order.DEVICE else self._orders()[1]
        self.tree.reveal(
            lambda rows: rows.heaviest(order) if isinstance(rows, Level) else None, below=True
        )
        self.tree.moved()

    @key("o", "Sort siblings another way")
    def sort(self) -> None:
        orders = self._orders()
        self.order = orders[(orders.index(self.order) + 1) % len(orders)]

    @key("g", "Fold or unfold repeated siblings")
    def toggle_folds(self) -> None:
        self.folds = not self.folds

    def _orders(self) -> list[Order]:
        if not self.state.trace.has_times:
            return [Order.START, Order.NODES]
        orders = [Order.START, Order.TOTAL, Order.SELF]
        return [*orders, Order.DEVICE] if self._has_device() else orders

    def _has_device(self) -> bool:
        return bool(self.state.trace.tracks["is_stream"].any())

    def _columns(self) -> list[Column]:
        replayed = [replace(columns.REPLAYED, keep=True)] if self.state.replayed else []
        if not self.state.trace.has_times:
            return [_NAME, *replayed, _NODES, columns.BYTES, _SHAPES]
        if self._has_device():
            return [_NAME, columns.TOTAL, columns.DEVICE, columns.SELF, *replayed]
        return [_NAME, columns.TOTAL, columns.SELF, *replayed]

    def _rebuild(self) -> None:
        state = self.state
        self._levels.cache_clear()
        self._values.cache_clear()
        self.tree.grid = Grid(self._columns(), _SORTED_BY.get(self.order))
        self.tree.show(state.outline.roots(state.scope), if_empty="This scope holds no events.")
        self._drilled = 0
        if state.selection is None or not state.holds(state.selection):
            self._start_at_top()
        else:
            self._reveal(state.selection)
            self.tree.expand()

    def _start_at_top(self) -> None:
        """Open the thread that runs the steps, or else the one with the most in it."""
        state, col = self.state, self.state.trace.col
        roots = state.outline.roots(state.scope)
        if not roots:
            return
        stepping = set(col.track[state.trace.steps["id"].drop_nulls().to_numpy()].tolist())

        def importance(at: int) -> tuple[bool, bool, int]:
            root = roots[at].node
            return int(col.track[root]) in stepping, col.kind[root] != Kind.STREAM, col.size[root]

        main = max(range(len(roots)), key=importance)
        self.tree.reveal(lambda rows: main if rows is roots else None)
        self.tree.expand()
        self.tree.moved()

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
                arrived = rows[row].fold is None or state.fold is not None
            return row

        self.tree.reveal(choose)
        self._followed, self._drilled = node, 0

    def _select(self, entry: OutlineRow) -> None:
        self.state.select(entry.node, entry.fold)
        self._followed = entry.node

    def _level(self, entry: OutlineRow) -> Level:
        return Level(self.state.outline, entry, self.order, self.folds)

    def _marks_of(self, entries: list[OutlineRow]) -> dict[OutlineRow, Span]:
        """The mark that wins on each of these rows, asking the features once for all of them."""
        if not entries:
            return {}
        ids = [[e.node] if e.fold is None else e.fold[:_MOST_MARKED] for e in entries]
        rows = np.repeat(np.arange(len(ids)), [len(each) for each in ids])
        return {
            entries[row]: (mark.glyph, mark.style)
            for mark in reversed(marks_on(self.state, np.concatenate(ids)))
            for row in set(rows[mark.where].tolist())
        }

    def _look(self, entry: OutlineRow) -> GridRow:
        values = self._values(entry)
        return GridRow(
            values,
            theme.of_kind(values["kind"]),
            mark=self._marks.get(entry),
            suffix="" if entry.fold is None else f" ×{units.count(len(entry.fold))}",
        )

    def _values_of(self, entry: OutlineRow) -> dict[str, Any]:
        state, trace = self.state, self.state.trace
        values = state.outline.totals(entry) | {"name": shown_name(trace, entry.node)}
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
