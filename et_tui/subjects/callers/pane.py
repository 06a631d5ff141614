"""The Callers tab: who calls the selected name, bottom-up, and what it calls."""

from collections.abc import Sequence
from functools import lru_cache

from et_engine.analysis.compiles.generated import shown_name
from et_engine.analysis.hotspots.callers import Relative, relatives
from et_engine.analysis.hotspots.flame import Flame, flame
from et_engine.base.text import is_generated, short_name
from et_engine.browse.tree import Frames
from et_engine.model.frames import MODULE_PREFIX, module_class
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Group
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import HOTSPOTS, State, has_times
from et_tui.toolkit import columns, theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.grid import Grid, GridRow
from et_tui.toolkit.widgets.lines import Line, notice
from et_tui.toolkit.widgets.tree import Tree

feature = Feature()


@feature.tab("Callers", key="A", order=70, group=Group.TIME, short="Call", when=has_times)
class CallersPane(AnalysisPane[Flame]):
    """Its subject is whatever was last selected elsewhere. Moving here leaves the subject be."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._look = lru_cache(maxsize=512)(self._look_uncached)
        self.body = self._tree = Tree[Relative](
            children=Relative.further,
            is_leaf=lambda row: row.is_last,
            look=self._look,
            on_move=self._move,
        )
        self._subject: str | None = None
        self._needs_all_frames = False
        self._earlier: list[str] = []
        self._followed: tuple[RankTrace, int] | None = None
        self._listed: tuple[Flame, str] | None = None
        self._roots: list[Relative] = []

    def status(self) -> str:
        return f"of {short_name(self._subject)}" if self._subject else ""

    def task(self) -> Task[Flame]:
        self._follow()
        frames = Frames.ALL if self._needs_all_frames else self.state.outline.frames
        is_instance = module_class(self._subject or "") != (self._subject or "")
        return self.state.analysis(flame, frames, is_instance)

    def paint(self, result: Flame, width: int, height: int) -> Sequence[Line]:
        if self._subject is None:
            return notice("Select an op, a kernel or a hotspot to see who calls it.", width)
        if self._listed != (result, self._subject):
            self._listed = result, self._subject
            self._list(result, self._subject)
        return super().paint(result, width, height)

    @key(
        ".",
        "List this row's callers instead",
        hint="its callers",
        when=lambda s: s.result and s._roots,
    )
    def change_subject(self) -> None:
        if self._subject and (row := self._tree.item) and row not in self._roots:
            self._earlier.append(self._subject)
            self._subject = self._look(row).values["name"]

    @key("escape", "Back to the last name", hint="back", when=lambda self: self._earlier)
    def restore_subject(self) -> None:
        self._subject = self._earlier.pop()

    def _follow(self) -> None:
        state, node = self.state, self.state.selection
        if node is None or (state.trace, node) == self._followed:
            return
        self._followed, self._earlier = (state.trace, node), []
        self._subject, self._needs_all_frames = state.trace.name(node), state.outline.hides(node)
        if is_generated(self._subject):
            self._subject = shown_name(state.trace, node)
        # The slowest call of a module or a line can be a backward op, which has another name.
        if state.hotspot and HOTSPOTS in (state.tab, state.previous_tab):
            name = state.hotspot.name
            if state.hotspot.by == "module":
                name = MODULE_PREFIX + name
            if state.hotspot.by in ("module", "source", "library") and name in state.trace.names:
                self._subject = name
                showing = Frames.LIBRARIES if state.hotspot.by == "library" else Frames.OWN
                self._needs_all_frames = state.outline.frames not in (showing, Frames.ALL)

    def _list(self, graph: Flame, name: str) -> None:
        # Callees come first and closed: beneath a deep stack of callers they would never be seen.
        both = relatives(graph, name)[::-1]
        self._roots = [row for row in both if not row.is_last] or both[1:]
        self._look.cache_clear()
        values = self._roots[0].values(self.state.trace) if self._roots else {}
        times = [c for c in (columns.TOTAL, columns.DEVICE) if values.get(c.key)]
        own = [columns.SELF] if columns.TOTAL in times else []
        self._tree.grid = Grid([columns.NAME, *times, columns.CALLS, *own])
        self._tree.show(self._roots, if_empty=f"{short_name(name)} is not called in this scope.")
        if self._roots and not self._roots[-1].is_last:
            last = len(self._roots) - 1  # The callers, or the callees of a thread, which has none.
            for row in (last, last + 1):  # The costliest of them too: a launch says little.
                self._tree.cursor = row
                self._tree.expand()
            self._tree.cursor = last

    def _look_uncached(self, row: Relative) -> GridRow:
        values = row.values(self.state.trace)
        if row in self._roots:
            return GridRow(values | {"name": "called by" if row.upward else "calls"}, theme.BOLD)
        return GridRow(values, theme.of_kind(values["kind"]))

    def _move(self, row: Relative) -> None:
        self.state.select(self._look(row).values["node"])
        self._followed = self.state.trace, self.state.selected()
