"""The bases of a pane: one that draws anything, one that awaits an analysis, one for a frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import polars as pl

from et_engine.arrays.types import Ints
from et_engine.base.errors import NotRecorded
from et_engine.model.trace import RankTrace
from et_tui.explorer.state import State
from et_tui.toolkit import theme
from et_tui.toolkit.columns import Column, plain
from et_tui.toolkit.keys import Command, commands_of
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line, notice
from et_tui.toolkit.widgets.rows import Rows
from et_tui.toolkit.widgets.table import Row, Table
from et_tui.toolkit.widgets.view import View

T = TypeVar("T")


class Pane(View):
    """A view of the shared state. It does no arithmetic, and calls no other pane."""

    def __init__(self, state: State) -> None:
        self.state, self.shell = state, state.shell

    def follow(self) -> None:
        """Catch up with the state, before each frame. This may select; `draw` must not."""
        if isinstance(self.body, Pane):
            self.body.focused = self.focused
            self.body.follow()

    @property
    def shows_all_ranks(self) -> bool:
        """If so, it gets the room of the strips above and below it, which show one rank."""
        return False

    def status(self) -> str:
        """A few words for the rule above the pane, such as how it is sorted."""
        return ""

    def corner(self) -> str:
        """The right end of that rule: by default, the cursor's row."""
        return self.body.position() if isinstance(self.body, Rows) else ""

    def move(self, row: Row) -> None:
        """For a table's `on_move`: select the node that `row` stands for."""
        if (node := node_of(row)) is not None:
            self.state.select(node)

    def open(self, row: Row) -> None:
        """For a table's `on_open`: jump to that node."""
        if (node := node_of(row)) is not None:
            self.state.jump(node)


class AnalysisPane(Pane, Generic[T]):
    """Shows the answer of `task`, and why there is none when there is none.

    Either fill `self.body` in `show`, or override `paint`. While a new answer is worked out the
    last one stays on screen, so a change of step or rank does not flicker.
    """

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.result: T | None = None
        self._shown: Task[T] | None = None
        self._trace = state.trace
        self._working = False
        self._painted: Sequence[Line] = []  # Stands in until another rank's answer is there.

    def task(self) -> Task[T]:
        """What to show now, usually `self.state.analysis(function, ...)`. Asked for each frame."""
        raise NotImplementedError

    def show(self, result: T) -> None:
        """A new answer has come."""

    def paint(self, result: T, width: int, height: int) -> Sequence[Line]:
        """Draw the answer: by default, through `self.body`."""
        return super().draw(width, height)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if self._shown is None:
            return self._painted or notice("Working…", width)
        self._painted = []
        if error := self._shown.error:
            style = theme.DIM if isinstance(error, NotRecorded) else theme.WARNING
            return notice(f"{error.message}\n{error.fix}", width, style)
        if self.result is None:
            return notice("Nothing to show in this scope.", width)
        self._painted = self.paint(self.result, width, height)
        return self._painted

    def corner(self) -> str:
        return "working…" if self._working else super().corner() if self.result is not None else ""

    def commands(self) -> list[Command]:
        self.follow()
        return commands_of(self) if self.result is None else super().commands()

    def click(self, x: int, y: int, double: bool) -> None:
        if self.result is not None:  # Else the body is empty, or holds an earlier answer.
            super().click(x, y, double)

    def wheel(self, x: int, y: int, rows: int) -> None:
        if self.result is not None:
            super().wheel(x, y, rows)

    def copy_text(self) -> str | None:
        return None if self.result is None else super().copy_text()

    def follow(self) -> None:
        if self._trace is not self.state.trace:  # The last answer's ids are another rank's.
            self._trace, self._shown, self.result = self.state.trace, None, None
        task = self.task()
        self._working = not task.done
        if task.done and task is not self._shown:
            self._shown, self.result = task, task.value
            if task.value is not None:
                self.show(task.value)
        super().follow()


class TablePane(AnalysisPane[pl.DataFrame]):
    """A frame as a table. A row with a `node` or an `id` selects that node; Enter jumps to it."""

    columns: Sequence[Column] = ()
    sorted_by: str | None = None
    if_empty = "Nothing in this scope. Press u to widen it."

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self.table = Table(on_open=self.open, on_move=self.move)

    def show(self, result: pl.DataFrame) -> None:
        self.table.show(
            result, columns=self.columns, sorted_by=self.sorted_by, if_empty=self.if_empty
        )


def with_job_ids(columns: Sequence[Column], trace: RankTrace) -> list[Column]:
    """Columns that show the job's ids, for rows whose `node` or `id` is the rank's own."""

    def in_job(node: int | None) -> str:
        return plain(trace.place.id_in_job(node))

    return [replace(c, format=in_job) if c.key in ("node", "id") else c for c in columns]


def node_of(row: Row) -> int | None:
    """The node that a row stands for, if any."""
    node = row.get("node", row.get("id"))
    return node if isinstance(node, int) and node >= 0 else None


class Nodes:
    """Any number of nodes as a table's source: `RankTrace.frame` of only the rows on screen.

    It adds `at_ns`, each node's start counted from `origin`.
    """

    def __init__(self, trace: RankTrace, ids: Ints, origin: int = 0) -> None:
        self._trace, self._ids, self._origin = trace, ids, origin
        self.columns = self.slice(0, 1).columns

    def __len__(self) -> int:
        return len(self._ids)

    def slice(self, offset: int, length: int) -> pl.DataFrame:
        frame = self._trace.frame(self._ids[offset : offset + length])
        return frame.with_columns(frame["start_ns"].alias("at_ns") - self._origin)
