"""The Ranks pane: who is late in which step, where each rank's time goes, and the collectives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from et_engine.analysis.ranks.overview import Ranks
from et_engine.analysis.ranks.straggler import LEAST_SHARE
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.model.details import OUT_OF_MEMORY_EVENT
from et_engine.model.scope import Scope
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import OPS, State
from et_tui.explorer.survey import Survey
from et_tui.subjects.diff.pane import compare
from et_tui.subjects.ranks import text as ranks_text
from et_tui.subjects.ranks.board import MOST_LANES, Board
from et_tui.subjects.ranks.brief import Brief
from et_tui.subjects.ranks.lane_rows import at_a_glance
from et_tui.subjects.ranks.timeline import RanksTimeline, board_task
from et_tui.toolkit import theme
from et_tui.toolkit.keys import Command, key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.grid import Grid, GridRow
from et_tui.toolkit.widgets.heat_map import SHADES, Heat, HeatMap
from et_tui.toolkit.widgets.lines import Line, Span, block, flowed, notice, paragraph, rule
from et_tui.toolkit.widgets.prompt import Choice
from et_tui.toolkit.widgets.table import Row, Table

_MEASURES = {
    "late_ns": "how late it comes",
    "wait_ns": "how long it waits",
    "step_ns": "the step's length",
    "compute_ns": "compute",
    "comm_ns": "communication",
    "idle_ns": "idle time",
}
_FIGURES = (ranks_text.LATE, ranks_text.WAIT, ranks_text.STEP_TIME)
_COLLECTIVES = tuple(  # They are listed under one rank, but the wait is that of any.
    replace(column, title="worst wait") if column.key == "wait_ns" else column
    for column in ranks_text.COLLECTIVES[1:]
)
_SPLIT = (
    ("compute_ns", theme.COMPUTE_FILL, theme.COMPUTE, "compute"),
    ("comm_ns", theme.COMM_FILL, theme.COMM, "comm"),
    ("memory_ns", theme.MEMORY_FILL, theme.MEMORY, "copy"),
    ("idle_ns", theme.IDLE_FILL, theme.IDLE, "idle"),
)
_LEAST_FOR_WAITS = 3  # lines
_CALM_RANGE = 0.2  # Of the step. Shaded over less, a balanced job's noise would look hot.


_Cell = tuple[int, int | None]  # A rank and a step.


class RanksPane(AnalysisPane[Ranks]):
    """Covers the whole job. Its cursor is the scope, and starts on the straggler's worst step."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._map = HeatMap("step", self._beside, self._enter)
        self._table = Table(on_open=self._open_collective)
        self._timeline = RanksTimeline(state)
        self._ranks: Ranks | None = None
        self._measure, self._is_sorted = "late_ns", False
        self._rows: list[dict[str, Any]] = []
        self._steps: list[int | None] = [None]
        self._parts, self._figures = list(_SPLIT), list(_FIGURES)
        self._brief: Brief | None = None
        self._glanced: Board | None = None
        self._glance_y: int | None = None
        self._waits_y: int | None = None
        self._listed: dict[_Cell, pl.DataFrame] = {}  # The collectives of the cursor's cell.
        self._agreed: tuple[_Cell, _Cell] | None = None  # The cursor's and the header's.
        self._table_title, self._map_y, self._longest = "", 0, 1

    def task(self) -> Task[Ranks]:
        return self.state.own(Survey).task

    @property
    def shows_all_ranks(self) -> bool:
        return self.state.trace.has_times

    def status(self) -> str:
        if self.body is self._timeline:
            return self._timeline.status()
        if self.body is self._table:
            return self._table_title
        return f"{_MEASURES[self._measure]}, by step" + (
            ", the most first" if self._is_sorted else ""
        )

    def show(self, result: Ranks) -> None:
        if result is self._ranks:  # Only another rank was opened.
            return
        kept = (self._rank, self._step) if self._rows else None  # New files have come.
        self._brief, self._glanced = Brief(self.state, result), None
        self._listed = {}
        self._ranks, self._steps = result, [*result.steps] or [None]
        self._parts = [part for part in _SPLIT if result.rows[part[0]].sum()]
        self._figures = ranks_text.filled(_FIGURES, result.rows)
        rank, step = self.state.rank, self.state.scope.step
        if found := result.straggler:
            rank, step = found.rank, found.step
        elif result.worst_step:
            rank, step, _ = result.worst_step
        if (slow := self._brief.slow) and rank not in slow:
            rank = slow[0]
        rank, step = kept or (rank, step)
        if result.cells["late_ns"].is_null().all():
            self._measure = "step_ns"
        self._arrange(rank)
        self._map.column = self._steps.index(step) if step in self._steps else 0

    def follow(self) -> None:
        """Whichever of the cursor and the scope has moved takes the other along."""
        super().follow()
        state = self.state
        if not self._rows or self.body is not self._map or state.wanted_rank != state.rank:
            return
        cursor, scope = (self._rank, self._step), (state.rank, state.scope.step)
        if self._agreed is None:  # The straggler wins only if the user has chosen no place.
            is_chosen = state.is_scope_chosen or state.is_rank_chosen
            ran_out = OUT_OF_MEMORY_EVENT in state.trace.names  # Which matters more than lateness.
            is_open = state.is_first_selection and not (is_chosen or ran_out)
            self._agreed = (scope, scope) if is_open else (cursor, cursor)
        if scope != self._agreed[1]:
            self._move_to(*scope)
        elif cursor != self._agreed[0] and self._ranks and self._ranks.cell(*cursor):
            state.switch_rank(*cursor, remember=False)
            self._agreed = cursor, cursor
            return
        self._agreed = (self._rank, self._step), scope

    def _move_to(self, rank: int, step: int | None) -> None:
        ranks = [row["rank"] for row in self._rows]
        if rank in ranks:
            self._map.cursor = ranks.index(rank)
        if step in self._steps:
            self._map.column = self._steps.index(step)

    def paint(self, result: Ranks, width: int, height: int) -> Sequence[Line]:
        if self.body is not self._map:
            return super().paint(result, width, height)
        if not self.state.trace.has_times:
            return notice(result.notes[0], width)
        spare = height - 1 - self._map.count
        top, foot = self._words(result, width, spare)
        if len(top) + len(foot) > spare:
            del foot[2:]  # All but the first note give way to the ranks.
            label = f" all {self._map.count:,} "
            top.append([(label, theme.DIM), *self._map.overview(width - len(label) - 1)])
        room = min(self._map.count + 1, max(2, height - len(top) - len(foot)))
        self._map_y = len(top)
        lines = [*top, *block(super().paint(result, width, room), width, room), *foot]
        glance = self._glance(width, height - len(lines))
        self._glance_y = len(lines) if glance else None
        lines += glance
        waits = self._longest_waits(width, height - len(lines)) if glance else []
        self._waits_y = len(lines) if waits else None
        return [*lines, *waits]

    def _longest_waits(self, width: int, room: int) -> list[Line]:
        """The first of the cursor's collectives, in the lines that are left."""
        if room < _LEAST_FOR_WAITS:
            return []
        rows = self._collectives()
        if rows.is_empty():
            return []
        grid = Grid(ranks_text.filled(_COLLECTIVES, rows), "wait_ns")
        shown = [GridRow(row) for row in rows.head(room - 2).to_dicts()]
        more: Line = (
            [(f"{len(shown)} of {len(rows):,}", theme.DIM)] if len(rows) > len(shown) else []
        )
        title = rule([(f"collectives of {self._place}", theme.DIM)], width, more)
        return [title, *grid.draw(shown, width, None, False)]

    def _glance(self, width: int, room: int) -> list[Line]:
        """The cursor's step on one clock, if there is a line left for each rank."""
        if room < self._map.count + 2 or self._map.count > MOST_LANES:
            return []
        task = board_task(self.state, self._step)
        if task.done:  # Until then the last step stays, so that moving does not flicker.
            self._glanced = task.value
        if (board := self._glanced) is None:
            return []
        return at_a_glance(board, width, room)

    def corner(self) -> str:
        if self.body is self._timeline:
            return self._timeline.corner()
        heat = self._map.heat
        if self.body is self._table or not self._rows or heat.high != heat.high:
            return super().corner()
        shades = "".join(glyph for glyph, _ in SHADES)
        return f"{units.duration(heat.low)} {shades} {units.duration(heat.high)}"

    def commands(self) -> list[Command]:
        found = super().commands() if self.state.trace.has_times else []
        return sorted(found, key=lambda c: "enter" not in c.keys)  # For the footer.

    def click(self, x: int, y: int, double: bool) -> None:
        if self._on_map() and self._waits_y is not None and y >= self._waits_y:
            self.list_collectives()
        elif self._on_map() and self._glance_y is not None and y >= self._glance_y:
            self.show_timeline()
        elif self.state.trace.has_times:
            super().click(x, y - self._map_y if self.body is self._map else y, double)

    def copy_text(self) -> str | None:
        if self.result is None or self._brief is None or self.body is self._table:
            return super().copy_text()
        return self._brief.headline

    def _on_map(self) -> bool:
        return self.result is not None and self.body is self._map

    @key("t", "Show all ranks on one timeline", hint="timeline", when=_on_map)
    def show_timeline(self) -> None:
        """At the cursor's step, which becomes the scope."""

        def arrive() -> None:
            self.body = self._timeline
            self._timeline.start_on(rank)

        state, rank, step = self.state, self._rank, self._step
        if step is None or step in state.steps():
            state.set_scope(Scope(step=step), remember=False)
            arrive()
        else:
            holders = [each for each, files in state.job.files.items() if step in files.steps]
            state.switch_rank(rank if rank in holders else holders[0], step, arrive)

    def open_timeline(self) -> None:
        """At the scope's step and rank."""
        self.body = self._timeline
        self._timeline.start_on(self.state.rank)

    @key("g", "Shade by another measure", hint="measure", when=_on_map)
    def choose_measure(self) -> None:
        def take(measure: str) -> None:
            self._measure = measure
            self._arrange(self._rank)

        choices = [Choice(words, partial(take, measure)) for measure, words in _MEASURES.items()]
        following = (list(_MEASURES).index(self._measure) + 1) % len(choices)
        self.shell.choose("Shade by", choices, following)

    @key("o", "Sort by the measure, or by rank", hint="sort", when=_on_map)
    def toggle_order(self) -> None:
        self._is_sorted = not self._is_sorted
        self._arrange(None if self._is_sorted else self._rank)

    @key(".", "List this step's collectives", hint="collectives", when=_on_map)
    def list_collectives(self) -> None:
        rows = self._collectives()
        self.body, self._table_title = self._table, f"collectives of {self._place}"
        shown = ranks_text.filled(_COLLECTIVES, rows)
        self._table.show(rows, columns=shown, sorted_by="wait_ns", if_empty="It has none.")

    @key("D", "Compare this rank with a typical one", hint="diff", when=_on_map)
    def compare_with_peer(self) -> None:
        assert self.result is not None
        compare(self.state, Scope(rank=self.result.typical(self._rank)), Scope(rank=self._rank))

    @key("escape", "Back to the ranks", hint="back", when=lambda self: self.body is not self._map)
    def close(self) -> None:
        self.body = self._map

    @key("t", "Back to the ranks, from their timeline", when=lambda s: s.body is s._timeline)
    def close_timeline(self) -> None:
        self.close()

    @property
    def _rank(self) -> int:
        rank: int = self._rows[self._map.cursor]["rank"]
        return rank

    @property
    def _step(self) -> int | None:
        return self._steps[self._map.column]

    @property
    def _place(self) -> str:
        return f"rank {self._rank}" + (f", step {self._step}" if self._step is not None else "")

    def _collectives(self) -> pl.DataFrame:
        """Those of the cursor's cell, the worst wait first."""
        assert self._ranks is not None
        cell = self._rank, self._step
        if cell not in self._listed:
            rows = self._ranks.collectives_of(*cell)
            rows = rows.sort("wait_ns", descending=True, nulls_last=True, maintain_order=True)
            self._listed = {cell: rows}
        return self._listed[cell]

    def _arrange(self, cursor_rank: int | None) -> None:
        """Fill the map for the present measure and order, with the cursor on this rank."""
        assert self._ranks is not None
        rows, values = self._ranks.rows.with_row_index(), self._ranks.grid(self._measure)
        if self._is_sorted:
            rows = rows.sort(self._measure, descending=True, nulls_last=True, maintain_order=True)
        self._rows, ranks = rows.to_dicts(), rows["rank"].to_list()
        self._longest = rows.select(pl.max("step_ns")).item() or 1
        low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        least = (LEAST_SHARE if self._ranks.straggler else _CALM_RANGE) * self._longest
        self._map.heat = Heat(
            values[rows["index"].to_numpy()],
            float(low),
            float(np.maximum(high, low + least)),
            [f"rank {rank}" for rank in ranks],
            ["all" if step is None else str(step) for step in self._steps],
        )
        self._map.cursor = ranks.index(cursor_rank) if cursor_rank in ranks else 0

    def _words(self, ranks: Ranks, width: int, room: int) -> tuple[list[Line], list[Line]]:
        """What goes above the map and below it: wrapped as far as `room` lines allow, else cut."""
        assert self._brief is not None
        style = theme.BOLD + theme.WARNING if self._brief.slow else theme.BOLD
        headline = paragraph(self._brief.headline, width, style)
        said, facts = self._brief.sentences(), self._cell_facts(ranks)
        top = headline + paragraph("\n".join(said), width)
        foot = flowed(facts, width) + paragraph("\n".join(ranks.notes), width, theme.DIM)
        if len(top) + len(foot) > room:
            top = [*headline, *([" ", sentence] for sentence in said)]
        if len(top) + len(foot) > room:
            foot = [[span for fact in facts for span in fact]]
            foot += [[" ", (note, theme.DIM)] for note in ranks.notes]
        return top, foot

    def _beside(self, at: int | None, width: int) -> Line:
        """A rank's means over its steps: some figures, then its split of time."""
        legend_width = sum(len(name) + 2 for *_, name in self._parts)
        figures = self._figures[: max(1, (width - legend_width - 1) // 9)]
        room = width - 9 * len(figures) - 3
        if at is None:
            legend: list[str | Span] = []
            for _, fill, style, name in self._parts:
                legend += [(fill, style), (f"{name} ", theme.DIM)]
            titles = "".join(f"{column.title:>9}" for column in figures)
            return [(titles, theme.DIM), "  ", *legend]
        row = self._rows[at]
        parts = [(row[part] or 0, fill, style) for part, fill, style, _ in self._parts]
        size = round(room * (row["step_ns"] or 0) / self._longest)
        texts = "".join(f"{column.format(row[column.key]):>9}" for column in figures)
        style = theme.BOLD if at == self._map.cursor else theme.PLAIN
        return [(texts, style), "  ", *bars.stacked(parts, size)]

    def _cell_facts(self, ranks: Ranks) -> list[Line]:
        place = (f" {self._place}", theme.TITLE)
        cell = ranks.cell(self._rank, self._step)
        if cell is None:
            return [[place, "  not recorded"]]
        shown = (c for c in ranks_text.RANKS[2:] if cell[c.key])
        facts = ([f" {c.title} {c.format(cell[c.key])} "] for c in shown)
        return [[place, f"  {units.duration(cell['step_ns'])}:"], *facts]

    def _enter(self) -> None:
        assert self.result is not None
        if self.result.cell(self._rank, self._step) is None:
            raise TraceError(f"Rank {self._rank} has no step {self._step}.")
        self.state.switch_rank(self._rank, self._step, partial(self.state.open_tab, OPS))

    def _open_collective(self, row: Row) -> None:
        go_to(self.state, row["rank"], row["step"], row["node"])


def go_to(state: State, rank: int, step: int | None, node: int) -> None:
    """Land on one of the job's ids at this step of its rank, so that one Escape comes back."""

    def arrive() -> None:
        state.reach(node - state.trace.place.first_id)
        state.open_tab(OPS)

    state.switch_rank(rank, step, arrive)
