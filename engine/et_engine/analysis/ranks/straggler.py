"""Decide whether one rank keeps the others waiting."""

import statistics
from typing import NamedTuple

import polars as pl

from et_engine.analysis.noise import critical_t
from et_engine.analysis.ranks.collectives.pairing import TIME_SLICE_NS

LEAST_SHARE = 0.02
"""Of the step. Less is not worth a name."""
ENOUGH_STEPS = 3
"""To tell a habit from chance."""
_OVER_SKEW = 3
_OVER_WAIT = 3


class Straggler(NamedTuple):
    rank: int
    late_ns: int
    """For each step, how long it came after the median rank."""
    share: float
    """That, over the step."""
    step: int | None
    node: int
    """The collective that it was latest for, in that step."""


def stragglers(cells: pl.DataFrame, calls: pl.DataFrame) -> list[Straggler]:
    """The ranks that are late beyond doubt, the latest first.

    A rank's own waiting counts against its lateness, which clears one that only passes a delay
    on. What is left must stand out from the step, from the error of the clocks, and from how it
    varies between steps.
    """
    net, count = pl.col("late_ns") - pl.col("wait_ns"), pl.len()
    judged = (
        cells.drop_nulls("wait_ns")
        .group_by("rank")
        .agg(
            pl.col("late_ns", "wait_ns", "step_ns").mean(),
            net=net.mean(),
            error=net.std() / count.sqrt(),
            steps=count,
        )
        .filter(
            pl.col("net") > LEAST_SHARE * pl.col("step_ns"),
            pl.col("late_ns") > _OVER_WAIT * pl.col("wait_ns"),
        )
        .sort("net", "rank", descending=[True, False])
    )
    found = []
    for row in judged.iter_rows(named=True):
        own = calls.filter(pl.col("rank") == row["rank"], pl.col("match").is_not_null())
        shared = calls.filter(pl.col("match").is_in(own["match"].implode()))
        skews = shared.group_by("match").agg(pl.max("skew_ns"))["skew_ns"].drop_nulls().to_list()
        over_skew = _OVER_SKEW * len(own) / row["steps"]
        doubt = over_skew * statistics.median(skews or [0])
        if row["steps"] >= ENOUGH_STEPS:
            doubt = max(doubt, critical_t(row["steps"] - 1) * row["error"])
        if (own["backend"] == "gloo").all():
            # Ends that scatter betray a busy host, which can keep a rank off its core for a time
            # slice in each of a few steps running.
            unlucky = min(TIME_SLICE_NS, 10 * over_skew * max(skews, default=0))
            doubt = max(doubt, unlucky * min(1, ENOUGH_STEPS / row["steps"]) ** 0.5)
        if row["net"] > doubt:
            worst = own.sort("late_ns", descending=True, maintain_order=True).row(0, named=True)
            late, share = round(row["late_ns"]), row["late_ns"] / max(1, row["step_ns"])
            found.append(Straggler(row["rank"], late, share, worst["step"], worst["node"]))
    return found
