"""The diagnosis of a job."""

from et_engine.analysis.findings.diagnosis import Diagnosis, diagnose
from et_engine.analysis.findings.finding import OUT_OF_MEMORY
from et_engine.analysis.gpu.missing import missing_warning
from et_engine.analysis.memory.failed_rank import in_failed_rank
from et_engine.job.across import one_rank
from et_engine.job.job import Job
from et_engine.model.scope import Scope


def job_diagnosis(job: Job, scope: Scope) -> Diagnosis:
    """The scope's rank, or else the lowest, with the job's ids and the job's straggler.

    A rank that ran out of memory is taken before the lowest.
    """
    is_broad = len(job.ranks) > 1 and scope.node is None and scope.annotation is None
    trace, own = one_rank(job, in_failed_rank(job, scope))
    found = diagnose(trace, own, job.source_folders(trace.rank))
    if warning := missing_warning(trace):
        job.warn(warning)
    found = found._replace(findings=trace.place.in_job(found.findings))
    if not is_broad or found.verdict.bound == OUT_OF_MEMORY:
        return found
    from et_engine.analysis.findings.straggler import with_straggler  # Slow to import.

    return with_straggler(job, own, found)
