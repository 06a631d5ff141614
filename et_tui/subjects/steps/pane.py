"""The tab that draws each step as a stacked bar."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from et_engine.analysis.steps.phases import by_batch, by_phase
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Group
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import OPS, State
from et_tui.subjects.steps import text
from et_tui.subjects.steps.plot import plots
from et_tui.toolkit import columns, theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.bars import full_scale
from et_tui.toolkit.widgets.lines import Line, spread
from et_tui.toolkit.widgets.rows import Rows

feature = Feature()

_DEVICE, _HOST, _WHOLE, _PLOT = "on the device", "on the host", "by period", "by batch size"
_LEGEND_LINES = 2
_FEWEST_ROWS = 4  # Of steps, before the phases get any room.
_FEWEST_PLOT_LINES = 10


class _StepsAnswer(NamedTuple):
    rows: pl.DataFrame
    """With notes."""
    phases: pl.DataFrame
    batches: pl.DataFrame
    labels: dict[columns.Column, int]
    """The columns left of the bars, with their widths."""
    longest: int
    note_width: int
    views: list[str]


def _measure(trace: RankTrace, phase: str | None) -> _StepsAnswer:
    from et_engine.analysis.steps.table import step_table  # The app starts without it.

    rows = text.with_notes(step_table(trace, Scope(phase=phase)))
    labels = {
        column: max(len(column.title), *(len(column.format(v)) for v in rows[column.key].unique()))
        for column in text.step_columns(rows, on_device=False)
        if column.key in ("step", "phase", "requests", "tokens")
    }
    if rows["period_ns"].is_not_null().any():
        labels[columns.time("period_ns", "period")] = 8
    longest = full_scale(rows["period_ns"])
    note_width = max(map(len, rows["note"].unique()), default=0)
    batches = by_batch(rows)
    sides = {_DEVICE: text.has_device(rows), _HOST: text.has_host(rows)}
    views = [view for view, is_known in sides.items() if is_known] or [_WHOLE]
    views += [_PLOT] if plots(batches, 0, 0) else []
    return _StepsAnswer(rows, by_phase(rows), batches, labels, longest, note_width, views)


class _StepBars(Rows):
    """The phases, a bar for each step in sight, and the parts of the one under the cursor."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._answer: _StepsAnswer
        self.view = ""
        self.is_longest_first = False

    def show(self, answer: _StepsAnswer) -> None:
        self._answer = answer._replace(rows=self._ordered(answer.rows))
        self.view = self.view if self.view in answer.views else answer.views[0]
        self.cursor = min(self.cursor, self.count - 1)

    def _ordered(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.is_longest_first:
            return rows.sort("period_ns", descending=True, maintain_order=True)
        return rows.sort("start_ns", "step")

    def go_to_step(self, step: int) -> None:
        self.cursor = self._answer.rows["step"].index_of(step) or 0

    @property
    def count(self) -> int:
        return len(self._answer.rows)

    @property
    def _row(self) -> text.Row:
        return self._answer.rows.row(self.cursor, named=True)

    def moved(self) -> None:
        self._state.follow_step(self._row["step"])

    @key("enter", "Go into the step", hint="open")
    def activate(self) -> None:
        self._state.set_scope(Scope(step=self._row["step"]))
        self._state.open_tab(OPS)

    @key("f", "Focus on the step's phase", hint="phase")
    def focus_phase(self) -> None:
        if (phase := self._row["phase"]) is None:
            raise TraceError("This step's phase is unknown.")
        self._state.set_scope(Scope(phase=phase))

    @key("g", "Show the device's time, the host's, or time against batch size", hint="view")
    def next_view(self) -> None:
        views = self._answer.views
        if len(views) == 1:
            raise TraceError("There is no other view: no device to divide, and no varying batch.")
        self.view = views[(views.index(self.view) + 1) % len(views)]

    @key("o", "List the longest steps first, or all in order", hint="sort")
    def reorder(self) -> None:
        step = self._row["step"]
        self.is_longest_first = not self.is_longest_first
        self.show(self._answer)
        self.go_to_step(self._answer.rows["step"][0] if self.is_longest_first else step)
        self.moved()

    def draw(self, width: int, height: int) -> Sequence[Line]:
        answer = self._answer
        lines = [*text.phase_lines(answer.phases), []]
        needed = _FEWEST_PLOT_LINES if self.view == _PLOT else 1 + _FEWEST_ROWS + _LEGEND_LINES
        if height - len(lines) < needed:
            lines = []
        if self.view == _PLOT:
            return [*lines, *self._plot(width, height - len(lines))]
        lines.append([(self._label({c: c.title for c in answer.labels}), theme.DIM)])
        self.heading = len(lines)
        shown = self.visible(height - _LEGEND_LINES)
        rows = answer.rows.slice(shown.start, len(shown)).iter_rows(named=True)
        lines += [self._line(row, at, width) for at, row in zip(shown, rows, strict=True)]
        legend = text.legend(self._row, self.view == _DEVICE, width)
        if not legend and (gap := self._row["gap_ns"]) is not None:
            legend = [[(f" It begins {units.duration(gap)} after the step before.", theme.DIM)]]
        return [*lines, *([[]] if len(legend) < _LEGEND_LINES else []), *legend]

    def _plot(self, width: int, height: int) -> list[Line]:
        found = plots(self._answer.batches, width, height)
        return found.get(self._row["phase"]) or next(iter(found.values()))

    def _label(self, cells: dict[columns.Column, str]) -> str:
        return "".join(
            f" {cells[c]:{'<' if c.align == 'left' else '>'}{room}} "
            for c, room in self._answer.labels.items()
        )

    def _line(self, row: text.Row, at: int, width: int) -> Line:
        answer = self._answer
        label = self._label({c: c.format(row[c.key]) for c in answer.labels})
        style = theme.CURSOR if self.focused else theme.CURSOR_AWAY
        room = max(1, width - len(label) - answer.note_width - 3)
        bar = text.bar(row, self.view == _DEVICE, answer.longest, room) if answer.longest else []
        note = f"{row['note']} ", theme.WARNING if row["outlier"] == "slow" else theme.DIM
        return spread(
            [(label, style if at == self.cursor else theme.PLAIN), " ", *bar], [note], width
        )


@feature.tab("Steps", key="Z", order=35, group=Group.STEPS, wide=True, when=State.steps)
class StepsPane(AnalysisPane[_StepsAnswer]):
    """It lists all steps, or a phase's: one step says little except beside the others."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._bars = _StepBars(state)
        self._followed: int | None = None

    def task(self) -> Task[_StepsAnswer]:
        return self.shell.compute(_measure, self.state.trace, self.state.scope.phase)

    def show(self, result: _StepsAnswer) -> None:
        self._bars.show(result)
        self._followed = None

    def follow(self) -> None:
        super().follow()
        step = self.state.scope.step
        if self.result is not None and step != self._followed:
            self._followed = step
            if step is not None:
                self._bars.go_to_step(step)

    def status(self) -> str:
        phase = self.state.scope.phase
        which = f"{phase} steps" if phase else "all steps"
        which += ", longest first" if self._bars.is_longest_first else ""
        return which if self.result is None else f"{which}, {self._bars.view}"
