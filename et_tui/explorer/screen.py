"""The main screen: where each pane goes, and which has the keys."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from et_tui.explorer.extend import Group, Tab, features, in_bar_order
from et_tui.explorer.pane import Pane
from et_tui.explorer.panes.details import DetailsPane
from et_tui.explorer.panes.header import Header
from et_tui.explorer.panes.ops import OpsPane
from et_tui.explorer.panes.tab_bar import TabBar
from et_tui.explorer.panes.timeline import TimelinePane
from et_tui.explorer.state import OPS, State
from et_tui.toolkit import theme
from et_tui.toolkit.keys import Command, commands_of, key
from et_tui.toolkit.widgets.lines import Line, Span, block, rule
from et_tui.toolkit.widgets.view import View

_SIDE_BY_SIDE = 96  # The least width for two panes.
_EVEN = 160  # Below this width, the pane with the keys gets the larger part.

TREE = Tab(OPS, OpsPane, "O", 0, OPS, False, None, None, Group.TREE)
# These two are strips most of the time, so they have no place in the bar.
_TIMELINE = Tab("Timeline", TimelinePane, "t", 0, "", True, None, None)
_DETAILS = Tab("Details", DetailsPane, "i", 0, "", True, None, None)


class _Area(NamedTuple):
    """Where a pane was drawn, for the mouse."""

    xs: range
    ys: range
    pane: Pane
    tab: Tab | None


class Explorer(View):
    """Header, verdict, timeline, tabs, the tree beside one other pane, details."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._header, self._bar = Header(state), TabBar(self._is_listed)
        self._all_tabs = in_bar_order(tab for feature in features() for tab in feature.tabs)
        self._zoomed = False
        self._shown: list[Tab] = []
        self._areas: list[_Area] = []
        self._bar_y: int | None = None
        for feature in features():
            for hook in feature.open_hooks:
                state.shell.attempt(partial(hook, state))
        firsts = [tab for tab in self.tabs() if tab.first and tab.first(state)]
        firsts.sort(key=lambda tab: tab.order)
        self._side = next((tab for tab in firsts if not tab.wide), None)
        if firsts and firsts[0].wide and state.selection is None:
            state.open_tab(firsts[0].title)

    def tabs(self) -> list[Tab]:
        """Those that apply to this trace. The one that is open stays while it is."""
        state = self.state
        return [
            TREE,
            *(t for t in self._all_tabs if not t.when or t.title == state.tab or t.when(state)),
        ]

    def update(self, width: int) -> None:
        """Let the panes in sight follow the state. Any of them may select, so the tree is last."""
        state, active = self.state, self._active()
        tree = state.own(OpsPane)
        tree.follow()  # It makes the first selection, even when out of sight.
        self._shown = [active] if self._zoomed else self._in_sight(active, width)
        for tab in self._shown:
            pane = state.own(tab.pane)
            pane.focused = tab.title == state.tab
            pane.follow()
        tree.follow()

    def draw(self, width: int, height: int) -> Sequence[Line]:
        state, active = self.state, self._active()
        timeline, details = state.own(TimelinePane), state.own(DetailsPane)
        self._areas, self._bar_y = [], None
        top = [self._header.draw(width)]
        if self._zoomed:
            return top + self._panes(self._shown, width, 1, height - 1)
        hooks = [hook for feature in features() for hook in feature.verdict_hooks]
        top += [line for hook in hooks if (line := hook(state, width)) is not None]
        most = (height + 1) // 5
        above = 0 if active is _TIMELINE or height < 18 else timeline.strip_height(most)
        below = 0 if active is _DETAILS or height < 14 else min(8, height // 5)
        if state.own(active.pane).shows_all_ranks:
            above = below = 0
        strip: Sequence[Line] = []
        if below and self._wants_details(active):
            strip = details.draw_strip(width, below, spare=max(0, min(8, height // 4 + 1) - below))
        self._bar_y = len(top) + above
        shown = self._shown
        middle = self._panes(shown, width, self._bar_y + 1, height - self._bar_y - 1 - len(strip))
        if above:
            self._areas.append(_Area(range(width), range(len(top), self._bar_y), timeline, None))
            timeline.focused = False
            top += block(timeline.draw_strip(width, above), width, above)
        beside = next((tab.title for tab in shown if tab is not active), "")
        bar = self._bar.draw(self.tabs(), active, beside, width)
        return [*top, bar, *middle, *strip]

    def commands(self) -> list[Command]:
        state = self.state
        active = self._active()
        found = [
            c._replace(section=f"In {active.title}") for c in state.own(active.pane).commands()
        ]
        for tab in self.tabs():
            title = f"Open the {tab.title} tab"
            found.append(Command((tab.key,), title, partial(state.open_tab, tab.title), "", "Tabs"))
        for feature in features():
            found += [b.to(partial(run, state)) for b, run in feature.commands if b.applies(state)]
        return found + commands_of(self)

    def click(self, x: int, y: int, double: bool) -> None:
        if y == self._bar_y and (tab := self._bar.at(x)):
            self.state.open_tab(tab.title)
        elif area := self._area_at(x, y):
            if area.tab:
                self.state.open_tab(area.tab.title)
            area.pane.click(x - area.xs.start, y - area.ys.start, double)

    def wheel(self, x: int, y: int, rows: int) -> None:
        if area := self._area_at(x, y):
            area.pane.wheel(x - area.xs.start, y - area.ys.start, rows)

    @key("escape", "Go back", hint="back", when=lambda self: self._can_go_back())
    def go_back(self) -> None:
        state = self.state
        if self._zoomed:
            self._zoomed = False
        elif self._active() in (_TIMELINE, _DETAILS):
            self._toggle(self._active())
        elif state.behind:
            state.back()
        else:
            state.open_tab(OPS)

    @key("tab", "Open the next tab", hint="next tab")
    def next_tab(self) -> None:
        self._walk_tabs(1)

    @key("shift+tab", "Open the previous tab")
    def previous_tab(self) -> None:
        self._walk_tabs(-1)

    @key("t", "Show the timeline in full", when=lambda self: self.state.trace.has_times)
    def toggle_timeline(self) -> None:
        self._toggle(_TIMELINE)

    @key("i", "Show the details in full")
    def toggle_details(self) -> None:
        self._toggle(_DETAILS)

    @key("z", "Fill the screen with this pane")
    def toggle_zoom(self) -> None:
        self._zoomed = not self._zoomed

    @key("y", "Copy the name under the cursor")
    def copy_name(self) -> None:
        state = self.state
        text = state.own(self._active().pane).copy_text()
        state.shell.copy(text or state.trace.name(state.selected()))

    @key("Y", "Copy the selection's details")
    def copy_details(self) -> None:
        self.state.selected()
        self.state.shell.copy(self.state.own(DetailsPane).copy_text() or "")

    def _active(self) -> Tab:
        known = (_TIMELINE, _DETAILS, *self._all_tabs)
        return next((tab for tab in known if tab.title == self.state.tab), TREE)

    def _wants_details(self, active: Tab) -> bool:
        """Not of a row that the tree chose by itself, while the tree is out of sight."""
        return TREE in self._shown or active is _TIMELINE or not self.state.is_first_selection

    def _is_listed(self, tab: Tab) -> bool:
        return not tab.listed or tab.title == self.state.tab or bool(tab.listed(self.state))

    def _can_go_back(self) -> bool:
        return self._zoomed or bool(self.state.behind) or self.state.tab != OPS

    def _toggle(self, tab: Tab) -> None:
        state = self.state
        earlier = state.previous_tab
        if earlier in (_TIMELINE.title, _DETAILS.title):
            earlier = OPS
        state.open_tab(earlier if state.tab == tab.title else tab.title)

    def _walk_tabs(self, by: int) -> None:
        tabs, active = list(filter(self._is_listed, self.tabs())), self._active()
        at = tabs.index(active) if active in tabs else -by
        self.state.open_tab(tabs[(at + by) % len(tabs)].title)

    def _in_sight(self, active: Tab, width: int) -> list[Tab]:
        tabs = self.tabs()
        if active is not TREE and not active.wide:
            self._side = active
        elif self._side not in tabs:
            self._side = next((t for t in tabs[1:] if not t.wide and self._is_listed(t)), None)
        if active.wide or width < _SIDE_BY_SIDE or self._side is None:
            return [active]
        return [TREE, self._side]

    def _panes(self, tabs: list[Tab], width: int, y: int, height: int) -> list[Line]:
        if len(tabs) == 1:
            return [*self._pane(tabs[0], range(width), y, height)]
        share = 0.5 if width >= _EVEN else 0.58 if self.state.tab == OPS else 0.4
        split = round(width * share)
        left = self._pane(tabs[0], range(split), y, height)
        right = self._pane(tabs[1], range(split + 1, width), y, height)
        return [[*left[at], ("│" if at else "┬", theme.DIM), *right[at]] for at in range(len(left))]

    def _pane(self, tab: Tab, xs: range, y: int, height: int) -> list[list[Span]]:
        pane = self.state.own(tab.pane)
        self._areas.append(_Area(xs, range(y + 1, y + height), pane, tab))
        lines = pane.draw(len(xs), max(1, height - 1))
        title: list[str | Span] = [(tab.title, theme.TITLE if pane.focused else theme.PLAIN)]
        if status := pane.status():
            title.append((f" · {status}", theme.PLAIN if pane.focused else theme.DIM))
        corner: Line = [(text, theme.DIM)] if (text := pane.corner()) else []
        return block([rule(title, len(xs), corner), *lines], len(xs), height)

    def _area_at(self, x: int, y: int) -> _Area | None:
        return next((area for area in self._areas if x in area.xs and y in area.ys), None)
