"""Bookmarks with notes: a key to set one, a mark beside it, and a tab that lists them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from et_engine.arrays.types import Ints
from et_engine.base.errors import TraceError
from et_engine.browse import bookmarks
from et_engine.browse.bookmarks import Bookmark
from et_engine.job.job import Job
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Field, Mark
from et_tui.explorer.pane import Pane
from et_tui.explorer.state import State, has_ranks
from et_tui.subjects.bookmarks.text import columns_for
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.table import Row, Table

feature = Feature(order=25, section="Marks")


class Shelf:
    """The bookmarks of the job, each with the ids of its rank."""

    of_one_job = True

    def __init__(self, state: State) -> None:
        self._state = state
        self._by_rank: dict[int, list[Bookmark]] = {}
        self.all: list[Bookmark] = []
        """Of all the ranks that have been read."""
        self._read(state.trace)
        if has_ranks(state):
            state.shell.spawn(partial(_of_other_ranks, state.job, state.rank)).then(self._take)

    @property
    def marks(self) -> list[Bookmark]:
        """Those of the open rank."""
        if self._state.rank not in self._by_rank:
            self._read(self._state.trace)
        return self._by_rank[self._state.rank]

    def note_on(self, node: int) -> str | None:
        return next((mark.note for mark in self.marks if mark.node == node), None)

    def add(self, node: int, note: str) -> None:
        self._set(self._state.rank, bookmarks.add(self._state.trace, node, note.strip()))
        self._state.shell.say("Bookmarked. Press B for the list.")

    def remove(self, mark: Bookmark) -> None:
        state = self._state
        if mark.rank == state.rank:
            self._set(mark.rank, bookmarks.remove(state.trace, mark))
        else:
            removing = state.shell.spawn(lambda: bookmarks.remove(state.job.trace(mark.rank), mark))
            removing.then(partial(self._set, mark.rank))

    def _read(self, trace: RankTrace) -> None:
        try:
            self._set(trace.rank, bookmarks.read(trace))
        except TraceError as error:
            self._set(trace.rank, [])
            self._state.shell.complain(error)

    def _take(self, found: dict[int, list[Bookmark]]) -> None:
        for rank in found.keys() - self._by_rank.keys():
            self._set(rank, found[rank])

    def _set(self, rank: int, marks: list[Bookmark]) -> None:
        self._by_rank[rank] = marks
        self.all = [mark for _, own in sorted(self._by_rank.items()) for mark in own]


def _of_other_ranks(job: Job, rank: int) -> dict[int, list[Bookmark]]:
    found = {}
    for other, files in job.files.items():
        with suppress(TraceError):  # It is said when that rank is opened.
            if other != rank and bookmarks.may_have_any(files.keys):
                found[other] = bookmarks.read(files.open())
    return found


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


@feature.tab("Bookmarks", key="B", order=140, short="Book", when=lambda s: s.own(Shelf).all)
class BookmarksPane(Pane):
    of_one_job = True

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._shelf = state.own(Shelf)
        self._shown: list[Bookmark] | None = None
        self.body = self._table = Table(
            *columns_for(has_ranks(state)), on_open=self.open, on_move=self.move, sortable=False
        )

    def follow(self) -> None:
        if (marks := self._shelf.all) is not self._shown:
            self._shown = marks
            files = self.state.job.files
            rows = [bookmarks.row_of(mark, files[mark.rank].place.first_id) for mark in marks]
            self._table.show(
                pl.DataFrame(rows, bookmarks.ROWS, orient="row"),
                if_empty="No bookmarks. Press m on a row of the tree.",
                cursor=self._table.cursor,
            )

    @key("delete -", "Remove this bookmark", hint="remove", when=lambda self: self._shelf.all)
    def remove(self) -> None:
        self._shelf.remove(self._shelf.all[min(self._table.cursor, len(self._shelf.all) - 1)])

    def move(self, row: Row) -> None:
        if row["node"] is not None and row["rank"] == self.state.rank:
            self.state.select(row["node"] - self.state.trace.place.first_id)

    def open(self, row: Row) -> None:
        if row["node"] is None:
            raise TraceError("This bookmark's node is not in the files that are open.")
        self.state.jump_in_job(row["node"])
