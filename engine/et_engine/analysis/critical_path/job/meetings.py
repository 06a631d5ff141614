"""The collectives and messages at which ranks meet, on the aligned clocks."""

from typing import NamedTuple

import polars as pl

from et_engine.analysis.ranks.collectives.kinds import PAIRED, ROOTED
from et_engine.analysis.ranks.collectives.pairing import SLACK_NS
from et_engine.analysis.ranks.pipeline import tied
from et_engine.analysis.ranks.survey import survey
from et_engine.arrays.types import NONE
from et_engine.job.assign import missing_ranks
from et_engine.job.job import Job


class Meetings(NamedTuple):
    calls: pl.DataFrame
    """A row for each call, or message of a batch, whose partners are all here.

    `rank`, `node`, `kind` and `match`; `start_ns` and `end_ns`; `since_ns`, from when it held its
    thread or stream; `ready_ns`, when `last_rank` came with `last_node`; whether it `depends` on
    that, as a buffered send does not; and whether it `overstays`, as a sleep before `wait` does.
    """
    unlinked: pl.DataFrame
    """`rank`, `node`, `start_ns`, `end_ns` and `is_matched` of the other calls."""
    offsets: dict[int, int]
    """For the ranks that are tied together, what aligns each clock."""

    def within(self, window: tuple[int, int]) -> pl.DataFrame:
        """The calls of the meetings that fall in a window."""
        start, end = window
        return self.calls.filter(
            pl.col("ready_ns") > start,
            pl.col("start_ns").max().over("match") < end,
            pl.col("depends") | (pl.col("start_ns") > start),
        )


def waits_of(calls: pl.DataFrame) -> pl.DataFrame:
    """Those of `Meetings.calls` that stood waiting for another rank; of a batch, the longest."""
    is_late = (pl.col("ready_ns") > pl.col("since_ns")) & (pl.col("last_rank") != pl.col("rank"))
    waiting = calls.filter(is_late, "depends", ~pl.col("overstays"))
    return waiting.sort("node", "ready_ns", "match").unique(
        "node", keep="last", maintain_order=True
    )


def meetings_of(job: Job, ranks: list[int], step: int | None = None) -> Meetings:
    """Among those of `ranks` that collectives tie to the lowest that has any.

    Where clocks drift, they are aligned for `step`.
    """
    found = survey(job)
    drifts = dict(
        found.drifts.filter(pl.col("step") == (NONE if step is None else step))[
            "rank", "drift_ns"
        ].rows()
    )
    if not drifts:
        return job.cached((meetings_of, *ranks), lambda: _meetings(job, ranks, found.offsets))
    return _meetings(job, ranks, {r: ns + drifts.get(r, 0) for r, ns in found.offsets.items()})


def _meetings(job: Job, ranks: list[int], offsets: dict[int, int]) -> Meetings:
    found = survey(job)
    start, end, kind = pl.col("start_ns"), pl.col("end_ns"), pl.col("kind")
    is_message, present = kind.is_in(PAIRED), pl.len().over("match")
    # A group that goes unnamed may hold any rank that is missing.
    is_whole = not missing_ranks(job.recordings)[0] and len(ranks) == len(job.ranks)
    is_pair = is_message | (kind == "send_recv")
    size = pl.when(is_pair).then(2).otherwise(pl.col("group_size").max().over("match"))
    is_linked = (
        pl.col("match").is_not_null() & (present > 1) & (present >= size).fill_null(is_whole)
    )
    offset = pl.col("rank").replace_strict(offsets, default=0, return_dtype=pl.Int64)
    kept = ("rank", "node", "kind", "match", "start_ns", "dur_ns", "blocked_ns", "group_size")
    calls = (
        found.messages.select(*kept, overstays=pl.col("overstay_ns").is_not_null())
        .filter(pl.col("rank").is_in(ranks))
        .with_columns(start + offset, is_linked=is_linked)
        .with_columns(end_ns=start + pl.col("dur_ns"))
    )
    groups = calls.filter("is_linked").group_by("match").agg("rank")["rank"].unique()
    members = next(iter(tied(groups.to_list())), [])
    unlinked = calls.filter(~pl.col("is_linked")).select(
        "rank", "node", start, end, is_matched=pl.col("match").is_not_null()
    )

    def of_last(key: str) -> pl.Expr:
        return pl.col(key).get(start.arg_max()).over("match")

    last = start.max().over("match")
    # One that left before the last came was not waiting for it, unless the clocks are to blame.
    error = pl.when(is_message).then(0).otherwise((pl.col("dur_ns") // 2).clip(0, SLACK_NS))
    depends = ~kind.is_in(ROOTED) | (kind == "recv") | (last <= end + error)
    calls = (
        calls.filter("is_linked", pl.col("rank").is_in(members))
        .with_columns(depends=depends, last_rank=of_last("rank"), last_node=of_last("node"))
        .with_columns(
            since_ns=(end - pl.col("blocked_ns")).fill_null(start),
            ready_ns=pl.min_horizontal(last, pl.when("depends").then(end).min().over("match")),
        )
        .drop("is_linked", "dur_ns", "blocked_ns", "group_size")
    )
    return Meetings(calls, unlinked, {rank: offsets.get(rank, 0) for rank in members})
