"""Keys that change the scope and the frames shown, and retrace jumps."""

from functools import partial

from et_engine.arrays.types import NONE
from et_engine.base import units
from et_engine.base.errors import NotRecorded, TraceError
from et_engine.browse.tree import Frames
from et_engine.model.phases import time_by_phase
from et_engine.model.schema import Kind
from et_engine.model.scope import Scope
from et_tui.explorer.extend import Feature
from et_tui.explorer.state import OPS, State, has_ranks
from et_tui.toolkit.widgets.prompt import Choice

feature = Feature(order=20, section="Scope")


def _is_narrowed(state: State) -> bool:
    return not state.scope.is_whole


@feature.command("f", "Focus on the selected subtree", hint="focus")
def focus(state: State) -> None:
    node = state.selected()
    if state.trace.kind_of(node) == Kind.STREAM:
        raise TraceError("A stream has no subtree: its kernels are under the ops that ran them.")
    state.set_scope(Scope(rank=state.rank, node=node))
    state.select(node)
    state.open_tab(OPS)


@feature.command("u", "Widen the scope: to the step, then the trace", when=_is_narrowed)
def widen(state: State) -> None:
    step = NONE
    if state.scope.node is not None or state.scope.annotation is not None:
        step = int(state.trace.col.step[state.scope.anchor(state.trace)])
    state.set_scope(Scope(rank=state.rank, step=None if step == NONE else step))


def _move_steps(by: int, state: State) -> None:
    steps, now = state.steps(), state.scope.step
    if now is None and state.selection is not None:
        now = int(state.trace.col.step[state.selection])
        by = 0 if now in steps and not _is_narrowed(state) else by
    at = steps.index(now) + by if now in steps else 0 if by > 0 else len(steps) - 1
    if not 0 <= at < len(steps):
        raise TraceError(f"Step {now} is the {'last' if by > 0 else 'first'}.")
    state.set_scope(Scope(rank=state.rank, step=steps[at]), remember=False)


def _move_ranks(by: int, state: State) -> None:
    ranks = state.job.ranks
    state.switch_rank(ranks[(ranks.index(state.wanted_rank) + by) % len(ranks)])


feature.command("]", "Go to the next step", hint="step", when=State.steps)(partial(_move_steps, 1))
feature.command("[", "Go to the previous step", when=State.steps)(partial(_move_steps, -1))
feature.command("}", "Go to the next rank", when=has_ranks)(partial(_move_ranks, 1))
feature.command("{", "Go to the previous rank", when=has_ranks)(partial(_move_ranks, -1))
feature.command("<", "Go back through jumps", when=lambda state: state.behind)(State.back)
feature.command(">", "Go forward through jumps", when=lambda state: state.ahead)(State.forward)


@feature.command("", "Choose a step", when=State.steps)
def choose_step(state: State) -> None:
    choices = [
        Choice(
            f"step {step}",
            partial(state.set_scope, Scope(step=step)),
            units.duration(length) + ("" if is_finished else ", unfinished"),
        )
        for step, length, is_finished in state.trace.steps[
            "step", "period_ns", "is_finished"
        ].rows()
    ]
    state.shell.choose("Steps", choices)


@feature.command("", "Choose a phase", when=State.steps)
def choose_phase(state: State) -> None:
    choices = [
        Choice(phase, partial(state.set_scope, Scope(phase=phase)), units.duration(ns or None))
        for phase, ns in time_by_phase(state.trace).items()
    ]
    if not choices:
        raise NotRecorded("No step's phase is known.", "For generate(), record the shapes.")
    state.shell.choose("Phases", choices)


@feature.command("", "Choose a rank", when=has_ranks)
def choose_rank(state: State) -> None:
    ranks = state.job.ranks
    choices = [Choice(f"rank {rank}", partial(state.switch_rank, rank)) for rank in ranks]
    state.shell.choose("Ranks", choices, ranks.index(state.rank))


@feature.command("", "Go to a node by its id")
def go_to_node(state: State) -> None:
    def go(text: str) -> None:
        if not text.strip().isdecimal() or len(text) > 20:
            raise TraceError(f"An id is a whole number below {state.job.size:,}.")
        state.jump_in_job(int(text))

    state.shell.ask("node id:", go)


@feature.command("v", "Frames: own code, modules, none, all, libraries")
def switch_frames(state: State) -> None:
    if not state.has_frames:
        raise NotRecorded("This trace has no Python frames.", "Record it with with_stack=True.")
    now = state.outline.frames
    modes = [
        mode
        for mode in Frames
        if mode is not Frames.LIBRARIES or mode is now or state.has_libraries
    ]
    state.show_frames(modes[(modes.index(now) + 1) % len(modes)])
    state.shell.say(f"Showing {state.outline.frames.value}.")
