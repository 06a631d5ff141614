"""What makes a side's steps look shorter or fewer than they were."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.gpu.missing import missing_records
from et_engine.base.problems import CUT_OFF
from et_engine.base.words import counted
from et_engine.job.job import Job
from et_engine.job.steps import problem_codes
from et_engine.model.schema import DEVICE_WORK
from et_engine.model.scope import Scope
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace

# After any other repair, every event is still there.
_LOSING_EVENTS = {"bad-wrapping", "bad-message", "unreadable-entry"}
_LEAST_LOST = 0.01


def doubts_about_files(job: Job, ranks: list[int]) -> Iterator[str]:
    """Clauses such as `is cut off`. They name no file, since they may be posted."""
    timed = (each.main for rank in ranks for each in job.files[rank].recordings)
    codes = {code for source in timed for code in problem_codes(source)}
    if CUT_OFF.code in codes:
        yield "is cut off"
    if codes & _LOSING_EVENTS:
        yield "is damaged, and has lost events"
    if job.unreadable and len(ranks) == len(job.ranks):
        yield f"has {counted(len(job.unreadable), 'file')} that could not be read"


def lost_kernels(trace: RankTrace, scope: Scope) -> str | None:
    """A clause, if the scope lacks enough of its kernels, by count or by time, to matter."""
    if not trace.has_times or not len((missing := missing_records(trace)).launches):
        return None
    lost = np.intersect1d(missing.launches, scope.ids(trace))
    if trace.table.steps and scope.is_whole:
        finished = [step.step for step in trace.table.steps if step.is_finished]
        lost = lost[np.isin(trace.col.step[lost], finished)]
    start, end = scope.window(trace)
    are_many = len(lost) >= _LEAST_LOST * len(of_kinds(trace, scope, DEVICE_WORK))
    is_long = missing.within(start, end).length >= _LEAST_LOST * (end - start)
    if len(lost) and (are_many or is_long):
        return f"lost the kernels of {counted(len(lost), 'launch', 'launches')}"
    return None
