"""Threads and streams against time: a strip above the panes, or a flame chart in their place."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np

from et_engine.arrays.types import NONE
from et_engine.base import units
from et_engine.base.text import short_name
from et_engine.browse.window import Cells, Timeline, TimelineTrack, Window
from et_engine.model.schema import CALLS, DEVICE_WORK, ROOTS, Kind, among
from et_tui.explorer.extend import Lane, features
from et_tui.explorer.pane import Pane
from et_tui.explorer.panes.spans import cells_of, draw_row
from et_tui.explorer.state import State
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.lines import Line, cut, fit, notice, rule
from et_tui.toolkit.widgets.ruler import ruler

_LABEL = 13  # Cells left of the lanes.
_ZOOM = 1.5
_LONGEST_NAME = 52
_MOST_LIT = 64  # Nodes of the selected op that are searched for kernels.


class TimelinePane(Pane):
    """Shows a window of the scope, which moves to keep the selection in sight."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._timeline: Timeline | None = None
        self._trace, self._job = state.trace, state.job
        self._kept: tuple[int, int] | None = None  # The window in the scope, as new files came.
        self._window = Window(0, 1, 1)
        self._followed: int | None = None
        self._rows: list[Cells] = []  # As last drawn, for the mouse and the arrows.
        self._strip: list[Line] = []  # As last drawn: it stands in while another rank's is made.
        self._top = 0  # Rows of the full chart that are scrolled away.
        self._cursor = (0, 0)  # row and cell

    def status(self) -> str:
        """The event under the cursor, which may be too short to hold its name."""
        if not self.state.trace.has_times or (span := self._selected_span()) is None:
            return ""
        name = cut(short_name(self.state.trace.name(self.state.selected())), _LONGEST_NAME)
        return f"{name}, {units.duration(span[1] - span[0])}"

    def strip_height(self, most: int) -> int:
        """The lines that the strip takes, given room for `most`."""
        if not self.state.trace.has_times:
            return 0
        timeline = self._current()
        if timeline is None and self._strip:
            return min(most, len(self._strip))
        count = len(timeline.tracks) if timeline else self.state.trace.tracks.height
        return min(most, 1 + count + len(self._lanes(brief=True)))

    def draw_strip(self, width: int, height: int) -> Sequence[Line]:
        """One row for each of the lanes that matter most."""
        if (timeline := self._prepare(width)) is None:
            return self._strip or [rule([], width)]
        lanes = self._lanes(brief=True)
        lanes = lanes[: max((height - 1) // 3, height - 1 - len(timeline.tracks))]
        tracks = self._foremost(timeline.tracks, height - 1 - len(lanes))
        rows = [timeline.overview(track, self._window, self._chain(track)) for track in tracks]
        self._rows = rows
        hidden = len(timeline.tracks) - len(tracks)
        self._strip = [
            self._ruler(timeline, f"t +{hidden} more" if hidden else ""),
            *(
                self._line(self._label(t), row, self._lit(t))
                for t, row in zip(tracks, rows, strict=True)
            ),
            *(self._lane_line(lane) for lane in lanes),
        ]
        return self._strip

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if not self.state.trace.has_times:
            return notice("This trace has no times. Open it with its Kineto trace.", width)
        if (timeline := self._prepare(width)) is None:
            return notice("Working…", width)
        lanes = self._lanes(brief=False)[: height // 3]
        room = height - 1 - len(lanes)
        chart = self._chart(timeline, room)
        self._locate([row for _, row, _ in chart])
        self._top = max(min(self._top, self._cursor[0], len(chart) - room), 0)
        self._top = max(self._top, self._cursor[0] + 1 - room)
        self._rows = [row for _, row, _ in chart]
        lines = [self._ruler(timeline, "")]
        for at, (track, row, skipped) in islice(enumerate(chart), self._top, self._top + room):
            lit = self._lit(track) if track.is_stream else []
            if not track.is_stream and self.state.selection in row.owner:
                lit = [self.state.selected()]
            if at == self._top or chart[at - 1][0] is not track:
                label = self._label(track)
            else:
                label = f" +{skipped} above" if skipped else ""
            lines.append(self._line(label, row, lit))
        return [*lines, *(self._lane_line(lane) for lane in lanes)]

    def zoom(self, closer: bool, around: int | None = None) -> None:
        """Zoom on a time: by default the selection, if it is in sight."""
        now = self._window
        if around is None:
            start, end = self._selected_span() or (now.start, now.end)
            start, end = max(start, now.start), min(end, now.end)
            around = (start + end) // 2 if start <= end else now.start + now.length // 2
        length = max(now.cells, round(now.length * (1 / _ZOOM if closer else _ZOOM)))
        self._set_window(around - (around - now.start) * length // now.length, length)

    def pan(self, direction: int) -> None:
        start, length, _ = self._window
        self._set_window(start + direction * max(1, length // 5), length)

    def fit_scope(self) -> None:
        if timeline := self._timeline:
            self._set_window(timeline.start, timeline.end - timeline.start)

    def fit_selection(self) -> None:
        if span := self._selected_span():
            length = max(self._window.cells, (span[1] - span[0]) * 5 // 4)
            self._set_window((span[0] + span[1] - length) // 2, length)

    def click(self, x: int, y: int, double: bool) -> None:
        row = y - 1 + (self._top if self.focused else 0)
        if y and x >= _LABEL and self._pick(row, x - _LABEL) and double:
            self.show_in_tree()

    def wheel(self, x: int, y: int, rows: int) -> None:
        self.zoom(rows < 0, self._window.edges.take(x - _LABEL, mode="clip").item())

    @key("enter", "Show this event in the tree", hint="open")
    def show_in_tree(self) -> None:
        self.state.jump(self.state.selected())

    @key("right l", "Select the next event", hint="next")
    def next_event(self) -> None:
        self._sideways(1)

    @key("left h", "Select the previous event")
    def previous_event(self) -> None:
        self._sideways(-1)

    @key("down j", "Select the event below", hint="deeper")
    def down(self) -> None:
        self._pick(self._cursor[0] + 1, self._cursor[1])

    @key("up k", "Select the event above")
    def up(self) -> None:
        self._pick(self._cursor[0] - 1, self._cursor[1])

    def _current(self) -> Timeline | None:
        state = self.state
        if state.job is not self._job:
            self._job, (start, length, _) = state.job, self._window
            if (old := self._timeline) and length < old.end - old.start:
                self._kept = start - old.start, length
        if state.trace is not self._trace:
            self._trace, self._timeline, self._followed, self._rows = state.trace, None, None, []
        task = self.shell.compute(Timeline, state.outline, state.scope)
        if task.done and task.value is not self._timeline:
            before, self._timeline = self._timeline, task.value
            now = task.value
            if not (before and now and (before.start, before.end) == (now.start, now.end)):
                self.fit_scope()
            if now and self._kept:
                self._set_window(now.start + self._kept[0], self._kept[1])
                self._kept, self._followed = None, state.selection
        if task.error:
            self._strip = []
        return self._timeline

    def _prepare(self, width: int) -> Timeline | None:
        timeline, selection = self._current(), self.state.selection
        if timeline and selection != self._followed:
            self._followed = selection
            span, now = self._selected_span(), self._window
            if span and (span[1] < now.start or span[0] > now.end):
                self._set_window(span[0] - now.length // 4, now.length)
        self._window = self._window._replace(cells=max(1, width - _LABEL - 1))
        return timeline

    def _set_window(self, start: int, length: int) -> None:
        if timeline := self._timeline:
            length = min(length, timeline.end - timeline.start)
            start = max(timeline.start, min(start, timeline.end - length))
            self._window = Window(start, length, self._window.cells)

    def _selected_span(self) -> tuple[int, int] | None:
        node, trace = self.state.selection, self.state.trace
        if node is None or trace.kind_of(node) in ROOTS:
            return None
        start = trace.col.start.item(node)
        return start, start + trace.col.dur.item(node)

    def _chain(self, track: TimelineTrack) -> frozenset[int]:
        """The events of this track that enclose the selection."""
        node, trace = self.state.selection, self.state.trace
        if node is None or not track.root < node < track.root + trace.col.size[track.root]:
            return frozenset()
        return frozenset(trace.ancestors(node))

    def _lit(self, track: TimelineTrack) -> list[int]:
        """The selection if it is on this track; across a launch, its kernels or its call."""
        node, col = self.state.selection, self.state.trace.col
        if node is None or (kind := self.state.trace.kind_of(node)) in ROOTS:
            return []
        ids = np.array([node])
        if kind in DEVICE_WORK and int(col.kind[col.parent[node]]) in CALLS:
            ids = np.array([node, col.parent[node]])
        elif kind == Kind.OP or kind in CALLS:
            inside = np.arange(node + 1, node + min(col.size.item(node), _MOST_LIT))
            ids = np.append(ids, inside[among(col.kind[inside], DEVICE_WORK)])
        lit: list[int] = ids[col.track[ids] == track.track].tolist()
        return lit

    def _lanes(self, brief: bool) -> list[Lane]:
        hooks = [hook for feature in features() for hook in feature.lane_hooks]
        return [lane for hook in hooks for lane in hook(self.state) if lane.brief or not brief]

    def _foremost(self, tracks: list[TimelineTrack], room: int) -> list[TimelineTrack]:
        """The selection's track, then the busiest threads and streams in turn."""
        node, col = self.state.selection, self.state.trace.col
        selected = NONE if node is None else int(col.track[node])
        place: dict[TimelineTrack, int] = {}
        for streams in (False, True):
            alike = [track for track in tracks if track.is_stream == streams]
            alike.sort(
                key=lambda t: (t.track != selected, -(t.busy if streams else col.size[t.root]))
            )
            place |= {track: at for at, track in enumerate(alike)}
        shown = sorted(tracks, key=lambda t: (place[t], t.track != selected))[: max(0, room)]
        return [track for track in tracks if track in shown]

    def _chart(self, timeline: Timeline, room: int) -> list[tuple[TimelineTrack, Cells, int]]:
        """Each track's rows, with how many were skipped just above each.

        Threads share the room, and the selection's shows down to the selection. Where room is
        short, events that span the whole window give way to those inside them.
        """
        threads = sum(not track.is_stream for track in timeline.tracks)
        each = max(1, (room - (len(timeline.tracks) - threads)) // max(1, threads))
        chart = []
        for track in timeline.tracks:
            above = (node for node in self._chain(track) if node > track.root)
            depth = sum(not self.state.outline.hides(node) for node in above)  # The selection's.
            spanning = timeline.spanning(track, self._window)
            rows = timeline.stack(track, self._window, max(spanning + each, depth + 2))
            spare = [at for at in range(1, spanning - 1) if at != depth]
            skipped = set(spare[: max(0, len(rows) - each)])
            kept = [at for at in range(len(rows)) if at not in skipped]
            kept = kept[: max(each, bisect_right(kept, depth) + 1 if self._chain(track) else 0)]
            chart += [(track, rows[at], at - last - 1) for last, at in pairwise([-1, *kept])]
        return chart

    def _locate(self, rows: list[Cells]) -> None:
        """Put the cursor on the selection, unless it is there already."""
        node = self.state.selection
        for at, row in enumerate(rows):
            if len(found := np.flatnonzero(row.owner == node)):
                cell = self._cursor[1]
                self._cursor = at, cell if cell in found else int(found[len(found) // 2])

    def _pick(self, row: int, cell: int) -> bool:
        """Select the event of a row that is nearest to a cell."""
        if not 0 <= row < len(self._rows):
            return False
        cells, self._cursor = self._rows[row], (row, cell)
        if not len(filled := np.flatnonzero(cells.owner != NONE)):
            return False
        self._cursor = row, int(filled[np.abs(filled - cell).argmin()])
        self.state.select(cells.owner.item(self._cursor[1]))
        return True

    def _sideways(self, direction: int) -> None:
        row, cell = self._cursor
        if row < len(self._rows):
            cells = self._rows[row]
            others = np.flatnonzero((cells.owner != NONE) & (cells.owner != self.state.selection))
            ahead = others[(others - cell) * direction >= 0]
            if len(ahead):
                self._pick(row, int(ahead[0 if direction > 0 else -1]))
            else:
                self.pan(direction)

    def _ruler(self, timeline: Timeline, note: str) -> Line:
        span, window = self._selected_span(), self._window
        start = window.start - timeline.start
        stressed = cells_of(*span, window.edges) if span else range(0)
        axis = ruler(start, start + window.length, window.cells, stressed)
        return [*rule([(note, theme.DIM)] if note else [], _LABEL), *axis, ("─", theme.DIM)]

    def _line(self, label: str, row: Cells, lit: list[int]) -> Line:
        head = fit([" ", (label, theme.DIM)], _LABEL - 1)
        return [*head, " ", *draw_row(self.state, row, self._window.edges, lit)]

    def _lane_line(self, lane: Lane) -> Line:
        return [
            *fit([" ", (lane.label, theme.DIM)], _LABEL - 1),
            " ",
            *lane.draw(self._window.edges),
        ]

    def _label(self, track: TimelineTrack) -> str:
        """Of "thread 7 (pt_autograd_0)", the word; or the number, if the word is taken or cut."""
        assert self._timeline is not None
        word = _word(track.name)
        first = next(other for other in self._timeline.tracks if _word(other.name) == word)
        is_telling = first is track and (word != track.name or len(word) < _LABEL - 1)
        return word if is_telling else track.name.partition(" (")[0].replace("thread", "tid")


def _word(name: str) -> str:
    return name.partition("(")[2].rstrip(") ").removeprefix("pt_") or name
