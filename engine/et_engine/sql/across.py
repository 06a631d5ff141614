"""A query over the ranks of a job."""

import polars as pl

from et_engine.base.errors import TraceError
from et_engine.job.across import one_rank, split
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.sql.run import checked_words, execute
from et_engine.sql.scan import TableScan
from et_engine.sql.tables import TABLES, for_sql, listing, no_table


def job_query(job: Job, scope: Scope, text: str, limit: int | None = None) -> pl.DataFrame:
    """The result of a query over the scope's part of `TABLES`, cut to `limit` rows.

    A table of one rank is built in memory, if the query names it. One of several is scanned.
    """
    trace, _ = one_rank(job, scope)
    words = checked_words(text)
    if words == ["show", "tables"]:
        return listing()
    frames: dict[str, pl.LazyFrame] = {}
    lacking: dict[str, TraceError] = {}
    scans: list[TableScan] = []
    for name, table in TABLES.items():
        if name not in words:
            continue
        parts = split(job, table.narrowed(scope))
        if len(parts) > 1:
            scans.append(TableScan(job, table, parts))
            frames[name] = scans[-1].frame(trace)
            continue
        try:
            frames[name] = for_sql(trace.place.in_job(table.whole(trace, parts[0].scope)).lazy())
        except TraceError as error:  # It matters only if the word was meant as a table.
            lacking[name] = no_table(name, error)
    result = execute(text, frames, lacking, limit)
    for scan in scans:
        scan.report_lacking()
    return result
