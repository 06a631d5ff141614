"""The comparison of the job's ranks, for every part of the app that needs it."""

from functools import partial
from typing import TYPE_CHECKING

from et_engine.job.job import Job
from et_tui.explorer.state import State

if TYPE_CHECKING:
    from et_engine.analysis.ranks.overview import Ranks


class Survey:
    """The job's ranks side by side, with the job's ids. `state.own(Survey)` starts it once."""

    of_one_job = True

    def __init__(self, state: State) -> None:
        self.task = state.shell.spawn(partial(_surveyed, state.job))


def _surveyed(job: Job) -> "Ranks":
    from et_engine.analysis.ranks.survey import survey  # Slow to import, and seldom needed.

    ranks = survey(job)
    # Each of these is cached, and would otherwise be worked out on the screen's thread.
    _ = ranks.stragglers, ranks.worst_step, ranks.notes, ranks.rows
    return ranks
