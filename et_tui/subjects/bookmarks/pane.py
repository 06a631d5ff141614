"""Bookmarks with notes: a key to set one, a mark beside it, and a tab that lists them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from et_engine.arrays.types import NONE, Ints
from et_engine.base.errors import TraceError
from et_engine.browse import bookmarks
from et_engine.browse.bookmarks import Bookmark
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Field, Mark
from et_tui.explorer.pane import Pane
from et_tui.explorer.state import State
from et_tui.toolkit import columns, theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.lines import Line
from et_tui.toolkit.widgets.table import Row, Table

feature = Feature(order=25, section="Marks")

_COLUMNS = (columns.NAME, replace(columns.text("note", "note", 12, flex=2), keep=True), columns.ID)


class Shelf:
    """The bookmarks of the trace that is open."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._read_for: RankTrace | None = None
        self._marks: list[Bookmark] = []

    @property
    def marks(self) -> list[Bookmark]:
        if self._read_for is not self._state.trace:
            self._read_for, self._marks = self._state.trace, []
            try:
                self._marks = bookmarks.read(self._state.trace)
            except TraceError as error:
                self._state.shell.complain(error)
        return self._marks

    def note_on(self, node: int) -> str | None:
        return next((mark.note for mark in self.marks if mark.node == node), None)

    def add(self, node: int, note: str) -> None:
        self._marks = bookmarks.add(self._state.trace, node, note.strip())
        self._state.shell.say("Bookmarked. Press B for the list.")

    def remove(self, bookmark: Bookmark) -> None:
        self._marks = bookmarks.remove(self._state.trace, bookmark)


@feature.command("m", "Bookmark the selection, with a note")
def bookmark(state: State) -> None:
    node, shelf = state.selected(), state.own(Shelf)
    state.shell.ask("note:", lambda note: shelf.add(node, note), text=shelf.note_on(node) or "")


@feature.marks
def bookmarked(state: State, ids: Ints) -> Mark | None:
    nodes = [mark.node for mark in state.own(Shelf).marks]
    return Mark("★", theme.ACCENT, np.isin(ids, nodes)) if nodes else None


@feature.details
def note(state: State, node: int) -> Iterator[Field]:
    if text := state.own(Shelf).note_on(node):
        yield Field("note", text, 18, style=theme.ACCENT)


@feature.tab("Bookmarks", key="B", order=140, short="Book", when=lambda s: s.own(Shelf).marks)
class BookmarksPane(Pane):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._shelf = state.own(Shelf)
        self._shown: list[Bookmark] | None = None
        self.body = self._table = Table(
            *_COLUMNS, on_open=self.open, on_move=self.move, sortable=False
        )

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if (marks := self._shelf.marks) is not self._shown:
            self._shown = marks
            rows = [(m.name, m.note, None if m.node == NONE else m.node) for m in marks]
            self._table.show(
                pl.DataFrame(rows, {"name": str, "note": str, "id": int}, orient="row"),
                if_empty="No bookmarks. Press m on a row of the tree.",
                cursor=self._table.cursor,
            )
        return super().draw(width, height)

    @key("delete -", "Remove this bookmark", hint="remove", when=lambda self: self._shelf.marks)
    def remove(self) -> None:
        self._shelf.remove(self._shelf.marks[min(self._table.cursor, len(self._shelf.marks) - 1)])

    def open(self, row: Row) -> None:
        if row["id"] is None:
            raise TraceError("This bookmark's node is no longer in the trace.")
        super().open(row)
