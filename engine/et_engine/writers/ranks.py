"""The ranks that go into one file."""

from collections.abc import Iterator

from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


class ScopedRanks:
    """Each rank that a scope covers, with its part of the scope. One is opened at a time."""

    def __init__(self, job: Job, scope: Scope) -> None:
        self._job, self._parts = job, split(job, scope)
        self.needs_rank_labels = len(job.ranks) > 1 and scope.rank is None
        """Whether a reader could be in doubt about which rank is meant."""

    def __len__(self) -> int:
        return len(self._parts)

    def __iter__(self) -> Iterator[tuple[RankTrace, Scope]]:
        for done, (files, scope) in enumerate(self._parts):
            self._job.progress("writing", done, len(self))
            yield self._job.trace(files.place.rank), scope
