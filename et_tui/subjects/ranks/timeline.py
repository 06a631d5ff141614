"""All ranks on one timeline: a mode of the Ranks pane."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from et_engine.analysis.ranks.lanes import LaneCells, RankLane, TimeUse, node_at
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.base.words import counted, spell
from et_engine.browse.window import Window
from et_engine.job.job import Job
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State
from et_tui.subjects.critical_path.current import Current
from et_tui.subjects.ranks import lane_rows
from et_tui.subjects.ranks.board import Board, board_of
from et_tui.toolkit import theme
from et_tui.toolkit.keys import Command, key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line, Span, fit, flowed, joined, rule
from et_tui.toolkit.widgets.prompt import Choice
from et_tui.toolkit.widgets.ruler import ruler

_LABEL, _FIGURE = 11, 7  # Cells left and right of the lanes.
_ZOOM = 1.5
_WORDS = {
    TimeUse.COMM: "communicates",
    TimeUse.COPY: "copies memory",
    TimeUse.UNKNOWN: "has no device records here",
    TimeUse.UNRECORDED: "was not being recorded",
}


class RanksTimeline(AnalysisPane[Board]):
    """Shows the scope's step. Its cursor is a rank and a moment on the aligned clock."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._pinned: tuple[int, ...] = ()
        self._wanted: int | None = None  # The rank for the cursor, once the next board is there.
        self._board: Board | None = None
        self._window = Window(0, 1, 1)
        self._row = self._top = self._time = 0
        self._cut: tuple[object, list[LaneCells], list[list[Span]], list[list[Span]]] | None = None

    def start_on(self, rank: int) -> None:
        self._wanted = rank
        if rank not in self._pinned and not self._has_lane(rank):
            self._pinned = (*self._pinned, rank)
        if self._board and self._has_lane(rank):
            self._row = self._row_of(rank)

    def task(self) -> Task[Board]:
        state = self.state
        path: Task[Any] = state.own(Current).job_task()
        if not path.done:
            return path
        return self.shell.compute(board_of, state.job, state.scope.step, path.value, self._pinned)

    def status(self) -> str:
        step = self.state.scope.step
        return f"{'the whole trace' if step is None else f'step {step}'} on one clock"

    def show(self, result: Board) -> None:
        before, rank = self._board, self._wanted
        if rank is None and (lane := self._lane):
            rank = lane.rank
        self._board, self._wanted = result, None
        if before is None or before.step != result.step:
            self._time = result.start
            self.fit_step()
        elif before is not result:  # Another rank has a lane, or new files have moved the clock.
            moved = result.start - before.start if abs(result.start - before.start) > 10**9 else 0
            self._set_window(self._window.start + moved, self._window.length)
            self._go(self._time + moved)
        self._row = min(self._row if rank is None else self._row_of(rank), self._count - 1)

    def commands(self) -> list[Command]:
        found = super().commands()
        return found if self.result else []

    def paint(self, result: Board, width: int, height: int) -> Sequence[Line]:
        self._window = window = self._window._replace(cells=max(1, width - _LABEL - _FIGURE))
        cells, activity, paths = self._rows()
        foot = [*self._facts(result), *flowed(_legend(result, cells), width)]
        foot += [[" ", (result.note, theme.WARNING)]] if result.note else []
        room = max(1, (height - 1 - len(foot)) // 2)
        self._top = max(min(self._top, self._row, self._count - room), self._row + 1 - room, 0)
        start, at = window.start - result.start, self._cell
        axis = ruler(start, start + window.length, window.cells, range(at, at + 1))
        lines: list[Line] = [[*rule([], _LABEL), *axis, ("  waits", theme.DIM)]]
        for row in range(self._top, min(self._count, self._top + room)):
            drawn = list(activity[row])
            if row == self._row:
                drawn[at] = ("┃", theme.TITLE + theme.REVERSE)
            lines.append([*self._label(row), *joined(drawn), self._figure(row)])
            lines.append([" " * _LABEL, *paths[row]])
        return [*lines, *foot]

    def corner(self) -> str:
        on_screen = f"{self._row + 1}/{self._count}" if self._top and self.result else ""
        return super().corner() or on_screen

    def click(self, x: int, y: int, double: bool) -> None:
        row = self._top + (y - 1) // 2
        if self.result and y > 0 and row < self._count:
            self._row = row
            self._go_to_cell(x - _LABEL)
            if double:
                self.enter()

    def wheel(self, x: int, y: int, rows: int) -> None:
        if self.result:
            self._go_to_cell(x - _LABEL)
            self._zoom(1 / _ZOOM if rows < 0 else _ZOOM)

    @key("enter", "Go into this rank at this moment", hint="open")
    def enter(self) -> None:
        board, state = self._shown_board, self.state
        if (lane := self._lane) is None:
            assert board.folded is not None
            choices = [Choice(f"rank {r}", partial(self.start_on, r)) for r in board.folded.ranks]
            return self.shell.choose("Give a lane to", choices)
        use, subject = self._under_cursor()
        segment = board.route.segment_at(self._time) if board.route else None
        if use == TimeUse.WAIT:
            return state.jump_in_job(lane.waits[subject]["node"])
        if use == TimeUse.COMPUTE and subject >= 0:
            return state.jump_in_job(state.job.files[lane.rank].place.first_id + subject)
        if segment and segment["rank"] == lane.rank and segment["node"] is not None:
            return state.jump_in_job(segment["node"])
        finding = self.shell.spawn(partial(_node, state.job, lane.rank, self._time - lane.offset))
        return finding.then(state.jump_in_job)

    @key("right l", "Move to the next stretch", hint="next")
    def next_stretch(self) -> None:
        self._sideways(1)

    @key("left h", "Move to the previous stretch")
    def previous_stretch(self) -> None:
        self._sideways(-1)

    @key("down j", "Move to the rank below")
    def down(self) -> None:
        self._row = min(self._row + 1, self._count - 1)

    @key("up k", "Move to the rank above")
    def up(self) -> None:
        self._row = max(self._row - 1, 0)

    @key("c", "Follow the critical path to its next rank", hint="path")
    def next_leg(self) -> None:
        self._follow_path(1)

    @key("V", "Follow the critical path back")
    def previous_leg(self) -> None:
        self._follow_path(-1)

    @key("@", "Move to the rank that this wait is for", hint="who")
    def to_cause(self) -> None:
        use, subject = self._under_cursor()
        if self._lane is None or use != TimeUse.WAIT:
            raise TraceError("The cursor is not on a wait.")
        self.start_on(self._lane.waits[subject]["last_rank"])

    @key("w", "Zoom in", hint="zoom")
    def zoom_in(self) -> None:
        self._zoom(1 / _ZOOM)

    @key("s", "Zoom out")
    def zoom_out(self) -> None:
        self._zoom(_ZOOM)

    @key("a", "Pan left")
    def pan_left(self) -> None:
        self._pan(-1)

    @key("d", "Pan right")
    def pan_right(self) -> None:
        self._pan(1)

    @key("=", "Fit the stretch under the cursor")
    def fit_stretch(self) -> None:
        bounds, edges = self._bounds(), self._window.edges
        after = int(bounds.searchsorted(self._cell, "right"))
        start, end = edges[bounds[after - 1 : after + 1]].tolist()
        self._set_window(start - (end - start) // 8, (end - start) * 5 // 4)

    @key("0", "Fit the step")
    def fit_step(self) -> None:
        board = self._shown_board
        self._set_window(board.start, board.end - board.start)

    @property
    def _shown_board(self) -> Board:
        assert self._board is not None
        return self._board

    @property
    def _count(self) -> int:
        return len(self._shown_board.lanes) + (self._shown_board.folded is not None)

    @property
    def _lane(self) -> RankLane | None:
        """None on the row of folded ranks."""
        lanes = self._board.lanes if self._board else []
        return lanes[self._row] if self._row < len(lanes) else None

    @property
    def _cell(self) -> int:
        at = int(self._window.edges.searchsorted(self._time, "right")) - 1
        return max(0, min(at, self._window.cells - 1))

    def _has_lane(self, rank: int) -> bool:
        return self._board is not None and any(lane.rank == rank for lane in self._board.lanes)

    def _row_of(self, rank: int) -> int:
        ranks = [lane.rank for lane in self._shown_board.lanes]
        return ranks.index(rank) if rank in ranks else self._count - 1

    def _rows(self) -> tuple[list[LaneCells], list[list[Span]], list[list[Span]]]:
        """The window's cells, activity and path. Moving the cursor redraws none of them."""
        board = self._shown_board
        if self._cut is None or self._cut[0] != (board, self._window):
            edges = self._window.edges
            cells = [lane.cut(edges) for lane in board.lanes]
            activity = list(map(lane_rows.activity_cells, board.lanes, cells))
            if board.folded:
                activity.append(lane_rows.folded_cells(board.folded, edges))
            self._cut = (board, self._window), cells, activity, lane_rows.path_rows(board, edges)
        return self._cut[1:]

    def _under_cursor(self) -> tuple[TimeUse, int]:
        if self._lane is None:
            return TimeUse.UNKNOWN, -1
        cells = self._rows()[0][self._row]
        return TimeUse(cells.use.item(self._cell)), cells.subject.item(self._cell)

    def _bounds(self) -> Any:
        """The cells at which the cursor's row changes, with both ends."""
        count = self._window.cells
        if self._lane is None:
            return np.arange(count + 1)
        use, subject = self._rows()[0][self._row]
        changes = (np.diff(use) != 0) | (np.diff(subject) != 0)
        return np.concatenate(([0], np.flatnonzero(changes) + 1, [count]))

    def _sideways(self, direction: int) -> None:
        bounds = self._bounds()
        stretch = int(bounds.searchsorted(self._cell, "right")) - 1 + direction
        if 0 <= stretch < len(bounds) - 1:
            self._go_to_cell(int(bounds[stretch] + bounds[stretch + 1] - 1) // 2)
        else:
            self._pan(direction)

    def _follow_path(self, direction: int) -> None:
        if (route := self._shown_board.route) is None:
            raise TraceError(self._why_no_path())
        if (leg := route.leg_from(self._time, direction)) is None:
            raise TraceError(f"The path reaches no other rank {_WAY[direction]} this.")
        self._go(route.leg_starts.item(leg))
        self.start_on(route.leg_ranks.item(leg))

    def _why_no_path(self) -> str:
        error = self.state.own(Current).job_task().error
        return str(error or "No path runs through these ranks: no whole collective ties them.")

    def _go_to_cell(self, cell: int) -> None:
        cell = max(0, min(cell, self._window.cells - 1))
        self._time = int(self._window.edges[cell : cell + 2].sum()) // 2

    def _go(self, time: int) -> None:
        board, now = self._shown_board, self._window
        self._time = max(board.start, min(time, board.end - 1))
        if not now.start <= self._time < now.end:
            self._set_window(self._time - now.length // 4, now.length)

    def _zoom(self, factor: float) -> None:
        now, around = self._window, self._time
        length = max(now.cells, round(now.length * factor))
        self._set_window(around - (around - now.start) * length // now.length, length)

    def _pan(self, direction: int) -> None:
        start, length, _ = self._window
        self._set_window(start + direction * max(1, length // 5), length)
        self._time = max(self._window.start, min(self._time, self._window.end - 1))

    def _set_window(self, start: int, length: int) -> None:
        board = self._shown_board
        length = min(max(length, self._window.cells), board.end - board.start)
        start = max(board.start, min(start, board.end - length))
        self._window = Window(start, length, self._window.cells)

    def _label(self, row: int) -> list[Span]:
        board = self._shown_board
        if row < len(board.lanes):
            text = f"rank {board.lanes[row].rank}"
        else:
            text = f"{len(board.folded.ranks if board.folded else ()):,} more"
        is_here = row == self._row
        style = theme.CURSOR if is_here else theme.PLAIN
        return fit([("▸" if is_here else " ", style), (f"{text} ", style)], _LABEL)

    def _figure(self, row: int) -> Span:
        """The share of its step that a rank waits: in a pipeline, its bubble."""
        board = self._shown_board
        if row == len(board.lanes):
            return "", theme.PLAIN
        start, end = board.lanes[row].window(board.step)
        share = board.lanes[row].waited(start, end) / max(1, end - start)
        return f"{units.share(share):>{_FIGURE}}", theme.PLAIN

    def _facts(self, board: Board) -> list[Line]:
        """What lies under the cursor, and where the path is at that moment."""
        lane, (use, subject) = self._lane, self._under_cursor()
        if lane is None:
            assert board.folded is not None
            who = spell("rank", list(board.folded.ranks))
            what = "the higher the bar, the more of them wait. Enter gives one a lane"
            who = who if len(who) < 20 else counted(len(board.folded.ranks), "rank")
        else:
            who, what = f"rank {lane.rank}", _WORDS.get(use, "runs no op or kernel")
            if use == TimeUse.WAIT:
                wait = lane.waits[subject]
                length = units.duration(wait["wait_ns"])
                what = f"waits {length} in {wait['kind']} for rank {wait['last_rank']}"
            elif use == TimeUse.COMPUTE:
                what = f"runs {short_name(lane.activity.name(subject))}"
        at = units.duration(self._time - board.start)
        here: Line = [" ", (f"At {at}, {who}", theme.TITLE), f"{' ' if lane else ': '}{what}"]
        if board.route is None:
            return [here, [" ", (self._why_no_path(), theme.DIM)]]
        if (segment := board.route.segment_at(self._time)) is None:
            return [here, [" ", ("The critical path does not cover this moment.", theme.DIM)]]
        where = f"The path is on rank {segment['rank']}: "
        return [here, [" ", (where, theme.CRITICAL), short_name(segment["op"])]]


_WAY = {1: "after", -1: "before"}


def _legend(board: Board, cells: list[LaneCells]) -> list[Line]:
    names = {TimeUse.COMPUTE: "compute", TimeUse.COMM: "transfer", TimeUse.IDLE: "idle"}
    for use, name in ((TimeUse.COPY, "copy"), (TimeUse.UNKNOWN, "unknown")):
        if any(use in each.use for each in cells):
            names[use] = name
    fill, style = lane_rows.LOOKS[TimeUse.WAIT]
    entries = [(lane_rows.LOOKS[use], name) for use, name in names.items()]
    entries.append(((f"{fill}←N{fill}", style), "waits for rank N"))
    if board.route:
        entries.append((lane_rows.PATH, "critical path"))
    return [[" ", look, (f" {name} ", theme.DIM)] for look, name in entries]


def _node(job: Job, rank: int, time: int) -> int:
    trace = job.trace(rank)
    return trace.place.first_id + node_at(trace, time)
