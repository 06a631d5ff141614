"""The sentences above the map of ranks. Those that take work come later than the first."""

from functools import partial

import polars as pl

from et_engine.analysis.critical_path.across import job_path
from et_engine.analysis.ranks.overview import Ranks
from et_engine.analysis.ranks.pipeline import Stage, pace_setter, stages
from et_engine.analysis.ranks.survey import what_held_up
from et_engine.base import units
from et_engine.base.words import spell
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_tui.explorer.state import State
from et_tui.subjects.critical_path.text import outcome
from et_tui.subjects.ranks import text as ranks_text
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets import bars

_MOST_FIGURES = 8  # Stages whose bubbles are spelled out.


class Brief:
    """One sentence is worked out at a time, so that the keys stay quick."""

    def __init__(self, state: State, ranks: Ranks) -> None:
        self._shell, self._job, self._ranks = state.shell, state.job, ranks
        self._meanwhile: Task[pl.DataFrame] | None = None
        self._mended: Task[str] | None = None
        self._stages = state.shell.spawn(partial(stages, ranks))
        if found := ranks.straggler:
            self._meanwhile = state.shell.spawn(partial(what_held_up, state.job, ranks, found.rank))
            self._meanwhile.then(self._predict, self._predict)

    def sentences(self) -> list[str]:
        """One that is to come has its place already."""
        said = []
        if task := self._meanwhile:
            if task.value is None:
                said.append(f"Meanwhile: {task.error or '…'}")
            else:
                extra = ranks_text.extra_work(task.value) or "no one op or kernel stands out"
                said.append(f"Meanwhile: {extra}")
            mended = self._mended
            said.append(f"Mended: {(mended and (mended.value or mended.error)) or '…'}")
        if found := self._stages.value:
            said.append(_bubbles(found))
        return said

    def _predict(self, _: object) -> None:
        self._mended = self._shell.spawn(partial(_mended, self._job, self._ranks))


def _mended(job: Job, ranks: Ranks) -> str:
    found = ranks.straggler
    assert found is not None
    prediction = job_path(job, Scope(step=found.step)).what_if(like_median=[found.rank])
    return f"step {found.step} {outcome(prediction)}"


def _bubbles(found: list[Stage]) -> str:
    """A bubble is the share of its step that a stage waits for the others."""
    slowest, shares = pace_setter(found), [stage.bubble_share for stage in found]
    assert slowest is not None
    if len(found) <= _MOST_FIGURES:
        each = " ".join(map(units.share, shares))
    else:
        each = (
            f"{bars.sparkline(shares, 1)} {units.share(min(shares))} to {units.share(max(shares))}"
        )
    return (
        f"Pipeline: stage {slowest.stage} ({spell('rank', [slowest.busiest])}) sets the pace. "
        f"Bubbles by stage: {each}"
    )
