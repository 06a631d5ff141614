"""Where a scope lies in time for a whole job, on the aligned clocks."""

from typing import NamedTuple

from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


class JobWindow(NamedTuple):
    start: int
    end: int
    last_rank: int
    """The lowest of those that end it."""


def job_window(job: Job, scope: Scope, offsets: dict[int, int]) -> JobWindow:
    """A job's step ends when its last rank does, and starts no earlier than the one before ends."""
    before = []
    if scope.step is None:
        spans = {place.rank: span for place, span in across(job, scope, _window)}
    else:
        spans = {}
        for rank, offset in offsets.items():
            periods = job.files[rank].periods()
            own = [(start, end) for step, start, end in periods if step == scope.step]
            spans[rank] = first, _ = min(own)[0], max(end for _, end in own)
            before += [
                e + offset for step, _, e in periods if step == scope.step - 1 and e <= first
            ]
    ends = {rank: spans[rank][1] + offset for rank, offset in offsets.items()}
    start = min(spans[rank][0] + offset for rank, offset in offsets.items())
    last_rank = max(ends, key=ends.__getitem__)
    return JobWindow(max([start, *before]), ends[last_rank], last_rank)


def _window(trace: RankTrace, scope: Scope) -> tuple[int, int]:
    return scope.window(trace)
