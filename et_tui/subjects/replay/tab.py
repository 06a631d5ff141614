"""The Replay pane: the runs of this trace, and the ops of one of them."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from et_tui.explorer.pane import Pane, node_of
from et_tui.explorer.state import State
from et_tui.subjects.replay import text as replay_text
from et_tui.subjects.replay.session import ReplaySession, Select, Shown
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, notice, paragraph, spread
from et_tui.toolkit.widgets.page import Page
from et_tui.toolkit.widgets.prompt import Choice
from et_tui.toolkit.widgets.table import GridRow, Row, Table

if TYPE_CHECKING:
    from et_engine.replay.run import Run, RunHeading

_EMPTY = (
    "Press r to run the selected subtree again with torch, and time each op. In Hotspots it takes "
    "every call of the row, and Space marks several nodes.\n"
    "Ctrl+R chooses what to replay, and the device, threads and dtype."
)
_MARKS = {"failed": ("✗", theme.ERROR), "skipped": ("-", theme.WARNING)}
_MARKS |= {"substituted": ("≈", theme.ACCENT)}


class _Contents(NamedTuple):
    """What the table holds."""

    shown: Shown
    name: str | None = None
    """Set if it lists the calls of one name."""
    each_call: bool = False
    other: "Run | None" = None
    """Set if it compares this run with the shown one."""


class ReplayPane(Pane):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._bench = state.own(ReplaySession)
        self._table = Table(on_open=self.open, on_move=self.move, look=_look)
        self._contents: _Contents | None = None
        self._table_top = self._names_cursor = 0
        self._listed: list[RunHeading] = []

    def status(self) -> str:
        contents = self._contents
        if contents is None:
            return ""
        return "comparing" if contents.other else f"run {contents.shown.run.id}"

    def follow(self) -> None:
        bench = self._bench
        bench.follow_trace()
        if bench.shown is None:
            self._contents = self.body = None
        elif self._contents is None or self._contents.shown is not bench.shown:
            self._fill(_Contents(bench.shown))

    def draw(self, width: int, height: int) -> Sequence[Line]:
        top = self._news(width)
        if self._contents is None:
            return top or notice(_EMPTY, width)
        row = self._table.row or {}
        reason = paragraph(_why(row), width, theme.DIM)[: max(1, height // 5)]
        self._listed = self._runs_around(max(1, min(4, height // 5))) if not top else []
        top += [self._run_line(run, width) for run in self._listed]
        top += _fitted(self._facts(self._contents, width), height // 2 - len(top))
        self._table_top, room = len(top), max(2, height - len(top) - len(reason))
        table = super().draw(width, room)
        return [*top, *table, *[()] * (room - len(table)), *reason]

    def click(self, x: int, y: int, double: bool) -> None:
        if y >= self._table_top:
            super().click(x, y - self._table_top, double)
        elif 0 <= y < len(self._listed):
            self._bench.show(self._listed[y])

    @key("escape", "Back to the run's ops", hint="back", when=lambda self: self._is_inside())
    def back(self) -> None:
        assert self._contents is not None
        self._fill(_Contents(self._contents.shown), self._names_cursor)

    @key("r", "Run this again", hint="again", when=lambda self: self._contents)
    def again(self) -> None:
        self._bench.start(*self._repeat())

    @key("ctrl+r", "Run this again with other flags", hint="flags", when=lambda s: s._contents)
    def again_with(self) -> None:
        self._bench.ask_and_start(*self._repeat())

    @key("", "Export this run as a Python script", when=lambda self: self._contents)
    def export(self) -> None:
        select, flags = self._repeat()
        self._bench.ask_and_start(select, f"{flags} --export repro.py".lstrip())

    @key("left h", "Show the run before", hint="older", when=lambda self: self._neighbour(1))
    def older(self) -> None:
        self._bench.show(*self._neighbour(1))

    @key("right l", "Show the run after", hint="newer", when=lambda self: self._neighbour(-1))
    def newer(self) -> None:
        self._bench.show(*self._neighbour(-1))

    @key("=", "Compare with another run", hint="compare", when=lambda self: self._others())
    def choose_other(self) -> None:
        choices = [
            Choice(f"{run.id} {_title(run)}", partial(self._compare, run), replay_text.timing(run))
            for run in self._others()
        ]
        self.shell.choose("Compare with", choices)

    @key("g", "List each call in order, or add up by name", when=lambda self: self._contents)
    def regroup(self) -> None:
        assert self._contents is not None
        self._fill(_Contents(self._contents.shown, each_call=not self._contents.each_call))

    @key(".", "Read all the notes on this run", when=lambda self: self._contents)
    def read_notes(self) -> None:
        def page(width: int) -> list[Line]:
            paragraphs = [
                [self._run_line(contents.shown.run, width)],
                *self._facts(contents, width),
            ]
            return [line for lines in paragraphs for line in (*lines, [])]

        assert self._contents is not None
        contents = self._contents
        self.shell.push(Page(page))

    @key("delete", "Delete this run", when=lambda self: self._contents)
    def delete(self) -> None:
        assert self._contents is not None
        run = self._contents.shown.run
        choices = [Choice("Delete", partial(self._bench.delete, run)), Choice("Keep", lambda: None)]
        self.shell.choose(f"Delete run {run.id} for good?", choices)

    def _repeat(self) -> tuple[Select, str]:
        from et_engine.replay.selection import of_run
        from et_tui.subjects.replay.flags import spelled

        assert self._contents is not None
        run = self._contents.shown.run
        return partial(of_run, self.state.job, run), spelled(run.settings)

    def _compare(self, other: "RunHeading") -> None:
        if (contents := self._contents) is not None:
            loading = self.shell.spawn(partial(self._bench.load, other))
            loading.then(lambda run: self._fill(_Contents(contents.shown, other=run)))

    def _fill(self, contents: _Contents, cursor: int = 0) -> None:
        from et_engine.replay.run import compare

        shown = contents.shown
        self._contents, self.body = contents, self._table
        if contents.other:
            self._table.show(compare(contents.other, shown.run), columns=replay_text.COMPARISON)
            return
        rows = shown.calls if contents.each_call else shown.names
        if contents.name is not None:
            rows = shown.calls.filter(pl.col("name") == contents.name)
            rows = rows.sort("median_ns", descending=True, maintain_order=True)
        columns = [column for column in replay_text.op_columns(rows) if column.key != "reason"]
        sorted_by = None if contents.each_call else "median_ns"
        self._table.show(rows, columns=columns, sorted_by=sorted_by, cursor=cursor)

    def _is_inside(self) -> bool:
        return self._contents is not None and bool(self._contents.name or self._contents.other)

    def open(self, row: Row) -> None:
        assert self._contents is not None
        if row.get("calls", 1) > 1:
            self._names_cursor = self._table.cursor
            self._fill(_Contents(self._contents.shown, name=row["name"]))
            self._table.moved()
        elif (node := node_of(row)) is not None:
            self.state.jump_in_job(node)

    def move(self, row: Row) -> None:
        ids = self.state.job.files[self.state.rank].ids
        if (node := node_of(row)) is not None and node in ids:
            self.state.select(node - ids.start)

    def _place(self) -> int:
        """Of the shown run among the runs."""
        shown = self._contents and self._contents.shown.run.id
        return next((at for at, run in enumerate(self._bench.runs) if run.id == shown), 0)

    def _neighbour(self, by: int) -> list["RunHeading"]:
        at = self._place() + by
        return self._bench.runs[at : at + 1] if at >= 0 else []

    def _others(self) -> list["RunHeading"]:
        runs, at = self._bench.runs, self._place()
        return runs[at + 1 :] + runs[:at] if self._contents else []

    def _runs_around(self, count: int) -> list["RunHeading"]:
        first = max(0, min(self._place() - count // 2, len(self._bench.runs) - count))
        return self._bench.runs[first : first + count]

    def _run_line(self, run: "RunHeading", width: int) -> Line:
        assert self._contents is not None
        is_shown, other = run.id == self._contents.shown.run.id, self._contents.other
        sign = " " if not is_shown else "B" if other else "●"
        sign = "A" if other and other.id == run.id else sign
        style = theme.BOLD if is_shown else theme.DIM
        left: Line = [" ", (sign, theme.ACCENT), (f" {_title(run)}", style)]
        return spread(left, [(f" {replay_text.timing(run)} ", style)], width)

    def _news(self, width: int) -> list[Line]:
        """The replay in progress, or why the last one failed."""
        if stage := self._bench.stage:
            line: Line = [(f" {stage.name}… ", theme.ACCENT)]
            if stage.total:
                bar = bars.bar(stage.done / stage.total, 10)
                line = [*line, (bar, theme.HOST), f" {stage.done:,} of {stage.total:,}"]
            return [spread(line, [(" X cancels ", theme.DIM)], width), []]
        text = str(self._bench.error or "")
        text += " Ctrl+R takes flags." if " --" in text else ""
        return [*paragraph(text, width, theme.WARNING), []] if text else []

    def _facts(self, contents: _Contents, width: int) -> list[list[Line]]:
        """Paragraphs on the shown run, the weightiest first."""
        from et_engine.replay.run import differences

        run, other = contents.shown.run, contents.other
        if other:
            changed = "; ".join(differences(other, run)) or "same selection and settings"
            return [
                paragraph(replay_text.change(other, run), width),
                paragraph(changed, width, theme.DIM),
            ]
        first, *notes = replay_text.paragraphs(run)
        return [
            paragraph(first, width),
            *(paragraph(note, width, theme.WARNING) for note in notes),
            paragraph(f"{replay_text.machine(run)}. {replay_text.OPS_ONLY}.", width, theme.DIM),
        ]


def _fitted(paragraphs: list[list[Line]], room: int) -> list[Line]:
    """The first paragraph and as many more as fit whole, then a count of the rest."""
    lines, rest = list(paragraphs[0]), paragraphs[1:]
    while rest and len(lines) + len(rest[0]) + min(1, len(rest) - 1) <= room:
        lines += rest.pop(0)
    more = f" {len(rest)} more note{'s' if len(rest) > 1 else ''}: press ."
    return [*lines, [(more, theme.DIM)]] if rest else lines


def _title(run: "RunHeading") -> str:
    from et_tui.subjects.replay.flags import spelled

    return f"{run.selection} on {run.device} {spelled(run.settings)}".rstrip()


def _why(row: Row) -> str:
    return f"{row['status']}: {row['reason']}" if row.get("reason") else ""


def _look(row: Row) -> GridRow:
    return GridRow(row, mark=_MARKS.get(row.get("status", "")))
