"""The Critical path tab: the path's segments, or an untimed ET's longest dependency chain."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from et_engine.analysis.critical_path import CriticalPath
from et_engine.analysis.critical_path.moved import in_job
from et_engine.base.errors import TraceError
from et_engine.browse.replayed import ReplayedTimes
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.pane import AnalysisPane, node_of
from et_tui.explorer.state import State
from et_tui.subjects.critical_path import actions, what_if
from et_tui.subjects.critical_path import text as path_text
from et_tui.subjects.critical_path.current import Current, Routed, path_of
from et_tui.subjects.critical_path.listing import ListingView, PathListing, listing_of, view_after
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line
from et_tui.toolkit.widgets.table import Row


class PathPane(AnalysisPane[PathListing]):
    """A row selects its longest segment's node, and Enter jumps to it."""

    of_one_job = True

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._view = ListingView(" z for more", self.open, self.move)
        self._table = self._view.table
        self._current = state.own(Current)
        self._by = "op"
        self._followed: object = None
        self._listed: PathListing | None = None

    def status(self) -> str:
        restored = " · restored" if self._current.restored else ""
        whose = ""
        if self._current.job_has_path:
            whose = (
                "all ranks · " if self._current.covers_job else f"rank {self.state.rank} alone · "
            )
        return whose + self.result.status + restored if self.result else ""

    def corner(self) -> str:
        return super().corner() or (self._table.position() if self.result else "")

    def task(self) -> Task[PathListing]:
        if self._current.covers_job:
            return self._current.after_route(
                lambda routed: self.shell.compute(_of_job, routed, self._by)
            )
        if self._has_times():
            return self.state.analysis(_segments, self._current.restored, self._by)
        return self.state.analysis(_chain, self.state.replayed)

    def show(self, result: PathListing) -> None:
        self._followed = None
        if result is not self._listed:  # The job's stays, with its cursor, from rank to rank.
            self._listed = result
            self._view.show(result)

    def paint(self, result: PathListing, width: int, height: int) -> Sequence[Line]:
        self._follow(result.rows)
        self._view.estimate = self._current.estimates.get(self._current.scope, "")
        return super().paint(result, width, height)

    @key("g", "Group by op, by event, or not at all", hint="group", when=lambda s: s._has_times())
    def regroup(self) -> None:
        self._by = view_after(self._by)

    @key("x", "What if this row took another time?", hint="what if", when=lambda s: s._has_times())
    def ask_what_if(self) -> None:
        if self.result and (row := self._table.row):
            node = node_of(row) if self._current.covers_job else self._node_of(row)
            actions.ask_what_if(
                self.state, what_if.of_row({**row, "node": node}, self._current.covers_job)
            )

    @key(
        ".",
        "Switch between the job's path and this rank's own",
        hint="job/rank",
        when=lambda self: self._current.job_has_path,
    )
    def switch_path(self) -> None:
        actions.switch_path(self.state)

    def _node_of(self, row: Row) -> int | None:
        """Rows have the job's ids, as they are shown. None for a node of another rank."""
        node = node_of(row)
        return None if node is None else self.state.own_id(node)

    def _has_times(self) -> bool:
        return self.state.trace.has_times

    def _follow(self, rows: pl.DataFrame) -> None:
        """In time order, keep the cursor on the segment that the keys last went to."""
        visited = self._current.visited
        if visited and visited is not self._followed and visited.scope == self.state.scope:
            self._followed = visited
            row = self._table.row
            if row and "at_ns" in row and row["start_ns"] != visited.start:
                at = int(rows["start_ns"].to_numpy().searchsorted(visited.start))
                self._table.show(rows, cursor=at)

    def move(self, row: Row) -> None:
        if (node := self._node_of(row)) is not None:
            self._current.visit(node, row.get("start_ns", 0))

    def open(self, row: Row) -> None:
        if (node := node_of(row)) is None:
            raise TraceError("No event was recorded during this time.")
        if (own := self._node_of(row)) is None:
            self.state.jump_in_job(node, partial(self.move, row))
        else:
            self.move(row)
            self.state.jump(own)


def _of_job(routed: Routed, by: str) -> PathListing:
    return listing_of(routed.path, by)


def _segments(
    trace: RankTrace, scope: Scope, restored: CriticalPath | None, by: str
) -> PathListing:
    return listing_of(in_job(trace, path_of(trace, scope, restored)), by)


def _chain(trace: RankTrace, scope: Scope, replayed: ReplayedTimes | None) -> PathListing:
    from et_engine.analysis.dataflow import longest_chain
    from et_engine.replay.store import latest_times

    chain = longest_chain(trace, scope, replayed or latest_times(trace))
    ops = trace.place.in_job(chain.ops)
    return PathListing(ops, path_text.CHAIN, path_text.extent(chain), [], [f"{chain.label}."])
