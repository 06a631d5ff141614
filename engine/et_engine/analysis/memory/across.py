"""The peak of memory in each rank of a job, and the rank in which it matters most."""

from dataclasses import replace

import polars as pl

from et_engine.analysis.memory.usage import peak
from et_engine.job.across import across, one_rank
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_SIZES = ("peak_bytes", "end_bytes", "reserved_bytes", "failures")
_SCHEMA = pl.Schema({"rank": pl.Int64, "device": pl.String} | dict.fromkeys(_SIZES, pl.Int64))


def peaks_by_rank(job: Job, scope: Scope, device: str | None = None) -> pl.DataFrame:
    """Each rank's `device`, or else its fullest: `rank`, `device`, and the `_SIZES`.

    `failures` counts the requests that ran out of memory.
    """
    rows = [
        (place.rank, u.device, u.peak_bytes, u.end_bytes, u.reserved_bytes, len(u.failed_bytes))
        for place, u in across(job, scope, peak, device)
    ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def where_fullest(
    job: Job, scope: Scope, peaks: pl.DataFrame, device: str | None = None
) -> tuple[RankTrace, Scope]:
    """The rank to describe, and the scope within it."""
    if scope.annotation is None:  # An instance is counted across ranks, and is in one.
        scope = replace(scope, rank=fullest_rank(peaks, device))
    return one_rank(job, scope)


def fullest_rank(peaks: pl.DataFrame, device: str | None = None) -> int:
    """A rank that ran out of memory, or else that of the highest peak; accelerators come first."""
    is_wanted = pl.col("device") != "cpu" if device is None else pl.col("device") == device
    keys = is_wanted, pl.col("failures") > 0, "peak_bytes"
    return int(peaks.sort(keys, descending=True, maintain_order=True)["rank"][0])
