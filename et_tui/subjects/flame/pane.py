"""The Flame tab: the scope's stacks, each as wide as its host or GPU time."""

from collections.abc import Sequence

from et_engine.analysis.hotspots.flame import Box, Flame, flame, layout
from et_engine.arrays.types import NONE
from et_engine.base import units
from et_engine.base.text import short_name
from et_engine.model.schema import Kind
from et_tui.explorer.extend import Feature, Group
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.panes.ops import OpsPane
from et_tui.explorer.state import State, has_times
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line, Span, fit, notice, spread

feature = Feature()

_PREFIXES = ("aten::", "nn.Module: ", "autograd: ")
_STYLES = dict.fromkeys((Kind.OP, Kind.LAUNCH, Kind.OTHER), theme.HOST) | {Kind.PYTHON: theme.PLAIN}


@feature.tab("Flame", key="L", order=60, group=Group.TIME, short="Flam", wide=True, when=has_times)
class FlamePane(AnalysisPane[Flame]):
    """Callers are above their callees. Moving selects a stack's longest call."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._on_device = bool(state.trace.tracks["is_stream"].all())
        self._on_device |= state.own(OpsPane).opened_by_gpu_time()
        self._instances = False
        self._followed: int | None = None  # One of the job's ids.
        self._zooms: list[int] = []
        self._path = NONE  # The cursor.
        self._rows: list[list[Box]] = []  # As last drawn.
        self._top = 0
        self._graph: Flame | None = None

    def status(self) -> str:
        measure = f"by {'GPU' if self._on_device else 'host'} time"
        return f"{measure} · zoomed" if self._zooms else measure

    def task(self) -> Task[Flame]:
        return self.state.analysis(flame, self.state.outline.frames, self._instances)

    def show(self, result: Flame) -> None:
        before, self._graph = self._graph, result
        # The same stacks in the next step, so that steps can be compared in place.
        zooms = [result.find(before.stack(path)) for path in self._zooms] if before else []
        self._zooms = [path for path in zooms if path != NONE]
        self._path = result.find(before.stack(self._path)) if before else NONE
        if self._path == NONE:
            self._followed = None

    def paint(self, result: Flame, width: int, height: int) -> Sequence[Line]:
        self._follow(result)
        top = self._zooms[-1] if self._zooms else NONE
        self._rows = layout(result, top, self._on_device, max(1, width - 2))
        if not self._rows:
            sort, other = ("GPU", "host") if self._on_device else ("host", "GPU")
            return notice(f"No {sort} time here. Press g for {other} time.", width)
        depth, box = self._cursor()
        self._path, room = box.path, max(1, height - 1)
        self._top = max(0, min(self._top, depth, len(self._rows) - room), depth + 1 - room)
        shown = self._rows[self._top : self._top + room]
        return [self._facts(result, width), *(self._row(result, row) for row in shown)]

    def corner(self) -> str:
        return super().corner() or (
            f"depth {self._cursor()[0] + 1}/{len(self._rows)}" if self._rows else ""
        )

    def copy_text(self) -> str | None:
        return ";".join(self.result.stack(self._path)) if self.result and self._rows else None

    def click(self, x: int, y: int, double: bool) -> None:
        row = self._rows[self._top + y - 1] if 0 < y <= len(self._rows) - self._top else []
        for box in row:
            if box.left < x <= box.right:
                self._go(box)
                if double:
                    self.zoom_in()

    def wheel(self, x: int, y: int, rows: int) -> None:
        if self._rows:
            self.down() if rows > 0 else self.up()

    @key("enter", "Zoom in on this stack", hint="zoom", when=lambda self: self._rows)
    def zoom_in(self) -> None:
        if self._zooms[-1:] != [self._path]:
            self._zooms.append(self._path)
        else:
            self.show_in_tree()

    @key("escape", "Zoom out", hint="out", when=lambda self: self._zooms)
    def zoom_out(self) -> None:
        self._zooms.pop()

    @key(".", "Show its longest call in the tree", hint="tree", when=lambda self: self._rows)
    def show_in_tree(self) -> None:
        if self.result:
            self.state.jump(self.result.node.item(self._path))

    @key("g", "Switch between host and GPU time", hint="host/GPU")
    def switch_measure(self) -> None:
        self._on_device = not self._on_device

    @key(
        ",",
        "Tell the modules of one class apart, or merge them",
        hint="instances",
        when=lambda self: self.state.has_frames,
    )
    def switch_instances(self) -> None:
        self._instances = not self._instances

    @key("down j", "Move to the widest callee", when=lambda self: self._rows)
    def down(self) -> None:
        depth, box = self._cursor()
        below = self._rows[depth + 1] if depth + 1 < len(self._rows) else []
        if inside := [each for each in below if box.left <= each.left < box.right]:
            self._go(inside[0])

    @key("up k", "Move to the caller", when=lambda self: self._rows)
    def up(self) -> None:
        depth, box = self._cursor()
        if depth:
            self._go(next(each for each in self._rows[depth - 1] if box.left < each.right))

    @key("right l", "Move right", when=lambda self: self._rows)
    def right(self) -> None:
        self._sideways(1)

    @key("left h", "Move left", when=lambda self: self._rows)
    def left(self) -> None:
        self._sideways(-1)

    def _sideways(self, direction: int) -> None:
        depth, box = self._cursor()
        row = self._rows[depth]
        self._go(row[max(0, min(row.index(box) + direction, len(row) - 1))])

    def _go(self, box: Box) -> None:
        self._path = box.path
        if self.result:
            self.state.select(self.result.node.item(box.path))
            self._followed = self.state.id_in_job(self.state.selected())

    def _follow(self, graph: Flame) -> None:
        """Take the cursor to what was selected elsewhere."""
        state, node = self.state, self.state.selection
        if node is not None and state.id_in_job(node) != self._followed:
            self._followed, self._path = state.id_in_job(node), graph.path_of(state.trace, node)

    def _cursor(self) -> tuple[int, Box]:
        """The row and box of the cursor's stack, or of its nearest caller that is drawn."""
        drawn = {box.path: (depth, box) for depth, row in enumerate(self._rows) for box in row}
        path = self._path
        while self._graph and path != NONE and path not in drawn:
            path = self._graph.paths.parent.item(path)
        return drawn.get(path, (0, self._rows[0][0]))

    def _facts(self, graph: Flame, width: int) -> Line:
        path, times = self._path, graph.times(self._on_device)
        share = units.share(times[path] / times[graph.paths.levels[0]].sum())
        figures = [f"{units.duration(times.item(path))}, {share} of the scope"]
        if not self._on_device:
            figures.append(f"self {units.duration(graph.self_ns.item(path))}")
        figures.append(f"×{units.count(graph.calls.item(path))}")
        name: Line = [" ", (short_name(graph.name(path)), theme.BOLD)]
        return spread(name, [f"  {'  '.join(figures)} "], width)

    def _row(self, graph: Flame, boxes: list[Box]) -> Line:
        line: list[str | Span] = [" "]
        drawn = 0
        for box in boxes:
            size, label = box.right - box.left, short_name(graph.name(box.path))
            for prefix in _PREFIXES:
                label = label.removeprefix(prefix)
            kind = self.state.trace.kind_of(graph.node[box.path])
            style = _STYLES.get(kind, theme.of_kind(kind.label)) + theme.REVERSE
            edge = "▏"
            if box.path == self._path:
                edge, style = "▸", theme.WARNING + theme.REVERSE + theme.BOLD
            line.append(" " * (box.left - drawn))
            line += [(text, style) for text, _ in fit([edge + label if size >= 4 else edge], size)]
            drawn = box.right
        return line
