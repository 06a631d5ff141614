"""The key that compares what is on screen with another step, rank or trace."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from et_engine.base import units
from et_engine.base.progress import Progress
from et_engine.job.opening import open_job
from et_engine.model.scope import Scope
from et_tui.explorer.extend import Feature
from et_tui.explorer.state import State
from et_tui.toolkit.loading import Loading
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.prompt import Choice, typed_path
from et_tui.toolkit.widgets.view import View

feature = Feature(order=80)


@feature.command("D", "Compare with another step, rank or trace")
def choose_other(state: State) -> None:
    here = Scope(rank=state.rank, step=state.scope.step, phase=state.scope.phase)
    ask = partial(state.shell.ask, "the trace before:", partial(_with_trace, state))
    choices = [Choice("another trace…", ask)]
    steps = state.trace.steps if here.step is not None else None
    for step, length in () if steps is None else steps["step", "period_ns"].rows():
        if step != here.step:
            other = partial(compare, state, replace(here, step=step, phase=None), here)
            choices.append(Choice(f"step {step}", other, units.duration(length)))
    choices += [
        Choice(f"rank {rank}", partial(compare, state, replace(here, rank=rank), here))
        for rank in state.job.ranks
        if rank != state.rank
    ]
    state.shell.choose("Compare with (as A)", choices)


def compare(state: State, a: Scope, b: Scope, path_of_a: Path | None = None) -> None:
    """Open the diff screen on two parts of the job, or on another trace and a part of the job."""

    def load(progress: Progress) -> Callable[[Shell], View]:
        from et_engine.analysis.diff import Side  # The app starts without these.
        from et_engine.analysis.diff.batches import match_batches
        from et_tui.subjects.diff.screen import diff_screen

        job = state.job
        if path_of_a is not None:
            job = open_job([path_of_a], options=job.options, progress=progress)
        sides = Side(job, a, progress), Side(state.job, b, progress)
        match_batches(*sides)
        return diff_screen(*sides, None, progress)

    state.shell.push(Loading(state.shell, "diff", load))


def _with_trace(state: State, text: str) -> None:
    """Two runs number their steps and nodes as they like, so each is taken whole."""
    if text.strip():
        whole = Scope(phase=state.scope.phase)
        compare(state, whole, whole, typed_path(text).absolute())
