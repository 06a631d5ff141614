"""Step times, and which of them stand out."""

import numpy as np
import polars as pl

from et_engine.model.trace import RankTrace

_FEWEST = 3  # Of two steps, neither is the odd one.
_DEVIATIONS = 3.5
_MAD_TO_DEVIATION = 1.4826
_LEAST_DIFFERENCE = 0.1  # Of the median, so that very even steps have no outliers.


def step_times(trace: RankTrace) -> pl.DataFrame:
    """A rank's steps: `step`, `node`, `start_ns`, `dur_ns`, and `outlier`: slow, fast or null."""
    steps = trace.steps.sort("start_ns")
    lengths = steps["dur_ns"].to_numpy()
    marks: list[str | None] = [None] * len(lengths)
    if len(lengths) >= _FEWEST:
        middle = np.median(lengths)
        spread = _MAD_TO_DEVIATION * np.median(np.abs(lengths - middle))
        limit = max(_DEVIATIONS * spread, _LEAST_DIFFERENCE * middle)
        for at in np.flatnonzero(np.abs(lengths - middle) > limit):
            marks[at] = "slow" if lengths[at] > middle else "fast"
    return steps.select("step", pl.col("id").alias("node"), "start_ns", "dur_ns").with_columns(
        outlier=pl.Series(marks, dtype=pl.String)
    )
