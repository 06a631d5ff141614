"""The critical path of one rank of a job, with the job's ids."""

from et_engine.analysis.critical_path.moved import in_job
from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.analysis.critical_path.traced import critical_path
from et_engine.job.across import one_rank
from et_engine.job.job import Job
from et_engine.model.scope import Scope


def job_path(job: Job, scope: Scope) -> CriticalPath:
    trace, own = one_rank(job, scope)
    return in_job(trace, critical_path(trace, own))
