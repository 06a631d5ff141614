"""The verdict, the ranks folded, and the stacks of the row under the cursor."""

from collections.abc import Sequence

import polars as pl

from et_engine.analysis.hang.result import Hang
from et_engine.base.words import spell
from et_tui.subjects.hang import text
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.lines import Line, block, cut_start, paragraph, rule
from et_tui.toolkit.widgets.page import Page
from et_tui.toolkit.widgets.table import GridRow, Row, Table
from et_tui.toolkit.widgets.view import View

_NO_STACK = (
    "No stack was recorded. A pickled dump has its calls' stacks, unless they were turned off, "
    "and `et-tui record` also saves where each rank stood."
)


class HangView(View):
    def __init__(self, shell: Shell, hang: Hang) -> None:
        self._shell, self._hang = shell, hang
        self._folded = self._rows = text.fold(hang)
        self._folded_cursor = self._rows_y = 0
        self._headline, self._reasons = text.headline(hang), text.reasons(hang)
        self._style = theme.BOLD + (
            theme.CRITICAL if hang.culprits or hang.suspects else theme.GOOD
        )
        self.body = self._table = Table(
            *text.COLUMNS, on_open=self._open, look=self._look, sortable=False
        )
        self._show(self._folded)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        top = self._verdict(width)[: max(1, height // 3)]
        room = max(2, min(len(self._rows) + 1, (height - len(top)) * 3 // 5))
        self._rows_y = len(top) + 1
        self._table.focused = self.focused
        rows = block(self._table.draw(width, room), width, room)
        title = "Ranks, alike ones folded" if self._rows is self._folded else "Ranks"
        corner: Line = [(position, theme.DIM)] if (position := self._table.position()) else []
        heading = rule([(title, theme.TITLE)], width, corner)
        return [*top, heading, *rows, *self._details(width)]

    def click(self, x: int, y: int, double: bool) -> None:
        self._table.click(x, y - self._rows_y, double)

    @key("escape", "Fold the ranks again", hint="back", when=lambda s: s._rows is not s._folded)
    def fold(self) -> None:
        self._show(self._folded, self._folded_cursor)

    @key("i", "Show the verdict and this row's stacks whole", hint="stacks")
    def show_whole(self) -> None:
        self._shell.push(Page(lambda width: [*self._verdict(width), *self._details(width)]))

    @key("y", "Copy the verdict")
    def copy_verdict(self) -> None:
        self._shell.copy(" ".join([self._headline, *self._reasons]))

    def _show(self, rows: list[text.AlikeRanks], cursor: int = 0) -> None:
        self._rows = rows
        cells = [text.row(self._hang, each) | {"culprit": each.first.is_culprit} for each in rows]
        self._table.show(pl.DataFrame(cells), cursor=cursor)

    def _open(self, _: Row) -> None:
        verdicts = self._rows[self._table.cursor].verdicts
        if len(verdicts) == 1:
            self.show_whole()
        else:
            self._folded_cursor = self._table.cursor
            self._show([text.AlikeRanks([each]) for each in verdicts])

    def _look(self, row: Row) -> GridRow:
        return GridRow(row, theme.CRITICAL if row["culprit"] else theme.PLAIN)

    def _verdict(self, width: int) -> list[Line]:
        return [
            *paragraph(self._headline, width, self._style),
            *paragraph("\n".join(self._reasons), width),
            *(
                line
                for each in self._hang.warnings
                for line in paragraph(each, width, theme.WARNING)
            ),
        ]

    def _details(self, width: int) -> list[Line]:
        alike = self._rows[self._table.cursor]
        row = text.row(self._hang, alike)
        facts = [row["call"], f"Waits for {row['waits_for']}." if row["waits_for"] else ""]
        lines: list[Line] = [rule([(spell("Rank", alike.ranks), theme.TITLE)], width)]
        lines += paragraph("\n".join(filter(None, facts)), width)
        stacks = text.stacks(alike.first)
        for title, frames in stacks:
            lines.append([(f" {title.capitalize()}, innermost first:", theme.DIM)])
            lines += [["   ", cut_start(frame, width - 4)] for frame in frames]
        return lines if stacks else lines + paragraph(_NO_STACK, width, theme.DIM)
