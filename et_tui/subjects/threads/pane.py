"""The Threads tab: each rank's processes, threads and streams."""

from dataclasses import replace
from functools import partial

import polars as pl

from et_engine.job.job import Job
from et_tui.explorer.extend import Feature
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State, has_ranks
from et_tui.toolkit import columns
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.table import Row, Table

feature = Feature()

_COLUMNS = (
    columns.RANK,
    replace(columns.text("name", "thread or stream", 18, flex=1), keep=True),
    replace(columns.BUSY, bar=True),
    columns.EVENTS,
)
_LONGEST_ID = 20  # cells


@feature.tab("Threads", key="T", order=130, short="Thr")
class ThreadsPane(AnalysisPane[pl.DataFrame]):
    """Busy times are over the whole trace. Enter goes to that root, in whichever rank."""

    of_one_job = True

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._table = Table(on_open=self.open)
        self._task = self.shell.spawn(partial(_tracks, state.job))

    def status(self) -> str:
        return "whole trace"

    def task(self) -> Task[pl.DataFrame]:
        return self._task

    def show(self, result: pl.DataFrame) -> None:
        if self._table.count:  # Only another rank was opened, and the cursor stays.
            return
        unneeded = [] if has_ranks(self.state) else ["rank"]
        if result["busy_ns"].is_null().all():
            unneeded.append("busy_ns")
        shown = [column for column in _COLUMNS if column.key not in unneeded]
        for key in ("pid", "tid"):  # An id that was cut would be another id.
            longest = max(map(len, result[key].drop_nulls()), default=0)
            shown.append(columns.text(key, key, min(longest, _LONGEST_ID)))
        here = (result["rank"] == self.state.rank).arg_max() or 0
        self._table.show(result, columns=shown, cursor=here, if_empty="This trace has no threads.")

    def open(self, row: Row) -> None:
        self.state.jump_in_job(row["id"])


def _tracks(job: Job) -> pl.DataFrame:
    return pl.concat([job.files_of(rank).track_frame() for rank in job.ranks])
