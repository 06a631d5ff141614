"""Search by name, and walk the matches in the tree."""

import numpy as np

from et_engine.analysis.naming import find
from et_engine.arrays.types import Ints
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.model.schema import ROOTS
from et_engine.model.scope import Scope
from et_tui.explorer.extend import Feature
from et_tui.explorer.state import OPS, State

feature = Feature(order=5, section="Search")


class Search:
    """The last query. It is matched afresh in each scope, and in the whole trace if that fails."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.query, self._whole_name = "", False

    def start(self, query: str, whole_name: bool = False) -> None:
        if query:
            self.query, self._whole_name = query, whole_name
            self.step(1, first=True)

    def step(self, by: int, first: bool = False, scope: Scope | None = None) -> None:
        """Go to the next match, or with -1 to the previous one."""
        state, trace = self._state, self._state.trace
        where, whole = scope or state.scope, Scope(rank=state.rank)

        def arrive(ids: Ints) -> None:
            if state.trace is not trace:
                return
            if len(ids):
                self._land(ids, by, first, "" if where == state.scope else " in the whole trace")
            elif where != whole:
                self.step(by, True, whole)
            else:
                raise TraceError(f"No name holds {short_name(self.query)!r}.")

        state.shell.compute(find, trace, where, self.query, self._whole_name).then(arrive)

    def _land(self, ids: Ints, by: int, first: bool, note: str) -> None:
        state = self._state
        shown = ids[~state.outline.hidden(ids)]
        ids = shown if len(shown) else ids
        here = state.selection
        if here is None or (
            first and (state.is_first_selection or state.trace.kind_of(here) in ROOTS)
        ):
            here = -1  # The user has gone nowhere yet, so begin with the scope's first.
        at = int(np.searchsorted(ids, here + 1) if by > 0 else np.searchsorted(ids, here) - 1)
        at %= len(ids)
        (state.jump if first else state.reach)(int(ids[at]))  # One Escape undoes a whole search.
        state.open_tab(OPS)
        found = f"{short_name(self.query)}: {at + 1:,} of {len(ids):,}{note}."
        state.shell.say(f"{found}  n next, N previous")


def _has_query(state: State) -> bool:
    return bool(state.own(Search).query)


@feature.command("/", "Search by name", hint="search")
def search(state: State) -> None:
    state.shell.ask("/", state.own(Search).start)


@feature.command("n", "Go to the next match", when=_has_query)
def next_match(state: State) -> None:
    state.own(Search).step(1)


@feature.command("N", "Go to the previous match", when=_has_query)
def previous_match(state: State) -> None:
    state.own(Search).step(-1)


@feature.command("#", "Search for the selection's name")
def search_selected(state: State) -> None:
    state.own(Search).start(state.trace.name(state.selected()), whole_name=True)
