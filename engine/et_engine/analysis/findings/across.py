"""The diagnosis of a job."""

from et_engine.analysis.findings.diagnosis import Diagnosis, diagnose
from et_engine.analysis.gpu.missing import missing_warning
from et_engine.job.across import one_rank
from et_engine.job.job import Job
from et_engine.model.scope import Scope


def job_diagnosis(job: Job, scope: Scope) -> Diagnosis:
    """The scope's rank, or else the lowest, with the job's ids and the job's straggler."""
    trace, own = one_rank(job, scope)
    found = diagnose(trace, own)
    if warning := missing_warning(trace):
        job.warn(warning)
    found = found._replace(findings=trace.place.in_job(found.findings))
    if len(job.ranks) == 1 or scope.node is not None or scope.annotation is not None:
        return found
    from et_engine.analysis.findings.straggler import with_straggler  # Slow to import.

    return with_straggler(job, own, found)
