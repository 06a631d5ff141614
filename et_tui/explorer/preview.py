"""The first step's host tree, shown while the rest of a long file is read. It needs no Polars."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from et_engine.arrays.types import NONE
from et_engine.model.preview import Preview
from et_engine.model.schema import Kind
from et_tui.toolkit import columns, theme
from et_tui.toolkit.loading import LoadingProgress
from et_tui.toolkit.widgets.grid import GridRow
from et_tui.toolkit.widgets.lines import Line, paragraph, rule
from et_tui.toolkit.widgets.tree import Tree
from et_tui.toolkit.widgets.view import View

SECONDS_BETWEEN_PREVIEWS = 0.5
_NOTE = "Partial: events are missing, so there are no totals and no verdict yet."
_COLUMNS = (replace(columns.NAME, width=26), columns.time("at_ns", "starts at"), columns.DURATION)


class PreviewTree(View):
    """Each row has only what the file says of that event."""

    def __init__(self) -> None:
        self.chosen = NONE
        """The position in the file of the event that the user last moved to."""
        self._first_row = 0
        self._tree = Tree[int](
            *_COLUMNS,
            children=lambda node: self._preview.children(node),
            is_leaf=lambda node: self._preview.size[node] == 1,
            look=self._look,
            on_move=self._choose,
        )
        self.body = self._tree

    def show(self, preview: Preview) -> None:
        """Start on the step, or stay on the event that the user is on."""
        self._preview = preview
        is_event = preview.kind > Kind.STREAM
        self._origin = int(preview.start[is_event].min())
        chosen = np.flatnonzero(is_event & (preview.event == self.chosen)).tolist()
        node = next(iter(chosen), preview.step or preview.threads[0])

        def holding(rows: Sequence[int]) -> int | None:
            return bisect_right(rows, node) - 1 if rows[0] <= node else None

        self._tree.show(preview.threads)
        self._tree.reveal(holding)
        if not chosen:
            self._tree.expand()

    def draw(self, width: int, height: int) -> Sequence[Line]:
        step = self._preview.step
        what = "the file's first events" if step is None else self._name(step)
        top = [
            *paragraph(_NOTE, width, theme.WARNING),
            rule([("Host tree", theme.TITLE), f" · {what}, as far as read"], width),
        ]
        self._first_row = len(top)
        return [*top, *self._tree.draw(width, max(2, height - len(top)))]

    def click(self, x: int, y: int, double: bool) -> None:
        self._tree.click(x, y - self._first_row, double)

    def _name(self, node: int) -> str:
        return self._preview.names[self._preview.name.item(node)]

    def _look(self, node: int) -> GridRow:
        preview = self._preview
        kind = Kind(preview.kind[node])
        values: dict[str, object] = {"name": self._name(node)}
        if kind is not Kind.THREAD:
            values["at_ns"] = preview.start.item(node) - self._origin
            values["dur_ns"] = preview.dur.item(node)
        return GridRow(values, theme.of_kind(kind.label))

    def _choose(self, node: int) -> None:
        self.chosen = self._preview.event.item(node)


class PreviewingProgress:
    """A `Progress` and a `Previewer`, which asks for previews only if the wait will be long."""

    def __init__(self, progress: LoadingProgress) -> None:
        self.tree = PreviewTree()
        self._progress = progress
        self._next = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        self._progress(stage, done, total)

    def wants_preview(self) -> bool:
        return self._progress.is_slow() and time.monotonic() >= self._next

    def show(self, preview: Preview) -> None:
        self._next = time.monotonic() + SECONDS_BETWEEN_PREVIEWS
        self._progress.show(self.tree, partial(self.tree.show, preview))
