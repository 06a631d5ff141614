"""Mark nodes, to replay several at once."""

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.base import units
from et_tui.explorer.extend import Feature, Mark
from et_tui.explorer.state import State
from et_tui.toolkit import theme

feature = Feature(order=22, section="Marks")


def _count_in_job(state: State) -> int:
    return sum(map(len, state.marked_by_rank.values()))


@feature.command("space", "Mark or unmark the selection")
def toggle_mark(state: State) -> None:
    nodes = frozenset([state.selected()] if state.fold is None else state.fold.tolist())
    state.marked = state.marked - nodes if nodes <= state.marked else state.marked | nodes
    elsewhere = _count_in_job(state) - len(state.marked)
    more = f", and {units.count(elsewhere)} in other ranks" if elsewhere else ""
    state.shell.say(f"{units.count(len(state.marked))} marked{more}.")


@feature.command("U", "Unmark all", when=_count_in_job)
def unmark_all(state: State) -> None:
    state.marked_by_rank.clear()


@feature.marks
def marked(state: State, ids: Ints) -> Mark | None:
    if not state.marked:
        return None
    return Mark("●", theme.WARNING, np.array([node in state.marked for node in ids.tolist()]))
