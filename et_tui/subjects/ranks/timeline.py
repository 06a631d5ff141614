"""All ranks on one timeline: a mode of the Ranks pane."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from et_engine.analysis.ranks.lanes import LaneCells, RankLane, TimeUse, node_at
from et_engine.arrays.types import NONE, Ints
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.base.words import counted, spell
from et_engine.browse.window import Window
from et_engine.job.job import Job
from et_engine.model.schema import HOST, Kind
from et_engine.model.scope import Scope
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State
from et_tui.subjects.critical_path.current import Current
from et_tui.subjects.ranks import lane_rows
from et_tui.subjects.ranks.board import Board, board_of
from et_tui.subjects.ranks.lane_rows import FIGURE, LABEL
from et_tui.toolkit import theme
from et_tui.toolkit.keys import Command, key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line
from et_tui.toolkit.widgets.prompt import Choice

_MOVED_NS = 10**9  # A step that starts so much later is on another clock.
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
        self._each, self._room = 2, 1  # As last drawn: the lines of a row, and the rows that fit.

    def start_on(self, rank: int) -> None:
        self._wanted = rank
        if rank not in self._pinned and not self._has_lane(rank):
            self._pinned = (*self._pinned, rank)
        if self._board and self._has_lane(rank):
            self._row = self._board.row_of(rank)
            self._wanted = None if self.task().value is self._board else rank

    def task(self) -> Task[Board]:
        return board_task(self.state, self.state.scope.step, self._pinned)

    def status(self) -> str:
        return "all on one clock"

    def show(self, result: Board) -> None:
        before, rank = self._board, self._wanted
        if rank is None and (lane := self._lane):
            rank = lane.rank
        self._board, self._wanted = result, None
        if before is None or before.step != result.step:
            self._time = _first_moment(result, rank)
            self.fit_step()
        elif before is not result:  # Another rank has a lane, or new files have moved the clock.
            moved = (
                result.start - before.start if abs(result.start - before.start) > _MOVED_NS else 0
            )
            self._set_window(self._window.start + moved, self._window.length)
            self._go(self._time + moved)
        self._row = min(self._row if rank is None else result.row_of(rank), result.rows - 1)

    def commands(self) -> list[Command]:
        found = super().commands()
        return found if self.result else []

    def paint(self, result: Board, width: int, height: int) -> Sequence[Line]:
        self._window = window = self._window._replace(cells=max(1, width - LABEL - FIGURE))
        rows, at = lane_rows.rows_of(result, window), self._cell
        foot = [*self._facts(result), *lane_rows.legend(rows, width)]
        foot += [[" ", (result.note, theme.WARNING)]] if result.note else []
        free = height - 1 - len(foot)
        self._each = 3 if free >= 3 * result.rows else 2
        self._room = room = max(1, free // self._each)
        self._top = max(min(self._top, self._row, result.rows - room), self._row + 1 - room, 0)
        lines = [lane_rows.axis(result, window, range(at, at + 1))]
        for row in range(self._top, min(result.rows, self._top + room)):
            if self._each == 3:
                has_host = row < len(result.lanes)
                host = lane_rows.host_row(result.lanes[row], window) if has_host else []
                lines.append([" " * LABEL, *host])
            drawn = list(rows.activity[row])
            if row == self._row:
                drawn[at] = ("┃", theme.TITLE + theme.REVERSE)
            lines.append(lane_rows.lane_line(result, row, drawn, row == self._row))
            lines.append([" " * LABEL, *rows.path[row]])
        return [*lines, *foot]

    def corner(self) -> str:
        scrolls = self.result is not None and self._count > self._room
        return super().corner() or (f"{self._row + 1}/{self._count}" if scrolls else "")

    def click(self, x: int, y: int, double: bool) -> None:
        row = self._top + (y - 1) // self._each
        if self.result and y > 0 and row < self._count:
            self._row = row
            self._go_to_cell(x - LABEL)
            if double:
                self.enter()

    def wheel(self, x: int, y: int, rows: int) -> None:
        if self.result:
            self._go_to_cell(x - LABEL)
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
        return self._shown_board.rows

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

    @property
    def _cells(self) -> LaneCells:
        """Of the cursor's lane."""
        return lane_rows.rows_of(self._shown_board, self._window).cells[self._row]

    def _under_cursor(self) -> tuple[TimeUse, int]:
        if self._lane is None:
            return TimeUse.UNKNOWN, -1
        cells = self._cells
        return TimeUse(cells.use.item(self._cell)), cells.subject.item(self._cell)

    def _bounds(self) -> Ints:
        """The cells at which the cursor's row changes, with both ends."""
        count = self._window.cells
        if self._lane is None:
            return np.arange(count + 1)
        use, subject = self._cells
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

    def _facts(self, board: Board) -> list[Line]:
        """What lies under the cursor, and where the path is at that moment."""
        lane, (use, subject) = self._lane, self._under_cursor()
        if lane is None:
            assert board.folded is not None
            who = spell("rank", list(board.folded.ranks))
            what = "the higher the bar, the more of them wait. Enter gives one a lane"
            who = who if len(who) < 20 else counted(len(board.folded.ranks), "rank")
        else:
            who, what = f"rank {lane.rank}", _WORDS.get(use, "is idle")
            if use == TimeUse.WAIT:
                wait = lane.waits[subject]
                length = units.duration(wait["wait_ns"])
                what = f"waits {length} in {wait['kind']} for rank {wait['last_rank']}"
            elif use == TimeUse.COMPUTE:
                what = "computes"
                if subject != NONE:
                    what = f"runs {short_name(lane.activity.name(subject))}"
            elif use == TimeUse.IDLE:
                own = self._time - lane.offset
                if host := self.shell.compute(_host_name, self.state.job, lane.rank, own).value:
                    what += f": its host is in {short_name(host)}"
        at = units.duration(self._time - board.start)
        here: Line = [" ", (f"At {at}, {who}", theme.TITLE), f"{' ' if lane else ': '}{what}"]
        if board.route is None:
            return [here, [" ", (self._why_no_path(), theme.DIM)]]
        if (segment := board.route.segment_at(self._time)) is None:
            return [here, [" ", ("The critical path does not cover this moment.", theme.DIM)]]
        where = f"The path is on rank {segment['rank']}: "
        return [here, [" ", (where, theme.CRITICAL), short_name(segment["op"])]]


_WAY = {1: "after", -1: "before"}


def board_task(state: State, step: int | None, pinned: tuple[int, ...] = ()) -> Task[Board]:
    """It follows the job's path, and does without if there is none."""
    path: Task[Any] = state.own(Current).job_task(Scope(step=step))
    return state.shell.compute(board_of, state.job, step, path.value, pinned) if path.done else path


def _first_moment(board: Board, rank: int | None) -> int:
    """The middle of the path's longest stay on this rank, or else of the step."""
    if board.route and rank in board.route.by_rank:
        route = board.route
        leg = np.where(route.leg_ranks == rank, route.leg_ends - route.leg_starts, -1).argmax()
        return int(route.leg_starts[leg] + (route.leg_ends[leg] - route.leg_starts[leg]) // 2)
    return (board.start + board.end) // 2


def _host_name(job: Job, rank: int, time: int) -> str | None:
    """None outside all events, and in a step but in nothing else."""
    trace = job.trace(rank)
    node = node_at(trace, time)
    is_open = 0 <= time - trace.col.start[node] < trace.col.dur[node]
    return trace.name(node) if is_open and trace.kind_of(node) in HOST - {Kind.STEP} else None


def _node(job: Job, rank: int, time: int) -> int:
    trace = job.trace(rank)
    return trace.place.first_id + node_at(trace, time)
