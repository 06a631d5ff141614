"""Add up the rows of `step_table`, by phase and by batch."""

import polars as pl

from et_engine.analysis.steps.parts import ON_DEVICE, ON_HOST
from et_engine.model.serving import PREFILL


def by_phase(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each phase, over the finished steps of all ranks. Rates are those of one rank.

    The parts are means, and add up to `mean_ns`.
    """
    period = pl.col("period_ns")

    # Before a prompt, a server may only be waiting for requests.
    gap = pl.when(pl.col("phase") != PREFILL).then("exposed_gap_ns").fill_null(0)

    def rate(amount: pl.Expr, spent: pl.Expr = period) -> pl.Expr:
        time = spent.filter(amount.is_not_null()).sum()
        return pl.when(time > 0).then(amount.sum() / time)

    return (
        _finished(rows)
        .group_by("phase", maintain_order=True)
        .agg(
            pl.n_unique("step").cast(pl.Int64).alias("steps"),
            _whole(period.median()).alias("p50_ns"),
            _whole(period.quantile(0.99, "linear")).alias("p99_ns"),
            _whole(period.mean()).alias("mean_ns"),
            (rate(pl.col("tokens").cast(pl.Float64), period + gap) * 1e9).alias("tokens_per_s"),
            _whole(pl.median("gap_ns", "exposed_gap_ns")),
            (rate(pl.col("flops")) / 1000).alias("tflops_per_s"),
            rate(pl.col("peak_share") * period).alias("peak_share"),
            _whole(pl.mean(*ON_HOST.values(), *ON_DEVICE.values())),
        )
    )


def by_batch(rows: pl.DataFrame) -> pl.DataFrame:
    """`phase`, `requests`, `tokens`, and the `steps` and `p50_ns` of each such batch."""
    return (
        _finished(rows)
        .filter(pl.col("requests").is_not_null() | pl.col("tokens").is_not_null())
        .group_by("phase", "requests", "tokens")
        .agg(steps=pl.n_unique("step").cast(pl.Int64), p50_ns=_whole(pl.median("period_ns")))
        .sort("phase", "tokens", "requests")
    )


def _finished(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter("is_finished") if rows["is_finished"].any() else rows


def _whole(ns: pl.Expr) -> pl.Expr:
    return ns.round().cast(pl.Int64)
