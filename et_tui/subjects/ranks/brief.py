"""The sentences above the map of ranks. Those that take work come later than the headline."""

from functools import partial

import polars as pl

from et_engine.analysis.mending import MendedStep, mended_step
from et_engine.analysis.ranks import pipeline
from et_engine.analysis.ranks.overview import Ranks
from et_engine.analysis.ranks.survey import what_held_up
from et_engine.base import units
from et_tui.explorer.state import State
from et_tui.subjects.ranks import text as ranks_text
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets import bars

_MOST_FIGURES = 12  # Stages whose bubbles are spelled out.


class Brief:
    """One sentence is worked out at a time, so that the keys stay quick."""

    def __init__(self, state: State, ranks: Ranks) -> None:
        self._shell, self._job, self._ranks = state.shell, state.job, ranks
        self.headline = ranks_text.headline(ranks)
        self.slow = pipeline.slow_ranks(ranks)
        """The ranks to mend. In a pipeline, the latest rank need not be one of them."""
        self._bubbles = _bubbles(pipeline.stages(ranks))
        self._meanwhile: Task[pl.DataFrame] | None = None
        self._mended: Task[MendedStep | None] | None = None
        if (found := ranks.straggler) and found.rank in self.slow:
            self._meanwhile = state.shell.spawn(partial(what_held_up, state.job, ranks, found.rank))
            self._meanwhile.then(self._predict, self._predict)
        elif self.slow:
            self._predict(None)

    def sentences(self) -> list[str]:
        """One that is to come has its place already."""
        return [said for said in (self._outlook(), self._extra_work(), self._bubbles) if said]

    def _predict(self, _: object) -> None:
        self._mended = self._shell.spawn(partial(mended_step, self._job, self._ranks, self.slow))

    def _outlook(self) -> str:
        task = self._mended
        if task is None or not task.done:
            return "Working out what mending that would buy…" if self.slow else ""
        if task.value is None:
            return ranks_text.unknown_outlook(task.error)
        return ranks_text.outlook(task.value)

    def _extra_work(self) -> str:
        """What the straggler does while the others wait."""
        if (task := self._meanwhile) is None:
            return ""
        if task.value is None:
            return f"Meanwhile: {task.error or '…'}"
        return f"Meanwhile: {ranks_text.extra_work(task.value) or 'no one op or kernel stands out'}"


def _bubbles(stages: list[pipeline.PipelineStage]) -> str:
    """The share of its step that each stage waits for the others. Empty if there is no pipeline."""
    if not (shares := [stage.bubble_share for stage in stages]):
        return ""
    if len(shares) <= _MOST_FIGURES:
        return f"Bubbles, from the first stage: {' '.join(map(units.share, shares))}"
    span = f"{units.share(min(shares))} to {units.share(max(shares))}"
    return f"Bubbles, from the first stage: {bars.sparkline(shares, 1)} {span}"
