"""Compare the peaks of memory of two runs, and what is live at each."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import polars as pl

from et_engine.analysis.diff.doubts import doubts_about_files
from et_engine.analysis.diff.sides import Side
from et_engine.analysis.memory.across import fullest_rank, peaks_by_rank
from et_engine.analysis.memory.usage import memory
from et_engine.analysis.snapshot.ranks import Snapshots
from et_engine.base.errors import NotRecorded
from et_engine.base.words import spell
from et_engine.job.across import one_rank


class RunPeak(NamedTuple):
    """That of a run's fullest rank."""

    label: str
    doubts: list[str]
    """Why it cannot be relied on, each as a clause that follows the run's name."""
    ranks: int
    rank: int | None = None
    device: str | None = None
    peak_bytes: int | None = None
    ran_out: bool = False
    sites: pl.DataFrame | None = None
    """`op`, `source` and `bytes`."""


def _peak_of_trace(side: Side) -> RunPeak:
    job, scope = side.job, side.scope
    lacking = RunPeak(job.label, ["has no memory events"], len(side.ranks))
    if not any(source.part.has_allocations for source in job.sources):
        return lacking
    try:
        peaks = peaks_by_rank(job, scope)
    except NotRecorded:
        return lacking
    if scope.annotation is None:
        scope = replace(scope, rank=fullest_rank(peaks))
    found = memory(*one_rank(job, scope))
    doubts = list(doubts_about_files(job, side.ranks))
    if silent := sorted(set(side.ranks) - set(peaks["rank"])):
        doubts.append(f"has no memory events in {spell('rank', silent)}")
    earlier = {"op": "(from before the trace)", "source": None, "bytes": found.earlier_bytes}
    sites = found.live.select(op="name", source="source", bytes="bytes")
    return lacking._replace(
        doubts=doubts,
        rank=found.rank,
        device=found.usage.device,
        peak_bytes=found.usage.peak_bytes,
        ran_out=bool(peaks["failures"].sum()),
        sites=pl.concat([sites, pl.DataFrame([earlier], sites.schema)]),
    )


def peak_of_snapshots(label: str, snapshots: Snapshots, rank: int | None) -> RunPeak:
    fullest = snapshots.fullest(rank)
    rank, device, peak_bytes, failures = fullest["rank", "device", "peak_bytes", "failures"].row(0)
    history = snapshots.history(rank, device)
    doubts = {
        "has no history, so its peak is unknown": fullest["peak_bytes"].has_nulls(),
        "has a history that does not lead to its end": not history.is_consistent,
        "has a file that is damaged or was left out": snapshots.is_damaged,
    }
    unnamed = pl.when(pl.col("source").is_null()).then("name")
    sites = history.live(history.peak).select("source", "bytes", op=pl.coalesce("op", unnamed))
    held = [doubt for doubt, holds in doubts.items() if holds]
    return RunPeak(label, held, len(fullest), rank, device, peak_bytes, failures > 0, sites)


@dataclass(frozen=True)
class PeakChange:
    a: RunPeak
    b: RunPeak

    @property
    def change_bytes(self) -> int | None:
        a, b = self.a.peak_bytes, self.b.peak_bytes
        return None if a is None or b is None else b - a

    @property
    def percent(self) -> float | None:
        change, base = self.change_bytes, self.a.peak_bytes
        return 100 * change / base if change is not None and base else None

    @property
    def doubts(self) -> list[str]:
        """Why a gate cannot judge."""
        a, b = self.a, self.b
        if b.ran_out and not a.ran_out:
            return []  # That fails, whatever the figures.
        found = [f"{name} {doubt}" for name, run in (("A", a), ("B", b)) for doubt in run.doubts]
        if a.ran_out:
            found.append("A ran out of memory, so its peak is not what it needs")
        if a.peak_bytes is not None and a.peak_bytes <= 0:
            found.append("A allocates nothing")
        if a.device and b.device and (a.device == "cpu") != (b.device == "cpu"):
            found.append(f"A's peak is on {a.device}, and B's on {b.device}")
        return found

    def exceeds(self, percent: float) -> bool | None:
        """None if that cannot be judged."""
        return None if self.doubts else self.b.ran_out or (self.percent or 0) > percent

    @cached_property
    def sites(self) -> pl.DataFrame:
        """Largest change first: `op`, `source`, `a_bytes`, `b_bytes` and `change_bytes`.

        An edit moves lines, so a site is an op in a function; or an op, if one run has no stacks.
        """
        frames = [run.sites for run in (self.a, self.b) if run.sites is not None]
        if len(frames) < 2:
            return pl.DataFrame()
        source = pl.col("source").str.replace(r"^(?:.*[/\\])?([^/\\]+)\(\d+\): ", "$1: ")
        if not all(frame["source"].is_not_null().any() for frame in frames):
            source = pl.lit(None, pl.String)
        both = pl.concat(
            frame.select("op", "bytes", source=source, is_b=pl.lit(is_b))
            for is_b, frame in zip((False, True), frames, strict=True)
        )
        nbytes = pl.col("bytes")
        return (
            both.group_by("op", "source")
            .agg(a_bytes=nbytes.filter(~pl.col("is_b")).sum(), b_bytes=nbytes.filter("is_b").sum())
            .filter((pl.col("a_bytes") != 0) | (pl.col("b_bytes") != 0))
            .with_columns(change_bytes=pl.col("b_bytes") - pl.col("a_bytes"))
            .sort(-pl.col("change_bytes").abs(), "op", "source")
        )


def change_in_traces(a: Side, b: Side) -> PeakChange:
    of_a, of_b = (side.job.cached(("peak", side), partial(_peak_of_trace, side)) for side in (a, b))
    return PeakChange(of_a, of_b)
