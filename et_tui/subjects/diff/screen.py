"""The diff screen: what changed from A to B, and the way down to a call in either."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl
from rich.style import Style

from et_engine.analysis.diff import (
    WAYS,
    Side,
    changes,
    children,
    left_out,
    slowest_call,
    step_change,
    tallies,
)
from et_engine.analysis.diff.memory import change_in_traces
from et_engine.analysis.diff.opening import warnings_of
from et_engine.base.errors import TraceError
from et_engine.base.progress import Progress, silent
from et_engine.browse.search import names_containing
from et_engine.model.scope import Scope
from et_tui.explorer.opening import load
from et_tui.subjects.diff import text as diff_text
from et_tui.subjects.diff.memory import headline as memory_headline
from et_tui.toolkit import theme
from et_tui.toolkit.keys import Command, key
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line, Span, block, notice, paragraph, rule, width_of
from et_tui.toolkit.widgets.page import Page
from et_tui.toolkit.widgets.table import GridRow, Row, Table
from et_tui.toolkit.widgets.view import View

_MARKS: dict[str, Span] = {
    "slower": ("▲", theme.CRITICAL),
    "more": ("▲", theme.CRITICAL),
    "added": ("+", theme.CRITICAL),
    "faster": ("▼", theme.GOOD),
    "fewer": ("▼", theme.GOOD),
    "removed": ("-", theme.GOOD),
}
_DETAIL_LINES = 3


class _DiffLevel(NamedTuple):
    """Which rows are listed."""

    by: str
    under: str = ""
    """By path: the path whose children these are."""
    flat: bool = False
    """By path: every path at once, by its own time."""
    query: str = ""

    @property
    def is_tree(self) -> bool:
        return self.by == "path" and not (self.flat or self.query)


_OPENING_WEIGHTS = {_DiffLevel("op"): 2, _DiffLevel("kernel"): 1, _DiffLevel("path", flat=True): 1}


def diff_screen(
    a: Side, b: Side, by: str | None = None, progress: Progress = silent
) -> Callable[[Shell], View]:
    """Do the slow part, off the screen's thread. The result makes the screen."""
    for side in (a, b):
        tallies(side, [by] if by else [level.by for level in _OPENING_WEIGHTS], progress)
    change_in_traces(a, b)
    level = _DiffLevel(by) if by else _most_telling(a, b)
    return lambda shell: DiffScreen(shell, a, b, level)


class DiffScreen(View):
    """The verdict on the step, a tab for each grouping, its rows, and the row under the cursor."""

    def __init__(self, shell: Shell, a: Side, b: Side, level: _DiffLevel) -> None:
        self._shell = shell
        self.body = self._table = Table(on_open=self._open, look=self._look, pairs=diff_text.PAIRS)
        self._level, self._cursor = level, 0
        self._trail: list[tuple[_DiffLevel, int]] = []
        self._shown: Task[pl.DataFrame] | None = None
        self._rows_y = 0
        self._tab_ends: list[tuple[int, str]] = []
        self._adopt(a, b)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        top = self._heading(width)[: max(1, height // 2 - 1)]
        top.append(self._tabs())
        self._rows_y = len(top) + 1
        below = _DETAIL_LINES if height >= 18 else 0
        room = max(1, height - self._rows_y - below)
        task = self._catch_up()
        if task.error:
            rows: Sequence[Line] = notice(f"{task.error.message}\n{task.error.fix}", width)
        else:
            rows = self._table.draw(width, room) if task.done else notice("Working…", width)
        corner: Line = [(text, theme.DIM)] if (text := self._table.position()) else []
        title = rule([(self._title(), theme.TITLE)], width, corner)
        return [*top, title, *block(rows, width, room), *self._details(width)[:below]]

    def commands(self) -> list[Command]:
        return sorted(super().commands(), key=lambda c: "enter" not in c.keys)  # For the footer.

    def click(self, x: int, y: int, double: bool) -> None:
        if y != self._rows_y - 2:
            self._table.click(x, y - self._rows_y, double)
        elif by := next((by for end, by in self._tab_ends if x < end), None):
            self._group(by)

    @key("tab", "Group the next way", hint="group")
    def next_way(self) -> None:
        self._walk_ways(1)

    @key("shift+tab", "Group the previous way")
    def previous_way(self) -> None:
        self._walk_ways(-1)

    @key("escape", "Go back up", hint="back", when=lambda self: self._trail)
    def go_up(self) -> None:
        self._level, self._cursor = self._trail.pop()

    @key("a", "Open its slowest call in A", hint="in A", when=lambda self: self._table.count)
    def open_in_a(self) -> None:
        self._explore(self._a, "A")

    @key("b", "Open its slowest call in B", hint="in B", when=lambda self: self._table.count)
    def open_in_b(self) -> None:
        self._explore(self._b, "B")

    @key("/", "Keep the rows that match", hint="filter")
    def filter(self) -> None:
        self._shell.ask(
            "filter:", lambda query: self._descend(_DiffLevel(self._level.by, query=query))
        )

    @key("g", "List all paths, or the tree", hint="flat", when=lambda s: s._level.by == "path")
    def toggle_flat(self) -> None:
        self._trail.clear()
        self._level, self._cursor = _DiffLevel("path", flat=self._level.is_tree), 0

    @key("x", "Swap A and B")
    def swap(self) -> None:
        self._adopt(self._b, self._a)

    @key("W", "Show the warnings", when=lambda self: self._warnings)
    def show_warnings(self) -> None:
        def lines(width: int) -> list[Line]:
            heading = rule([("Warnings", theme.TITLE)], width)
            return [heading, *paragraph("\n".join(self._warnings), width)]

        self._shell.push(Page(lines))

    @key("y", "Copy the name under the cursor", when=lambda self: self._table.count)
    def copy_name(self) -> None:
        self._shell.copy(self._table.copy_text() or "")

    @property
    def _warnings(self) -> list[str]:
        return warnings_of(self._a, self._b)  # A grouping that some ranks lack adds one.

    def _adopt(self, a: Side, b: Side) -> None:
        self._a, self._b = sides = a, b
        change = step_change(*sides)
        style = theme.BOLD
        if change and change.change_ns and not (change.within_noise or change.too_few_steps):
            style += theme.CRITICAL if change.change_ns > 0 else theme.GOOD
        self._sentences: list[tuple[str, Style]] = [
            (diff_text.caution(*sides), theme.WARNING),
            (diff_text.headline(*sides), style),
            (memory_headline(change_in_traces(a, b)), theme.BOLD),
            (f"A: {a.describe()}", theme.PLAIN),
            (f"B: {b.describe()}", theme.PLAIN),
            (" ".join([*diff_text.where_changed(*sides), *left_out(*sides)]), theme.DIM),
        ]

    def _heading(self, width: int) -> list[Line]:
        first: list[str | Span] = [(" et-tui", theme.TITLE), "  diff"]
        if count := len(self._warnings):
            first.append((f"  {count} warning{'s' if count > 1 else ''} (W)", theme.WARNING))
        lines: list[Line] = [first]
        for text, style in self._sentences:
            lines += paragraph(text, width, style)
        return lines

    def _tabs(self) -> Line:
        line: list[str | Span] = []
        self._tab_ends = []
        for by in WAYS:
            line.append((f" {by} ", theme.CURSOR if by == self._level.by else theme.DIM))
            self._tab_ends.append((width_of(line), by))
        return line

    def _title(self) -> str:
        level = self._level
        if level.is_tree:
            return diff_text.short_path(level.under) or "The top of the tree"
        what = "Each row's own time" if self._is_timed() else "Calls"
        if self._is_timed() and self._b.steady_steps:
            what += " in one step, and its calls in all"
        return what + (level.query and f" · /{level.query}")

    def _details(self, width: int) -> list[Line]:
        row = self._table.row
        if row is None:
            return []
        return [rule([], width), [" ", (row["name"], theme.BOLD)], [" ", diff_text.facts(row)]]

    def _is_timed(self) -> bool:
        return self._a.has_times and self._b.has_times

    def _catch_up(self) -> Task[pl.DataFrame]:
        level = self._level
        task = self._shell.compute(_rows, self._a, self._b, level)
        if task.value is None:
            self._shown = None
            self._table.show(pl.DataFrame())
        elif task is not self._shown:
            self._shown, shown = task, diff_text.row_columns(level.by, task.value)
            if level.is_tree:
                leaf = replace(shown[0], key="leaf")
                shown = [leaf, *diff_text.TREE] if self._is_timed() else [leaf, *shown[1:]]
            empty = "No name matches." if level.query else f"Neither run has a {level.by}."
            self._table.show(task.value, columns=shown, if_empty=empty, cursor=self._cursor)
        return task

    def _look(self, row: Row) -> GridRow:
        status = row.get("tree_status", row["status"])
        prefix = ("▸ " if row["opens"] else "  ") if "opens" in row else ""
        style = theme.PLAIN if status in _MARKS else theme.DIM
        is_whole_path = self._level.by == "path" and not self._level.is_tree
        return GridRow(row, style, _MARKS.get(status), prefix, keeps_end=is_whole_path)

    def _walk_ways(self, by: int) -> None:
        ways = list(WAYS)
        self._group(ways[(ways.index(self._level.by) + by) % len(ways)])

    def _group(self, by: str) -> None:
        self._trail.clear()
        self._level, self._cursor = _DiffLevel(by), 0

    def _descend(self, level: _DiffLevel) -> None:
        if level != self._level:
            self._trail.append((self._level, self._table.cursor))
            self._level, self._cursor = level, 0

    def _open(self, row: Row) -> None:
        if row.get("opens"):
            self._descend(_DiffLevel("path", row["name"]))
        elif row["calls_b"]:
            self.open_in_b()
        else:
            self.open_in_a()

    def _explore(self, side: Side, letter: str) -> None:
        def find(by: str, name: str) -> Callable[[Shell], View]:
            if (node := slowest_call(side, by, name)) is None:
                raise TraceError(f"{letter} has no such call.")
            return load(side.job, Scope(node=node))

        if row := self._table.row:
            task = self._shell.spawn(partial(find, self._level.by, row["name"]))
            task.then(lambda make: self._shell.push(make(self._shell)))


def _most_telling(a: Side, b: Side) -> _DiffLevel:
    """By op, unless the change lies mostly outside ops: in a sleep, say, or in a CUDA graph."""

    def largest(level: _DiffLevel) -> int:
        changed = _rows(a, b, level)["change_ns"]
        return _OPENING_WEIGHTS[level] * abs(changed[0] or 0) if len(changed) else -1

    return max(_OPENING_WEIGHTS, key=largest)


def _rows(a: Side, b: Side, level: _DiffLevel) -> pl.DataFrame:
    rows = b.job.cached(("diff", a, b, level.by), lambda: changes(a, b, level.by))
    if level.query:
        return rows.filter(names_containing(rows["name"].to_list(), level.query))
    return children(rows, level.under) if level.is_tree else rows
