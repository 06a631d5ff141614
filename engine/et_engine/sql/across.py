"""A query over the ranks of a job."""

import polars as pl

from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.sql.run import query


def job_query(job: Job, scope: Scope, text: str) -> pl.DataFrame:
    return query(job.joined(scope.rank), scope, text)
