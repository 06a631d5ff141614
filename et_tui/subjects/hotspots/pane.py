"""The Hotspots tab: what costs most in the scope, and then each of its calls."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from et_engine.analysis.hotspots.ranking import GROUPINGS, RANKINGS, calls_of, hotspots
from et_engine.arrays.types import Ints
from et_engine.base.text import short_name
from et_engine.browse.replayed import ReplayedTimes, with_replayed
from et_engine.browse.search import names_containing
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Group
from et_tui.explorer.pane import AnalysisPane, Nodes, TablePane, node_of, with_job_ids
from et_tui.explorer.panes.ops import OpsPane
from et_tui.explorer.state import HOTSPOTS, Hotspot, State
from et_tui.subjects.hotspots import text
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line
from et_tui.toolkit.widgets.prompt import Choice
from et_tui.toolkit.widgets.table import Row, Table

feature = Feature()

_TIMES = ("self_ns", "total_ns", "device_ns")


@feature.tab(
    HOTSPOTS,
    key="H",
    order=20,
    group=Group.TIME,
    short="Hot",
    first=lambda s: not s.trace.has_times,
)
class HotspotsPane(TablePane):
    """Moving to a row selects its slowest call. Enter lists them all."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.table = self.body = Table(on_open=self.open, on_move=self.move, sortable=False)
        self._by, self._filter = "op", ""
        self._rank_by: str | None = None
        self._calls: _HotspotCalls | None = None
        self._selects = False  # The row's slowest call is still to be selected.
        if state.trace.has_times and state.trace.tracks["is_stream"].all():
            self._by = "kernel"
        elif state.own(OpsPane).opened_by_gpu_time():
            self._rank_by = "device"

    def status(self) -> str:
        if self._calls:
            return f"calls of {short_name(self._calls.hotspot.name)}"
        notes = [f"by {self._by}", self._rank_by and f"ranked by {self._rank_by}"]
        return " · ".join(note for note in [*notes, self._filter and f"/{self._filter}"] if note)

    def corner(self) -> str:
        return self._calls.corner() if self._calls else super().corner()

    def task(self) -> Task[pl.DataFrame]:
        replayed = self.state.replayed
        return self.state.analysis(_rows, self._by, self._rank_by, self._filter, replayed)

    def show(self, result: pl.DataFrame) -> None:
        ranked = self._ranked_column(result)
        names, current = result["name"], self.state.hotspot
        current = self._calls.hotspot if self._calls else current
        same = current and current.by == self._by and names.index_of(current.name)
        empty = f"Nothing by {self._by} in this scope. Press g to group another way."
        self.table.show(
            result,
            columns=_columns(
                result, ranked, self._by in ("kernel", "device") and self._rank_by != "stall"
            ),
            sorted_by=ranked,
            if_empty="No name matches. Escape shows them all." if self._filter else empty,
            cursor=same or 0,
        )
        row = self.table.row
        self.state.hotspot = Hotspot(self._by, row["name"]) if row and not self._calls else None
        if self._selects and self.focused and not self._calls:
            self.table.moved()

    def follow(self) -> None:
        super().follow()
        state = self.state
        if self._selects and self.focused and state.hotspot and not self._calls:
            calls = state.analysis(calls_of, *state.hotspot)
            self._selects = not calls.done
            if calls.value is not None and len(calls.value):
                state.select(calls.value[0])

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return self._calls.draw(width, height) if self._calls else super().draw(width, height)

    def move(self, row: Row) -> None:
        self.state.hotspot = Hotspot(self._by, row["name"])
        self._selects = node_of(row) is None
        super().move(row)

    def open(self, row: Row) -> None:
        if node_of(row) is None:
            self.body = self._calls = _HotspotCalls(self.state, Hotspot(self._by, row["name"]))
            self.state.hotspot = None  # What is under the cursor is now one call.
        else:  # In the ranking by stall, a row is a single call.
            super().open(row)

    @key("escape", "Back to all hotspots", hint="back", when=lambda s: s._calls or s._filter)
    def close(self) -> None:
        if self._calls:
            self.state.hotspot = self._calls.hotspot
        else:
            self._filter = ""
        self.body, self._calls = self.table, None

    @key("g", "Group another way", hint="group", when=lambda self: not self._calls)
    def choose_grouping(self) -> None:
        names = list(GROUPINGS)
        choices = [Choice(name, partial(self._arrange, name, None)) for name in names]
        self.shell.choose("Group by", choices, (names.index(self._by) + 1) % len(names))

    @key("o", "Rank another way", hint="rank", when=lambda self: not self._calls)
    def choose_ranking(self) -> None:
        names = list(RANKINGS)
        choices = [Choice(name, partial(self._arrange, self._by, name)) for name in names]
        now = names.index(self._ranking())
        self.shell.choose("Rank by", choices, (now + 1) % len(names))

    @key("/", "Keep the rows that match", hint="filter", when=lambda self: not self._calls)
    def filter(self) -> None:
        self.shell.ask("filter:", partial(setattr, self, "_filter"))

    def _ranking(self) -> str:
        return self._rank_by or ("self" if self.state.trace.has_times else "calls")

    def _ranked_column(self, frame: pl.DataFrame) -> str:
        by_replay = "replayed_ns" in frame and not (self._rank_by or self.state.trace.has_times)
        return "replayed_ns" if by_replay else RANKINGS[self._ranking()]

    def _arrange(self, by: str, rank_by: str | None) -> None:
        self._by, self._rank_by = by, rank_by
        self._selects = True
        self.state.hotspot = None


class _HotspotCalls(AnalysisPane[Ints]):
    """One hotspot's calls, slowest first."""

    def __init__(self, state: State, hotspot: Hotspot) -> None:
        super().__init__(state)
        self.hotspot = hotspot
        self.body = self._table = Table(on_open=self.open, on_move=self.move)

    def task(self) -> Task[Ints]:
        return self.state.analysis(calls_of, *self.hotspot)

    def show(self, result: Ints) -> None:
        trace = self.state.trace
        origin = self.state.scope.extent(trace)[0] if trace.has_times else 0
        self._table.show(
            Nodes(trace, result, origin),
            columns=with_job_ids(_call_columns(trace), trace),
            sorted_by="dur_ns",
            if_empty="No calls in this scope.",
        )
        if self.focused:
            self._table.moved()


def _rows(
    trace: RankTrace,
    scope: Scope,
    by: str,
    rank_by: str | None,
    query: str,
    replayed: ReplayedTimes | None,
) -> pl.DataFrame:
    frame = hotspots(trace, scope, by, rank_by)
    if replayed and by == "op":
        frame = with_replayed(
            frame, replayed.by_name(scope), ranked=rank_by is None and not trace.has_times
        )
    return frame.filter(names_containing(frame["name"].to_list(), query)) if query else frame


def _columns(frame: pl.DataFrame, ranked: str, of_device: bool) -> list[Column]:
    """Those with something in them: the name, the ranked one with a bar, then the rest."""
    filled = text.filled(frame, ranked)
    if of_device:  # A kernel's self, total and GPU time are one and the same.
        shown = ranked if ranked in _TIMES else "total_ns"
        filled = [column for column in filled if column.key == shown or column.key not in _TIMES]
    first = [replace(column, bar=True) for column in filled if column.key == ranked]
    return [columns.NAME, *first, *(c for c in filled if c.key not in ("name", ranked))]


def _call_columns(trace: RankTrace) -> list[Column]:
    if not trace.has_times:
        return [columns.NAME, columns.ID, columns.STEP]
    device = [columns.time("device_total_ns", "GPU")] if trace.tracks["is_stream"].any() else []
    time, at = replace(columns.DURATION, keep=True), columns.time("at_ns", "at")
    return [columns.NAME, time, *device, at, columns.SELF, columns.STEP]
