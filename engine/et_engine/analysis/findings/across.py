"""The diagnosis of a job."""

import polars as pl

from et_engine.analysis.findings.diagnosis import add_memory, diagnose, kept
from et_engine.analysis.findings.finding import FINDINGS, OUT_OF_MEMORY, Diagnosis
from et_engine.analysis.gpu.missing import missing_warning
from et_engine.analysis.memory.failed_rank import in_failed_rank
from et_engine.job.across import one_rank
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


def job_diagnosis(job: Job, scope: Scope, gains: bool = True) -> Diagnosis:
    """From the path through all the ranks of the scope, with the job's ids.

    Where nothing ties ranks together it is the lowest rank's. A rank that ran out of memory is
    taken before all that.
    """
    trace, own = one_rank(job, in_failed_rank(job, scope))
    folders = job.source_folders(trace.rank)
    if warning := missing_warning(trace):
        job.warn(warning)
    is_broad = len(job.ranks) > 1 and scope.node is None and scope.annotation is None
    if is_broad and job.has_times and (found := _of_job(job, trace, scope, gains)):
        bare = Diagnosis(found.verdict, FINDINGS.to_frame())
        memory = add_memory(trace, own, bare, folders)
        if memory.verdict.bound != OUT_OF_MEMORY:
            rows = pl.concat((trace.place.in_job(memory.findings), found.findings))
            return found._replace(findings=rows)
    verdict, findings, outlook = diagnose(trace, own, folders, gains)
    verdict = verdict._replace(node=trace.place.id_in_job(verdict.node))
    return Diagnosis(verdict, trace.place.in_job(findings), outlook)


def _of_job(job: Job, keeper: RankTrace, scope: Scope, gains: bool) -> Diagnosis | None:
    """It is stored beside the index of one rank, under the identities of all."""

    def examined() -> Diagnosis | None:
        from et_engine.analysis.findings.job.examine import examine_job  # Slow to import.

        return examine_job(job, scope, gains)

    ranks = [
        (rank, [source.part.identity for each in group for source in each.sources])
        for rank, group in job.recordings.items()
    ]
    return kept(keeper.cached_on_disk, f"job diagnosis {ranks} {scope} {gains}", examined)
