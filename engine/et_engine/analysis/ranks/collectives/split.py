"""Split each matched call into its wait for the last rank and its transfer."""

import polars as pl

from et_engine.analysis.ranks.collectives.kinds import PAIRED, ROOTED
from et_engine.analysis.ranks.collectives.pairing import SLACK_NS
from et_engine.arrays.types import NONE, Ints

_NODE = pl.col("node")
IS_BATCHED = _NODE.eq_missing(_NODE.shift(1)) | _NODE.eq_missing(_NODE.shift(-1))
"""Whether a row is one of several messages that one kernel runs."""
_LONGEST_WAKING_NS = 10_000_000
"""A thread that stays this long after its partner is done was not waiting for the message."""
_SLOW_WAKING = 0.1
"""Unless that is under this share of a long wait, on a host too busy to wake it at once."""


def split(calls: pl.DataFrame, matches: Ints, shifts: Ints) -> pl.DataFrame:
    """`Matching.messages`, given each row's collective and what puts its times on one clock."""
    start, end, dur, held = map(pl.col, ("start", "end", "dur_ns", "blocked_ns"))
    last, first_end = start.max().over("match"), end.min().over("match")
    since = (end - held).fill_null(start)
    # A root that left before the last rank came was not waiting for it.
    had_left = pl.col("kind").is_in(ROOTED) & (last > end + SLACK_NS)
    early = pl.when(had_left).then(0).otherwise((pl.min_horizontal(last, end) - since).clip(0))
    overstay = end - pl.max_horizontal(first_end, since)
    # A large message can still be on its way when the sender is done: allow 100 MB a second.
    on_its_way = pl.when(pl.col("kind") == "recv").then(10 * pl.col("bytes")).fill_null(0)
    is_away = held.is_not_null() & (overstay > _LONGEST_WAKING_NS + on_its_way)
    is_away &= overstay > _SLOW_WAKING * early
    # A thread that was not there when the message came had not been waiting for it.
    wait = pl.when(is_away).then(0).otherwise(early)

    def median(times: pl.Expr) -> pl.Expr:
        return times.sort().get((pl.len() - 1) // 2).over("match")

    def of_last(key: str) -> pl.Expr:
        return pl.col(key).get(start.arg_max()).over("match")

    columns = {
        "match": pl.col("match"),
        "ranks": pl.len().over("match").cast(pl.Int64),
        "last_rank": of_last("rank"),
        "last_node": of_last("node"),
        "wait_ns": wait,
        "transfer_ns": pl.when(held.is_null())
        .then(dur - wait)
        .otherwise((first_end - last).clip(0)),
        "late_ns": pl.min_horizontal(start - median(start), wait.max().over("match")).clip(0),
        "skew_ns": pl.when(~pl.col("kind").is_in(ROOTED)).then((end - median(end)).abs()),
        "overstay_ns": pl.when(is_away).then(early + overstay),
    }
    kept = ("rank", "node", "kind", "bytes", "dur_ns", "blocked_ns")
    frame = calls.select(*kept, start=pl.col("start_ns").fill_null(0) + shifts)
    frame = frame.with_columns(end=start + dur, match=matches)
    is_matched = pl.col("match") != NONE
    # One at a time, since each needs several times its own size.
    found = {k: frame.select(pl.when(is_matched).then(v)).to_series() for k, v in columns.items()}
    return calls.with_columns(**found)


def batches_as_one(calls: pl.DataFrame) -> pl.DataFrame:
    """`Matching.calls`, from `Matching.messages`."""
    if not calls.select(IS_BATCHED.any()).item():
        return calls

    def of_batch(key: str, value: pl.Expr) -> pl.Expr:
        is_batch = IS_BATCHED & pl.col("kind").is_in(PAIRED)
        return pl.when(is_batch).then(value).otherwise(key).alias(key)

    sizes = ("bytes", "input_bytes")
    peer = pl.when(pl.col("peer").n_unique().over("node") == 1).then("peer")
    return (
        calls.with_row_index()
        .with_columns(
            *(of_batch(key, pl.sum(key).over("node").replace(0, None)) for key in sizes),
            of_batch("kind", pl.lit("send_recv")),
            of_batch("peer", peer),
            of_batch("late_ns", pl.max("late_ns").over("node")),
        )
        .sort("wait_ns", "match", descending=[True, False], nulls_last=True)
        .unique("node", keep="first")
        .sort("index")
        .drop("index")
    )
