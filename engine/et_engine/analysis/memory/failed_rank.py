"""The rank of a job that ran out of memory. A job in which none did pays nothing for this."""

from dataclasses import replace

from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.model.scope import Scope


def in_failed_rank(job: Job, scope: Scope) -> Scope:
    """A scope of several ranks, narrowed to the lowest that ran out in it, if any did."""
    is_broad = len(job.ranks) > 1 and (scope.rank, scope.node, scope.annotation) == (None,) * 3
    if not (is_broad and any(source.part.has_failed_allocations for source in job.sources)):
        return scope
    from et_engine.analysis.memory.failures import failures_in  # Slow to import.
    from et_engine.analysis.memory.usage import window_of

    for files, own in split(job, scope):
        if any(each.main.part.has_failed_allocations for each in files.recordings):
            trace = job.trace(own.rank)
            if len(failures_in(trace, *window_of(trace, own))):
                return replace(scope, rank=own.rank)
    return scope
