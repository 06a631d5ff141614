"""The hotspots of a job: each rank's totals, added up."""

from collections.abc import Iterable
from functools import partial, reduce

import polars as pl

from et_engine.analysis.hotspots.ranking import checked_ranking, hotspots, ranked, totals
from et_engine.job.across import across, one_rank
from et_engine.job.job import Job
from et_engine.model.scope import Scope

_OF_A_SHAPE = ("op", "shapes", "dtype", "flops", "bytes")


def job_hotspots(
    job: Job, scope: Scope, by: str = "op", rank_by: str | None = None
) -> pl.DataFrame:
    """As `hotspots`, over all ranks. A ranking by stall is of single calls, in the lowest rank."""
    rank_by = checked_ranking(by, rank_by, job.has_times)
    if rank_by == "stall":
        trace, own = one_rank(job, scope)
        return trace.place.in_job(hotspots(trace, own, by, rank_by))
    each = (rows for _, rows in across(job, scope, totals, by, rank_by))
    return ranked(add_totals(each, by), by, rank_by)


def add_totals(each: Iterable[pl.DataFrame], by: str) -> pl.DataFrame:
    """The `totals` of several ranks as one frame."""
    return reduce(partial(_add_two, by), each)


def _add_two(by: str, first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    keys = ["name", *_OF_A_SHAPE] if by == "shape" else ["name"]
    alike = ("path", "family", "intensity", "tflops_per_s", "tb_per_s")

    def combined(key: str) -> pl.Expr:
        column = pl.col(key)
        if key in alike:
            return column.first()
        if key == "longest_ns":
            return column.max()
        return pl.when(column.count() > 0).then(column.sum())  # Nulls add up to null, not to 0.

    rows = (
        pl.concat((first, second), how="diagonal_relaxed")
        .group_by(keys, maintain_order=True)
        .agg(combined(key) for key in first.columns if key not in keys)
        .select(first.columns)
    )
    return _with_rates(rows) if by == "shape" else rows


def _with_rates(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows of `by_shape` that were added up, with their rates worked out again."""
    per_ns = pl.when(pl.col("work_ns") > 0).then(pl.col("timed_calls") / pl.col("work_ns"))
    return rows.with_columns(
        tflops_per_s=pl.col("flops") * per_ns / 1000, tb_per_s=pl.col("bytes") * per_ns / 1000
    )
