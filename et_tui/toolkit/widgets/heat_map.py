"""A grid of values as shades, with a cursor on one cell. Only the visible cells are looked at."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.lines import Line, Span, joined
from et_tui.toolkit.widgets.rows import Rows

SHADES: list[Span] = [
    ("·", theme.DIM),
    ("░", theme.PLAIN),
    ("▒", theme.WARNING),
    ("▓", theme.WARNING),
    ("█", theme.CRITICAL),
]
_WIDEST = 7  # cells


class Heat(NamedTuple):
    values: NDArray[np.float64]
    """By row and column. NaN is left blank."""
    low: float
    high: float
    """The values of the faintest shade and of the strongest."""
    rows: Sequence[str]
    columns: Sequence[str]

    def shade(self, value: float) -> Span:
        if value != value:
            return " ", theme.PLAIN
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0
        return SHADES[min(len(SHADES) - 1, int(share * len(SHADES)))]


class HeatMap(Rows):
    """`beside(row, width)` fills the room to the right of a row; row None is the heading."""

    def __init__(
        self, corner: str, beside: Callable[[int | None, int], Line], on_open: Callable[[], object]
    ) -> None:
        super().__init__()
        self.heat = Heat(np.empty((0, 0)), 0, 0, (), ())
        self.column = 0
        self._corner, self._beside, self._on_open = corner, beside, on_open
        self._shown = range(0)
        self._margin = self._cell = 1

    @property
    def count(self) -> int:
        return len(self.heat.rows)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        heat, rows = self.heat, self.visible(height)
        self._margin = max(len(self._corner), *(len(heat.rows[row]) for row in rows)) + 2
        self._lay_out(max(1, (width - self._margin) * 2 // 5))
        rest = width - self._margin - self._cell * len(self._shown)
        corner = f"{self._corner} ".rjust(self._margin)
        lines: list[Line] = [[(corner + self._ruler(), theme.DIM), *self._beside(None, rest)]]
        here = theme.CURSOR if self.focused else theme.CURSOR_AWAY
        for row in rows:
            cells: list[Span] = []
            for column in self._shown:
                glyph, style = heat.shade(heat.values.item(row, column))
                text = glyph * self._cell if self._cell < 3 else glyph * (self._cell - 1) + " "
                if (row, column) == (self.cursor, self.column):  # Shown by shape, not colour alone.
                    text, style = _framed(glyph, self._cell), theme.TITLE
                cells.append((text, style))
            label = f"{heat.rows[row]} ".rjust(self._margin)
            style = here if row == self.cursor else theme.PLAIN
            lines.append([(label, style), *joined(cells), *self._beside(row, rest)])
        return lines

    def overview(self, width: int) -> Line:
        """All rows along one line, each cell as strong as the strongest value in it."""
        strongest = np.fmax.reduce(self.heat.values, axis=1)
        edges = np.unique(np.arange(width) * self.count // max(1, width))
        return joined(map(self.heat.shade, np.fmax.reduceat(strongest, edges).tolist()))

    def click(self, x: int, y: int, double: bool) -> None:
        if 0 <= (at := (x - self._margin) // self._cell) < len(self._shown):
            self.column = self._shown[at]
        super().click(x, y, double)

    @key("enter", "Open this cell", hint="open")
    def activate(self) -> None:
        self._on_open()

    @key("left h", "Move left")
    def left(self) -> None:
        self.column = max(0, self.column - 1)

    @key("right l", "Move right")
    def right(self) -> None:
        self.column = min(len(self.heat.columns) - 1, self.column + 1)

    def _lay_out(self, room: int) -> None:
        """Choose the width of a cell, and scroll to the cursor's column."""
        count = len(self.heat.columns)
        self._cell = max(1, min(_WIDEST, room // count))
        fitting = min(count, room // self._cell)
        first = min(max(self._shown.start, self.column + 1 - fitting), self.column, count - fitting)
        self._shown = range(first, first + fitting)

    def _ruler(self) -> str:
        """As many labels as have room, each starting over its column."""
        text, size = "", self._cell * len(self._shown)
        for at, column in enumerate(self._shown):
            label = self.heat.columns[column]
            if len(text) <= at * self._cell <= size - len(label):
                text = f"{text:{at * self._cell}}{label} "
        return text[:size].ljust(size)


def _framed(glyph: str, size: int) -> str:
    return "◆" * size if size < 3 else f"[{glyph * max(1, size - 3)}]".ljust(size)
