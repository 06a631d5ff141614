"""Rows of values laid out under column headings, for tables and trees alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from rich.style import Style

from et_tui.toolkit import theme
from et_tui.toolkit.columns import Column
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, Span, cells, cut, cut_start, fit, plain

Row = Mapping[str, Any]

_BAR = 6  # cells
_ROOMY = 10  # Cells that the flexible columns must have to spare before bars are drawn.


@dataclass(frozen=True)
class GridRow:
    """One row's values and how it looks."""

    values: Row
    style: Style = theme.PLAIN  # of the first flexible column
    mark: Span | None = None  # one cell, in the left margin
    prefix: str = ""  # before the first flexible column's text, as a tree's indent is
    suffix: str = ""  # after it, and never cut
    keeps_end: bool = False  # If that text is too long, it loses its start.


@dataclass(frozen=True)
class Grid:
    """Columns, of which as many are drawn as fit."""

    columns: Sequence[Column]
    sorted_by: str | None = None  # The key of the column that is marked, and never dropped.
    largest: Mapping[str, float] = field(default_factory=dict)  # The value that fills each bar.
    pairs: Sequence[tuple[str, str]] = ()  # Keys of columns that are dropped together.
    keeps_bars: bool = False  # When room is short, columns go before bars do.

    def draw(
        self, rows: Sequence[GridRow], width: int, cursor: int | None, focused: bool
    ) -> list[Line]:
        """The headings, then `rows`, of which number `cursor` is highlighted."""
        texts = {c.key: [c.format(row.values.get(c.key)) for row in rows] for c in self.columns}
        layout = self._layout(texts, width - 2)
        main = next((column for column, *_ in layout if column.flex), None)
        heading: list[str | Span] = [""]
        for column, gap, size, bar in layout:
            style = theme.BOLD if column.key == self.sorted_by else theme.DIM
            heading += [gap, (_aligned(self._title(column), column, size), style), " " * bar]
        lines: list[Line] = [heading]
        for index, row in enumerate(rows):
            line: list[str | Span] = []
            for column, gap, size, bar in layout:
                text = texts[column.key][index]
                if column is main:
                    line += [gap, *_label(row, text, size)]
                else:
                    style = theme.PLAIN if row.values.get(column.key) else theme.DIM
                    line += [gap, (_aligned(text, column, size), style)]
                if bar:
                    share = (row.values.get(column.key) or 0) / self.largest[column.key]
                    line += [" ", (bars.bar(share, _BAR), theme.HOST)]
            if index == cursor:
                line = _highlighted(line, width, focused, row.mark)
            elif row.mark:
                line[0] = row.mark
            lines.append(line)
        return lines

    def _title(self, column: Column) -> str:
        return f"▾{column.title}" if column.key == self.sorted_by else column.title

    def _layout(
        self, texts: Mapping[str, list[str]], room: int
    ) -> list[tuple[Column, str, int, int]]:
        """The columns that fit, each with the blanks before it, its width and that of its bar."""
        sizes = {}
        for column in self.columns:
            # A number that was cut would be a wrong number, so its column grows instead.
            whole = texts[column.key] if column.align == "right" else []
            sizes[column.key] = max(column.width, *map(cells, [self._title(column), *whole]))
        shown = list(self.columns)

        def spare() -> int:
            return room + 1 - sum(sizes[column.key] + 1 for column in shown)

        def with_bars() -> list[Column]:
            return [column for column in shown if self.largest.get(column.key)]

        for column in reversed(self.columns[1:]):
            keys = next((pair for pair in self.pairs if column.key in pair), (column.key,))
            needed = len(with_bars()) * (_BAR + 1) if self.keeps_bars else 0
            if spare() < needed and not column.keep and self.sorted_by not in keys:
                shown[:] = [other for other in shown if other.key not in keys]
        barred = with_bars()
        if spare() < len(barred) * (_BAR + 1) + _ROOMY and not self.keeps_bars:
            barred = []
        left, shares = spare() - len(barred) * (_BAR + 1), sum(column.flex for column in shown)
        gaps = _gaps(shown)
        if (wider := gaps.count("  ")) <= left:
            left -= wider
        else:
            gaps = [" "] * len(shown)
        for column in shown:
            if column.flex:
                extra = left * column.flex // shares
                sizes[column.key] = max(1, sizes[column.key] + extra)
                left, shares = left - extra, shares - column.flex
        return [
            (c, gap, sizes[c.key], _BAR + 1 if c in barred else 0)
            for c, gap in zip(shown, gaps, strict=True)
        ]


def _gaps(shown: Sequence[Column]) -> list[str]:
    """The blanks before each column: two where words follow a number, or they would read as one."""
    aligns = pairwise(["left", *(column.align for column in shown)])
    return ["  " if pair == ("right", "left") else " " for pair in aligns]


def _aligned(text: str, column: Column, size: int) -> str:
    text = cut(text, size)
    padding = " " * (size - cells(text))
    return padding + text if column.align == "right" else text + padding


def _label(row: GridRow, text: str, size: int) -> list[Span]:
    shorten = cut_start if row.keeps_end else cut
    text = shorten(text, size - cells(row.prefix) - cells(row.suffix))
    return fit([(row.prefix, theme.DIM), (text, row.style), (row.suffix, theme.BOLD)], size)


def _highlighted(line: Line, width: int, focused: bool, mark: Span | None) -> list[str | Span]:
    if not focused:
        rest = [(text, style + theme.CURSOR_AWAY) for text, style in fit(line[1:], width - 1)]
        return [("›", theme.TITLE), *rest]
    text = plain(fit(line[1:], width - 1)).translate(_WITHOUT_BARS)
    return [mark or (" ", theme.CURSOR), (text, theme.CURSOR)]


# In reverse video a solid bar would read as its own absence.
_WITHOUT_BARS = str.maketrans("█▉▊▋▌▍▎▏", "━━━━╸╸╸╸")
