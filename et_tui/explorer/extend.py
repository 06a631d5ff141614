"""How a subject adds to the app. See docs/extending.md."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import TypeVar

from rich.style import Style

import et_tui
from et_engine.arrays.types import Ints, Mask
from et_tui.explorer.pane import Pane
from et_tui.explorer.state import State
from et_tui.toolkit.keys import Binding
from et_tui.toolkit.widgets.lines import Line

Condition = Callable[[State], object]


class Group(Enum):
    """The question that some tabs answer. The bar shows the first of them until one is open."""

    TREE = "What ran?"
    FINDINGS = "What should I fix?"
    TIME = "Where does the time go?"
    STEPS = "Which step or rank is slow?"
    GPU = "Is the GPU kept busy?"
    MEMORY = "What holds the memory?"
    MORE = "What else is there?"


@dataclass(frozen=True)
class Tab:
    """A pane's place in the tab bar."""

    title: str
    pane: Callable[[State], Pane]
    key: str
    order: int
    short: str  # its title when the bar is crowded
    wide: bool  # takes the tree's room as well
    when: Condition | None  # offered only while this holds
    first: Condition | None  # of the tabs for which this holds at the start, the lowest opens
    group: Group = Group.MORE
    listed: Condition | None = None  # Else it is not in the bar, but its key still opens it.


@dataclass(frozen=True)
class Field:
    """One fact in the details pane. Lower `order` comes first: the built-in ones are 10 to 90."""

    label: str
    value: str  # may hold several lines, of which the strip under the panes shows the first
    order: int = 50
    brief: bool = True  # shown in the strip
    full: bool = True  # shown in the full pane
    style: Style | None = None


@dataclass(frozen=True)
class Lane:
    """A row of the timeline. `draw` gets the n + 1 times that bound its n cells."""

    label: str
    draw: Callable[[Ints], Line]
    brief: bool = True  # False keeps it for the full timeline


@dataclass(frozen=True)
class Mark:
    """A sign beside tree rows and on timeline spans."""

    glyph: str  # one cell
    style: Style
    where: Mask  # which of the ids asked about bear it
    on_spans: bool = True  # False keeps it off the timeline
    needs_most: bool = False  # True keeps it off a folded row unless half of its nodes bear it


Action = Callable[[State], object]
Details = Callable[[State, int], Iterable[Field]]
Lanes = Callable[[State], Iterable[Lane]]
Marks = Callable[[State, Ints], Mark | None]
Verdict = Callable[[State, int], Line | None]

PaneType = TypeVar("PaneType", bound=type[Pane])
ActionType = TypeVar("ActionType", bound=Action)


class Feature:
    """All that one module adds. Features of lower `order` come first in the footer and for marks.

    Hooks run on the screen's thread, most of them for every frame. Anything slow belongs in
    `state.analysis(...)`, whose `value` is None until the answer is there.
    """

    def __init__(self, order: int = 50, section: str = "Analyses") -> None:
        self.order = order
        self.section = section  # of the help, for its commands
        self.tabs: list[Tab] = []
        self.commands: list[tuple[Binding, Action]] = []
        self.detail_hooks: list[Details] = []
        self.lane_hooks: list[Lanes] = []
        self.mark_hooks: list[Marks] = []
        self.verdict_hooks: list[Verdict] = []
        self.open_hooks: list[Action] = []

    def tab(
        self,
        title: str,
        *,
        key: str,
        order: int,
        short: str = "",
        wide: bool = False,
        when: Condition | None = None,
        first: Condition | None = None,
        group: Group = Group.MORE,
        listed: Condition | None = None,
    ) -> Callable[[PaneType], PaneType]:
        """Add a pane class as a tab. It is made when it is first shown."""

        def register(pane: PaneType) -> PaneType:
            tab = Tab(title, pane, key, order, short or title, wide, when, first, group, listed)
            self.tabs.append(tab)
            return pane

        return register

    def command(
        self, keys: str, title: str, *, hint: str = "", when: Condition | None = None
    ) -> Callable[[ActionType], ActionType]:
        """Add a command that works in every pane. With no `keys` it is only in the palette."""

        def register(action: ActionType) -> ActionType:
            self.commands.append((Binding(keys, title, hint, when, self.section), action))
            return action

        return register

    def details(self, hook: Details) -> Details:
        """Add `hook(state, node)`'s fields to the details of a node."""
        self.detail_hooks.append(hook)
        return hook

    def lanes(self, hook: Lanes) -> Lanes:
        """Add `hook(state)`'s lanes to the timeline."""
        self.lane_hooks.append(hook)
        return hook

    def marks(self, hook: Marks) -> Marks:
        """Let `hook(state, ids)` mark some of the nodes on screen."""
        self.mark_hooks.append(hook)
        return hook

    def verdict(self, hook: Verdict) -> Verdict:
        """Show `hook(state, width)` under the header. None takes no room; `[]` holds the room."""
        self.verdict_hooks.append(hook)
        return hook

    def on_open(self, hook: ActionType) -> ActionType:
        """Call `hook(state)` once, before the first frame."""
        self.open_hooks.append(hook)
        return hook


@cache
def features() -> list[Feature]:
    """The `feature` of each subject's `pane`, and of each module in `explorer.features`."""
    root = Path(et_tui.__file__).parent
    names = {
        p.parent.name: f"subjects.{p.parent.name}.pane" for p in root.glob("subjects/*/pane.py")
    }
    names |= {
        p.stem: f"explorer.features.{p.stem}" for p in root.glob("explorer/features/[!_]*.py")
    }
    modules = [importlib.import_module(f"et_tui.{name}") for _, name in sorted(names.items())]
    found = [module.feature for module in modules if hasattr(module, "feature")]
    return sorted(found, key=lambda feature: feature.order)


def in_bar_order(tabs: Iterable[Tab]) -> list[Tab]:
    """Group by group, and by `order` within each."""
    return sorted(tabs, key=lambda tab: (list(Group).index(tab.group), tab.order))


def marks_on(state: State, ids: Ints) -> list[Mark]:
    """Every feature's marks on these nodes, the one that wins first."""
    hooks = [hook for feature in features() for hook in feature.mark_hooks]
    return [mark for hook in hooks if (mark := hook(state, ids)) is not None]
