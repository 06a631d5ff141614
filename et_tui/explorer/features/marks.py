"""Mark nodes, to replay several at once."""

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.base import units
from et_tui.explorer.extend import Feature, Mark
from et_tui.explorer.state import State
from et_tui.toolkit import theme

feature = Feature(order=22, section="Marks")


@feature.command("space", "Mark or unmark the selection")
def toggle_mark(state: State) -> None:
    nodes = frozenset([state.selected()] if state.fold is None else state.fold.tolist())
    state.marked = state.marked - nodes if nodes <= state.marked else state.marked | nodes
    state.shell.say(f"{units.count(len(state.marked))} marked.")


@feature.command("U", "Unmark all", when=lambda state: state.marked)
def unmark_all(state: State) -> None:
    state.marked = frozenset()


@feature.marks
def marked(state: State, ids: Ints) -> Mark | None:
    if not state.marked:
        return None
    return Mark("●", theme.WARNING, np.array([node in state.marked for node in ids.tolist()]))
