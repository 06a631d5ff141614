"""The GPU tab, and the timeline's lane of queue depth."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from et_engine.analysis.gpu.breakdown import GpuTime, gpu_time, step_split
from et_engine.analysis.gpu.queue import queue_depth
from et_engine.analysis.gpu.work import has_device
from et_engine.arrays.types import Ints
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Group, Lane
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State, has_times
from et_tui.subjects.gpu import text as gpu_text
from et_tui.subjects.gpu.text import GpuSection, Row
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, fit, joined
from et_tui.toolkit.widgets.rows import Rows

feature = Feature(order=60)

_TABLES = ("steps", "streams", "launch delays")
_FEWEST_ROWS = 3  # Under the cursor's table, before another table gets any room.


class _Answer(NamedTuple):
    gpu: GpuTime
    steps: pl.DataFrame
    """All of the rank's, whatever the scope, since a step stands out only beside the others."""


def _measure(trace: RankTrace, scope: Scope) -> _Answer:
    gpu = gpu_time(trace, scope)
    steps = trace.cached_on_disk("step split", lambda: step_split(trace))
    return _Answer(gpu, steps)


class _Tables(Rows):
    """The overview, the table with the cursor, and as much of the other tables as fits."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._answer: _Answer
        self._frames: dict[str, pl.DataFrame] = {}  # The rows of each table.
        self.table = _TABLES[0]
        self._drawn = 0  # Lines down to the end of the cursor's table.
        self._left_out = 0  # Rows of the other tables that had no room.

    def show(self, answer: _Answer) -> None:
        self._answer = answer
        self._frames = {table: self._section(table, 0).rows for table in _TABLES}
        if self._frames[self.table].is_empty():
            self.table = "streams"
        self._place_cursor()

    @property
    def count(self) -> int:
        return len(self._frames[self.table])

    @property
    def _row(self) -> Row:
        return self._frames[self.table].row(self.cursor, named=True)

    def moved(self) -> None:
        if self.table == "steps":
            self._state.follow_step(self._row["step"])

    @key("g", "Move to the next table: steps, streams, launch delays", hint="next table")
    def next_table(self) -> None:
        self.table = self._order()[1 % len(self._order())]
        self.cursor = 0
        self._place_cursor()

    @key("enter", "Open the step or the stream, or go to the longest delay", hint="open")
    def activate(self) -> None:
        state = self._state
        if self.table == "steps":
            state.set_scope(Scope(rank=state.rank, step=self._row["step"]))
        elif self.table == "streams":
            state.jump(self._row["node"])
        else:
            state.jump(self._answer.gpu.total["longest_delay_node"])

    def draw(self, width: int, height: int) -> Sequence[Line]:
        first, *others = (self._section(table, width) for table in self._order())
        gpu = self._answer.gpu
        lines = [*gpu_text.overview(gpu, width), first.heading]
        self.heading = len(lines)
        wanted = sum(1 + len(section.rows) for section in others[:1])
        spare = height - self.heading - min(self.count, max(_FEWEST_ROWS, height // 3))
        for at in self.visible(height - (min(wanted, spare) if spare > 1 else 0)):
            line = first.draw(first.rows.row(at, named=True))
            lines.append(self._highlighted(line, width) if at == self.cursor else line)
        self._drawn = len(lines)
        self._left_out = sum(len(section.rows) for section in others)
        for section in others:
            if (room := height - len(lines) - 1) > 0:
                shown = section.rows.head(room).rows(named=True)
                self._left_out -= len(shown)
                lines += [section.heading, *map(section.draw, shown)]
        return lines

    def position(self) -> str:
        more = f"{self._left_out:,} more in other tables (g)" if self._left_out else ""
        return " · ".join(filter(None, [super().position(), more]))

    def click(self, x: int, y: int, double: bool) -> None:
        if y < self._drawn:
            super().click(x, y, double)
        else:
            self.next_table()

    def _highlighted(self, line: Line, width: int) -> Line:
        """Only the label, so that the bar keeps its colours."""
        (label, _), *rest = fit(line, width)
        return joined([(label, theme.CURSOR if self.focused else theme.CURSOR_AWAY), *rest])

    def _order(self) -> list[str]:
        """The tables that have rows, starting from the cursor's."""
        at = _TABLES.index(self.table)
        return [table for table in _TABLES[at:] + _TABLES[:at] if len(self._frames[table])]

    def _section(self, table: str, width: int) -> GpuSection:
        gpu, steps = self._answer
        if table == "steps":
            return gpu_text.steps(steps, width)
        return gpu_text.streams(gpu, width) if table == "streams" else gpu_text.delays(gpu, width)

    def _place_cursor(self) -> None:
        step = self._state.scope.step
        if self.table == "steps" and step is not None:
            self.cursor = self._answer.steps["step"].index_of(step) or 0
        self.cursor = min(self.cursor, self.count - 1)


@feature.tab(
    "GPU",
    key="G",
    order=40,
    group=Group.GPU,
    listed=lambda state: has_device(state.trace),
    wide=True,
    when=has_times,
)
class GpuPane(AnalysisPane[_Answer]):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._tables = _Tables(state)

    def task(self) -> Task[_Answer]:
        return self.state.analysis(_measure)

    def show(self, result: _Answer) -> None:
        self._tables.show(result)

    def status(self) -> str:
        return self.state.scope.describe(self.state.trace) if self.result else ""


@feature.lanes
def queue_lane(state: State) -> Iterator[Lane]:
    """Full height is the scope's deepest queue, which the label gives."""
    if not has_device(state.trace):
        return
    queue = state.analysis(queue_depth).value

    def draw(edges: Ints) -> Line:
        return [(bars.sparkline(queue.peaks(edges), queue.peak), theme.ACCENT)] if queue else []

    yield Lane(f"queue {queue.peak}" if queue else "queue", draw)
