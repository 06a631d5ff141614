"""The chart of a device's history, with a cursor on one moment."""

from collections.abc import Sequence

import numpy as np

from et_engine.analysis.snapshot.history import DeviceHistory
from et_engine.arrays.types import Ints
from et_engine.base import units
from et_tui.subjects.memory.chart import AXIS, chart
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.lines import Line, joined
from et_tui.toolkit.widgets.view import View


class MomentChart(View):
    """Events are spaced evenly, so that a pause takes no room. It starts where the trouble is."""

    def __init__(self, history: DeviceHistory) -> None:
        self._history = history
        self.moment = int(history.failures[-1]) + 1 if len(history.failures) else history.peak
        self._first, self._span = 0, history.count + 1
        self._cells = 1

    def draw(self, width: int, height: int) -> Sequence[Line]:
        history, self._cells = self._history, max(1, width - AXIS - 2)
        top = max(1, int(history.reserved.max()), history.allocated.item(history.peak))
        lines = chart(
            self._highs(history.allocated), self._highs(history.reserved), top, height - 1
        )
        marks = [("─", theme.DIM)] * self._cells
        signs = [(row + 1, "✗", theme.ERROR) for row in history.failures.tolist()]
        for moment, sign, style in (*signs, (self.moment, "▲", theme.TITLE)):
            if 0 <= moment - self._first < self._span:
                marks[(2 * (moment - self._first) + 1) * self._cells // (2 * self._span)] = (
                    sign,
                    style,
                )
        elapsed = history.elapsed_ns(self.moment)
        label = "" if elapsed is None else units.duration(elapsed)
        return [*lines, [(f"{label:>{AXIS}} ", theme.TITLE), *joined(marks)]]

    def click(self, x: int, y: int, double: bool) -> None:
        self._go_to_cell(max(0, min(x - AXIS - 1, self._cells - 1)))

    @key("d", "Go later", hint="later")
    def later(self) -> None:
        self._go(self.moment + max(1, self._span // self._cells))

    @key("a", "Go earlier", hint="earlier")
    def earlier(self) -> None:
        self._go(self.moment - max(1, self._span // self._cells))

    @key("w", "Zoom in")
    def zoom_in(self) -> None:
        self._zoom(max(min(self._span, 8), self._span // 2))

    @key("s", "Zoom out")
    def zoom_out(self) -> None:
        self._zoom(min(self._history.count + 1, self._span * 2))

    @key("p", "Go to the peak", hint="peak")
    def to_peak(self) -> None:
        self._go(self._history.peak)

    @key(".", "Go to the end")
    def to_end(self) -> None:
        self._go(self._history.count)

    @key("f", "Go to the next failure", hint="failure", when=lambda s: len(s._history.failures))
    def to_failure(self) -> None:
        rows = self._history.failures
        self._go(rows.item(np.searchsorted(rows, self.moment) % len(rows)) + 1)

    def _edges(self) -> Ints:
        return np.arange(self._cells) * self._span // self._cells

    def _highs(self, levels: Ints) -> Ints:
        return np.maximum.reduceat(levels[self._first : self._first + self._span], self._edges())

    def _go_to_cell(self, cell: int) -> None:
        """To its highest moment, which is the one drawn."""
        start = self._first + self._edges().item(cell)
        within = self._history.allocated[start : start + max(1, self._span // self._cells)]
        self._go(start + int(within.argmax()))

    def _go(self, moment: int) -> None:
        self.moment = max(0, min(moment, self._history.count))
        self._first = min(max(self._first, self.moment + 1 - self._span), self.moment)

    def _zoom(self, span: int) -> None:
        self._span = span
        self._first = max(0, min(self.moment - span // 2, self._history.count + 1 - span))
