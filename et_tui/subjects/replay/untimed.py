"""The times of its latest replay, for a command on a trace that has none of its own."""

from collections.abc import Iterator

from et_engine.browse.replayed import ReplayedTimes
from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.replay import store


def replayed_times(job: Job, scope: Scope) -> Iterator[tuple[ReplayedTimes, Scope]]:
    """For each rank of the scope that was replayed, its times and its part of the scope."""
    for files, own in split(job, scope):
        if times := store.latest_times(job.trace(files.place.rank)):
            job.warn(f"This trace has no times. The replayed ones are those of {times.label}.")
            yield times, own
