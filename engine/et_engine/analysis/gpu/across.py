"""The GPU's time in each rank of a job."""

from typing import Any

import polars as pl

from et_engine.analysis.gpu.breakdown import gpu_time
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_TIMES = ("span_ns", "busy_ns", "compute_ns", "exposed_comm_ns", "exposed_memory_ns", "idle_ns")


def gpu_time_by_rank(job: Job, scope: Scope) -> pl.DataFrame:
    """`rank` and the `_TIMES` of `GpuTime.total`, for each rank that has GPU work."""
    rows = [{"rank": place.rank, **total} for place, total in across(job, scope, _total)]
    return pl.DataFrame(rows, dict.fromkeys(("rank", *_TIMES), pl.Int64))


def _total(trace: RankTrace, scope: Scope) -> dict[str, Any]:
    return gpu_time(trace, scope).total
