"""One row for each step, of a rank or of a job."""

import numpy as np
import polars as pl

from et_engine.analysis.gpu.steps import step_times
from et_engine.analysis.steps.flops import model_flops
from et_engine.analysis.steps.holdups import holdups
from et_engine.analysis.steps.parts import step_parts
from et_engine.base.errors import NotRecorded
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.phases import work_of_steps
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_WORK = {"phase": pl.String, "requests": pl.Int64, "tokens": pl.Int64, "accumulates": pl.Boolean}


def job_steps(job: Job, scope: Scope) -> pl.DataFrame:
    """`step_table` for all ranks, with the job's ids."""
    return pl.concat(place.in_job(rows) for place, rows in across(job, scope, step_table))


def step_table(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """The steps that a scope has a part in. docs/steps.md lists the columns."""
    if not trace.table.steps:
        raise NotRecorded(
            "No steps were found in this trace.",
            "Call prof.step() under a schedule, or name an annotation with --steps-by.",
        )
    rows = trace.cached_on_disk("step table", lambda: _all_steps(trace))
    if scope.is_whole:
        return rows
    held = {*np.unique(trace.col.step[scope.rows(trace)]).tolist(), scope.step} - {None}
    return rows.filter(pl.col("step").is_in(held))


def _all_steps(trace: RankTrace) -> pl.DataFrame:
    steps, work = trace.steps, work_of_steps(trace)
    kinds = pl.DataFrame([work[number] for number in steps["step"]], _WORK, orient="row")
    period = pl.when(pl.col("period_ns") > 0).then("period_ns")
    outliers = step_times(trace).select("step", "outlier").unique("step", keep="first")
    return (
        steps.select("rank", "step")
        .hstack(kinds)
        .hstack(steps.select("period_ns", "dur_ns", *gaps(trace)))
        .hstack(holdups(trace))
        .hstack(step_parts(trace))
        .hstack(steps.select("start_ns", "is_finished", "found_by", node="id"))
        .unique("step", keep="first", maintain_order=True)  # Several threads may mark one step.
        .join(model_flops(trace), "step", "left", maintain_order="left")
        .join(outliers, "step", "left", maintain_order="left")
        .with_columns(
            tflops_per_s=pl.col("flops") / period / 1000, peak_share=pl.col("at_peak_ns") / period
        )
        .drop("at_peak_ns")
    )


def gaps(trace: RankTrace) -> list[pl.Expr]:
    """The time since the step before, if that is the last one and in the same file.

    On the host it can pass while the device still works. Between the two periods it cannot.
    """
    firsts = pl.Series([file.ids.start for file in trace.files]).sort()
    file = pl.lit(firsts).search_sorted(pl.col("id").fill_null(0), "right")
    follows = (pl.col("step").diff() == 1) & (file == file.shift())

    def since(start: str, length: str) -> pl.Expr:
        gap = pl.col(start) - (pl.col(start) + pl.col(length)).shift()
        return pl.when(follows).then(gap.clip(0))

    return [
        since("start_ns", "dur_ns").alias("gap_ns"),
        since("period_start_ns", "period_ns").alias("exposed_gap_ns"),
    ]
