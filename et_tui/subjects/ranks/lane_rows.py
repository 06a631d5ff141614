"""The lines of a rank in the timeline of all ranks: its host, its use of time, and the path."""

from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from et_engine.analysis.ranks.lanes import FoldedLanes, LaneCells, RankLane, TimeUse
from et_engine.arrays.types import NONE, Ints
from et_engine.base import units
from et_engine.browse.window import Window
from et_tui.explorer.panes.spans import block_of, label_of, open_ended
from et_tui.subjects.ranks.board import Board
from et_tui.toolkit import theme
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, Span, fit, flowed, joined, plain, rule
from et_tui.toolkit.widgets.ruler import ruler

LABEL, FIGURE = 11, 9  # Cells left and right of the lanes.
LOOKS: dict[int, Span] = {
    TimeUse.COMPUTE: (theme.COMPUTE_FILL, theme.COMPUTE),
    TimeUse.WAIT: ("╌", theme.WARNING),
    TimeUse.COMM: (theme.COMM_FILL, theme.COMM),
    TimeUse.COPY: (theme.MEMORY_FILL, theme.MEMORY),
    TimeUse.IDLE: (theme.IDLE_FILL, theme.IDLE),
    TimeUse.UNKNOWN: ("?", theme.DIM),
    TimeUse.UNRECORDED: (" ", theme.PLAIN),
}
PATH: Span = ("━", theme.CRITICAL)
_NAMES = {
    TimeUse.COMPUTE: "compute",
    TimeUse.COMM: "comm",
    TimeUse.COPY: "copy",
    TimeUse.IDLE: "idle",
    TimeUse.UNKNOWN: "unknown",
    TimeUse.WAIT: "waits for rank N",
}
_LEAST_LABELLED = 7  # cells


class LaneRows(NamedTuple):
    """A window of a board, for each of its rows."""

    cells: list[LaneCells]
    activity: list[list[Span]]
    path: list[list[Span]]


@lru_cache(maxsize=4)  # Moving the cursor redraws none of it.
def rows_of(board: Board, window: Window) -> LaneRows:
    edges = window.edges
    cells = [lane.cut(edges) for lane in board.lanes]
    activity = list(map(_activity_cells, board.lanes, cells))
    if board.folded:
        activity.append(_folded_cells(board.folded, edges))
    return LaneRows(cells, activity, _path_rows(board, edges))


@lru_cache(maxsize=64)
def host_row(lane: RankLane, window: Window) -> list[Span]:
    """The host's outermost events, drawn as in the timeline of one rank."""
    activity, drawn, is_second = lane.activity, [], False
    edges, at = window.edges - lane.offset, 0
    cells, times = activity.host.cut(edges), edges.tolist()
    for node, run in groupby(np.where(cells.busy >= 0.5, cells.owner, NONE).tolist()):
        size = len(list(run))
        if node == NONE:
            drawn.append((" " * size, theme.PLAIN))
        else:
            block = block_of(activity.name(node), size, activity.kind(node), is_second)
            drawn += open_ended(block, *activity.extent(node), times[at : at + size + 1])
            is_second = is_second != (size > 1)
        at += size
    return drawn


def axis(board: Board, window: Window, stressed: range) -> Line:
    start = window.start - board.start
    marks = ruler(start, start + window.length, window.cells, stressed)
    title: Line = [] if board.step is None else [(f"step {board.step}", theme.DIM)]
    return [*rule(title, LABEL), *marks, ("stalled ".rjust(FIGURE), theme.DIM)]


def lane_line(board: Board, row: int, drawn: list[Span], is_here: bool) -> Line:
    """A row between its name and the share of its step that it stands waiting."""
    if row < len(board.lanes):
        name, figure = f"rank {board.lanes[row].rank}", _stalled(board, board.lanes[row])
    else:
        name, figure = f"{len(board.folded.ranks if board.folded else ()):,} more", ""
    style = theme.CURSOR if is_here else theme.PLAIN
    label = fit([(f"{'▸' if is_here else ' '}{name} ", style)], LABEL)
    return [*label, *joined(drawn), f"{figure} ".rjust(FIGURE)]


def _stalled(board: Board, lane: RankLane) -> str:
    start, end = lane.window(board.step)
    share = lane.waited(start, end) / max(1, end - start)
    if lane.rank in board.unsure:
        return f"≥{units.share(share)}" if share else units.UNKNOWN
    return units.share(share)


def legend(rows: LaneRows, width: int) -> list[Line]:
    """Of the signs that are in sight."""
    fill, style = LOOKS[TimeUse.WAIT]
    looks = LOOKS | {TimeUse.WAIT: (f"{fill}←N", style)}
    used = {use for cells in rows.cells for use in cells.use.tolist()}
    entries = [(looks[use], name) for use, name in _NAMES.items() if use in used]
    if any(rows.path):
        entries.append((PATH, "path"))
    return flowed(([" ", look, (f" {name} ", theme.DIM)] for look, name in entries), width)


def at_a_glance(board: Board, width: int, height: int) -> list[Line]:
    """The whole step, with no cursor, in as much detail as fits. It takes a line for each row."""
    window = Window(board.start, board.end - board.start, max(1, width - LABEL - FIGURE))
    rows = rows_of(board, window)
    foot = legend(rows, width)
    spare = height - 1 - len(foot) - board.rows
    with_path = [row for row in range(board.rows) if plain(rows.path[row]).strip()]
    if spare >= board.rows and with_path:
        with_path = list(range(board.rows))  # Evenly spaced.
    elif spare < len(with_path):
        with_path, foot = [], legend(rows._replace(path=[]), width)
    lines = [axis(board, window, range(0))]
    for row in range(board.rows):
        if spare - len(with_path) >= board.rows and row < len(board.lanes):
            lines.append([" " * LABEL, *host_row(board.lanes[row], window)])
        lines.append(lane_line(board, row, rows.activity[row], False))
        if row in with_path:
            lines.append([" " * LABEL, *rows.path[row]])
    return [*lines, *foot][:height]


def _activity_cells(lane: RankLane, cells: LaneCells) -> list[Span]:
    """One span for each cell. A wait names the rank that it is for, and a wide op itself."""
    drawn: list[Span] = []
    for (use, subject), run in groupby(zip(*(each.tolist() for each in cells), strict=True)):
        size, (fill, style) = len(list(run)), LOOKS[use]
        text = fill * size
        if use == TimeUse.WAIT:
            cause = lane.waits[subject]["last_rank"]
            labels = (f" for rank {cause} ", f"←{cause}", str(cause))
            margins = zip(labels, (4, 0, 0), strict=True)
            text = next((t for t, m in margins if len(t) + m <= size), "").center(size, fill)
        elif use == TimeUse.COMPUTE and size >= _LEAST_LABELLED and subject >= 0:
            text = f"▎{_label(lane.activity.name(subject), size - 1)}".ljust(size)
            style += theme.REVERSE
        drawn += [(char, style) for char in text]
    return drawn


def _folded_cells(folded: FoldedLanes, edges: Ints) -> list[Span]:
    return [(bars.level(share), theme.WARNING) for share in folded.waiting(edges).tolist()]


def _path_rows(board: Board, edges: Ints) -> list[list[Span]]:
    """For each row, where the path is on it. An arrow shows which way it leaves for another."""
    count, route = len(edges) - 1, board.route
    if route is None:
        return [[] for _ in range(board.rows)]
    within = np.array([np.diff(each.until(edges)) for each in board.on_path])
    glyphs = np.where(within > 0, PATH[0], " ")
    ops = route.ops_at((edges[:-1] + edges[1:]) // 2)
    for row, is_whole in enumerate(within == np.diff(edges)):
        at = 0
        for (is_on, op), run in groupby(zip(is_whole.tolist(), ops, strict=True)):
            size = len(list(run))
            if is_on and size >= _LEAST_LABELLED:
                glyphs[row, at : at + size] = list(_label(op, size - 1).center(size, PATH[0]))
            at += size
    shown = np.array([lane.rank for lane in board.lanes])
    low, high = route.leg_starts.searchsorted(edges[[0, -1]])
    legs = slice(max(low, 1) - 1, high)
    ranks = route.leg_ranks[legs]
    rows = np.where(np.isin(ranks, shown), shown.searchsorted(ranks), len(shown))
    rows = rows.clip(max=len(glyphs) - 1)
    cells = (edges.searchsorted(route.leg_starts[legs][1:], "right") - 1).clip(0, count - 1)
    last = np.flatnonzero(np.diff(cells, append=count))  # One hop for each cell is all that shows.
    for cell, left, reached in np.column_stack((cells, rows[:-1], rows[1:]))[last].tolist():
        if left != reached:
            glyphs[min(left, reached) + 1 : max(left, reached), cell] = "│"
            glyphs[left, cell] = "↓" if reached > left else "↑"
    return [joined((char, PATH[1]) for char in row) for row in glyphs.tolist()]


def _label(name: str, width: int) -> str:
    """One cell for each character."""
    return label_of("".join(c if c.isascii() else "?" for c in name), width)
