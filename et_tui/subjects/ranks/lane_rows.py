"""The two lines of a rank in the timeline of all ranks: what it does, and the path beneath."""

from itertools import groupby

import numpy as np

from et_engine.analysis.ranks.lanes import FoldedLanes, LaneCells, RankLane, TimeUse
from et_engine.arrays.types import Ints
from et_engine.base.text import short_name
from et_tui.subjects.ranks.board import Board
from et_tui.toolkit import theme
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Span, cut, joined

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
_LEAST_LABELLED = 7  # cells


def activity_cells(lane: RankLane, cells: LaneCells) -> list[Span]:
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
            text = f"▏{_label(lane.activity.name(subject), size - 1)}".ljust(size)
            style += theme.REVERSE
        drawn += [(char, style) for char in text]
    return drawn


def folded_cells(folded: FoldedLanes, edges: Ints) -> list[Span]:
    return [(bars.level(share), theme.WARNING) for share in folded.waiting(edges).tolist()]


def path_rows(board: Board, edges: Ints) -> list[list[Span]]:
    """For each row, where the path is on it. An arrow shows which way it leaves for another."""
    count, route = len(edges) - 1, board.route
    if route is None:
        return [[] for _ in range(len(board.lanes) + (board.folded is not None))]
    within = np.array([np.diff(each.until(edges)) for each in board.on_path])
    glyphs = np.where(within > 0, PATH[0], " ")
    ops = route.ops_at((edges[:-1] + edges[1:]) // 2)
    for row, is_whole in enumerate(within == np.diff(edges)):
        at = 0
        for (is_on, op), run in groupby(zip(is_whole.tolist(), ops, strict=True)):
            size = len(list(run))
            if is_on and size >= _LEAST_LABELLED + 2:
                glyphs[row, at : at + size] = list(_label(op, size - 2).center(size, PATH[0]))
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
    name = short_name(name).removeprefix("aten::").removeprefix("autograd: ")
    return cut("".join(c if c.isascii() and c.isprintable() else "?" for c in name), width)
