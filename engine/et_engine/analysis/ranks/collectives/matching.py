"""Match collectives across any number of ranks, and split each into waiting and transfer."""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.ranks.collectives.kinds import PAIRED, ROOTED, UNEVEN, bus_factor
from et_engine.analysis.ranks.collectives.pairing import SLACK_NS, GroupCalls, clock_offset, pair
from et_engine.arrays.types import NONE, Ints

_ROUNDS = 4
"""How many ranks in turn lend their list of a group's collectives, to cover those others lack."""
_DRIFT_BLOCK = 64
"""Matched collectives for each reading of a clock."""

Channel = dict[int, GroupCalls]
"""The calls of each rank in one process group, or of two ranks in one direction."""


class Matching(NamedTuple):
    calls: pl.DataFrame
    """The rows that were given, and these columns, all null for a row that found no partner.

    `match` numbers the collective, and `ranks` counts those found in it. `last_rank` and
    `last_node` came to it last. `wait_ns` runs from this rank's start to theirs, and `transfer_ns`
    is the rest. `late_ns` is how long after the median rank this one came, and `skew_ns` how far
    its end lies from the median end, which is the error to expect in the others.
    """
    offsets: dict[int, int]
    """Nanoseconds that put a rank's times on the clock of the first that it is linked to."""


def match(calls: pl.DataFrame, jobs: Ints | None = None) -> Matching:
    """Match rows of `collectives`, from all ranks and in its order.

    `jobs` has a number for each row, if they come from several. Partners share theirs.
    """
    matches, shifts, offsets = _partners(calls, jobs)
    return Matching(calls.hstack(_split(calls, matches, shifts)), offsets)


def _partners(calls: pl.DataFrame, jobs: Ints | None) -> tuple[Ints, Ints, dict[int, int]]:
    """For each row, its collective and what to add to its times; and each rank's offset."""
    channels = _channels(calls, jobs)
    offsets, islands = _clocks(channels)
    matches, shifts = np.full(len(calls), NONE), np.zeros(len(calls), np.int64)
    for channel in channels:
        by_island: dict[int, Channel] = defaultdict(dict)
        for rank, own in channel.items():
            by_island[islands[rank]][rank] = own.shifted(offsets[rank])
            shifts[own.row] = offsets[rank]
        for members in by_island.values():
            _match_channel(members, matches, shifts)
    return matches, shifts, offsets


def by_collective(calls: pl.DataFrame) -> pl.DataFrame:
    """One row for each collective of `Matching.calls`, by step; an unmatched call has its own.

    `wait_ns` is the longest wait in it, by `rank` at `node`. `transfer_ns` is the median. The
    bandwidths are in bytes a second, and are lower bounds unless `complete`: with ranks missing,
    part of the transfer can be a wait for them.
    """
    kind, first = pl.col("kind"), pl.col("wait_ns").fill_null(0).arg_max()
    size = pl.when(kind.is_in(PAIRED)).then(2).otherwise("group_size")
    took = pl.coalesce("transfer_ns", "dur_ns")
    return (
        calls.group_by(pl.coalesce("match", -1 - pl.int_range(pl.len())), maintain_order=True)
        .agg(
            pl.col("step", "rank", "node", "start_ns", "dur_ns", "wait_ns").get(first),
            pl.col("kind", "backend", "group", "group_size", "sequence").first(),
            pl.col("last_rank", "last_node").first(),
            pl.col("bytes").max(),
            pl.col("transfer_ns").median().cast(pl.Int64),
            ranks=pl.len().cast(pl.Int64),
        )
        .with_columns(
            matched=pl.col("match") >= 0,
            complete=(pl.col("ranks") >= size).fill_null(False),
            algbw=pl.when(took > 0).then(pl.col("bytes") * 1e9 / took),
        )
        .with_columns(busbw=pl.col("algbw") * bus_factor(kind, pl.col("group_size")))
        .drop("match")
        .sort("step", maintain_order=True)
    )


def involving(
    calls: pl.DataFrame, rank: int | None, nodes: Ints | None = None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows of `Matching.calls` on a rank and among `nodes`; and those with their partners."""
    is_own = pl.lit(True) if rank is None else pl.col("rank") == rank
    if nodes is not None:
        is_own &= pl.col("node").is_in(pl.Series(nodes, dtype=pl.Int64).implode())
    own = calls.filter(is_own)
    return own, calls.filter(is_own | pl.col("match").is_in(own["match"].implode()))


def _channels(calls: pl.DataFrame, jobs: Ints | None) -> list[Channel]:
    kind, rank, peer = pl.col("kind"), pl.col("rank"), pl.col("peer")
    is_paired = kind.is_in(PAIRED)
    if calls["rank"].n_unique() == 2:  # A peer that goes unstated is taken to be the other.
        peer = peer.fill_null(rank.min() + rank.max() - rank)
    sender, receiver = (
        pl.when(kind == "send").then(a).otherwise(b) for a, b in ((rank, peer), (peer, rank))
    )
    ends = (pl.when(is_paired).then(each) for each in (sender, receiver))
    groups = (pl.col("backend"), pl.col("group"), pl.col("members"), *ends)
    size = pl.when(~kind.is_in(UNEVEN)).then("input_bytes")
    frame = calls.select(
        "rank",
        row=pl.int_range(pl.len(), dtype=pl.Int64),
        channel=_numbered(calls, *groups, *([] if jobs is None else [pl.lit(pl.Series(jobs))])),
        key=_numbered(calls, pl.when(~is_paired).then(kind), size),
        step=pl.col("step").fill_null(NONE),
        sequence=pl.col("sequence").fill_null(NONE),
        start=pl.col("start_ns").fill_null(0),
        end=(pl.col("start_ns") + pl.col("dur_ns")).fill_null(0),
        on_host=pl.col("backend").is_in(["gloo", "mpi"]),
        rooted=kind.is_in(ROOTED),
        usable=(~is_paired | peer.is_not_null()) & pl.col("start_ns").is_not_null(),
    )
    every = GroupCalls(**{key: frame[key].to_numpy() for key in GroupCalls.__dataclass_fields__})
    found: dict[int, Channel] = defaultdict(dict)
    usable = frame["channel", "rank", "row", "usable"].filter("usable")
    shares = usable.group_by("channel", "rank", maintain_order=True).agg("row")
    for channel, member, listed in zip(*shares, strict=True):
        rows = listed.to_numpy()
        is_a_run = rows[-1] - rows[0] == len(rows) - 1  # Which needs no copy.
        found[channel][member] = every.take(slice(rows[0], rows[-1] + 1) if is_a_run else rows)
    return [channel for channel in found.values() if len(channel) > 1]


def _numbered(calls: pl.DataFrame, *keys: pl.Expr) -> pl.Series:
    """A small number for each combination of keys. Ranking a struct takes far more memory."""
    numbers = pl.zeros(len(calls), pl.Int64, eager=True)
    for key in keys:
        values = calls.select(key).to_series()
        if values.n_unique() > 1:
            own = values.rank("dense").fill_null(0)
            numbers = (numbers * (len(calls) + 1) + own).rank("dense").cast(pl.Int64)
    return numbers


def _clocks(channels: list[Channel]) -> tuple[dict[int, int], dict[int, int]]:
    """Each rank's offset, and its island: the first rank that its clock is tied to."""
    of_rank: dict[int, list[int]] = defaultdict(list)
    for number, channel in enumerate(channels):
        for rank in channel:
            of_rank[rank].append(number)
    offsets: dict[int, int] = {}
    islands: dict[int, int] = {}
    tries = [0] * len(channels)
    for root in sorted(of_rank):
        if root in offsets:
            continue
        offsets[root], islands[root] = 0, root
        known = deque([root])
        while known:
            rank = known.popleft()
            # Ends that all ranks share tell the time better than those of a broadcast.
            for number in sorted(of_rank[rank], key=lambda n: channels[n][rank].rooted.all()):
                tries[number] += 1
                channel = channels[number] if tries[number] <= _ROUNDS else {}
                for other in (other for other in channel if other not in offsets):
                    offset = clock_offset(channel[rank], channel[other])
                    if offset is not None:
                        offsets[other], islands[other] = offsets[rank] + offset, root
                        known.append(other)
    return offsets, islands


def _match_channel(members: Channel, matches: Ints, shifts: Ints) -> None:
    """Give partners the row of one of them in `matches`, and correct `shifts` for drift."""
    for turn in range(_ROUNDS):
        if len(members) < 2:
            return
        leader = members.pop(max(members, key=lambda rank: len(members[rank])))
        for rank, own in list(members.items()):
            i, j = pair(leader, own)
            matches[leader.row[i]] = matches[own.row[j]] = leader.row[i]
            if turn == 0:
                shifts[own.row] += _drift(leader, own, i, j)
            if len(j) == len(own):
                del members[rank]
            else:
                members[rank] = own.take(np.delete(np.arange(len(own)), j))


def _drift(leader: GroupCalls, own: GroupCalls, i: Ints, j: Ints) -> Ints:
    """What is left of the offset at each of `own`, where there are pairs enough to follow it."""
    i, j = i[~own.rooted[j]], j[~own.rooted[j]]
    blocks = len(j) // _DRIFT_BLOCK
    if blocks < 2:
        return np.zeros(len(own), np.int64)
    order = np.argsort(j)[: blocks * _DRIFT_BLOCK].reshape(blocks, -1)
    moments = own.end - own.end[0]
    gaps = np.median((leader.end[i] - own.end[j])[order], axis=1)
    drift: Ints = np.interp(moments, np.median(moments[j][order], axis=1), gaps).astype(np.int64)
    return drift


def _split(calls: pl.DataFrame, matches: Ints, shifts: Ints) -> pl.DataFrame:
    start, end, dur = pl.col("start"), pl.col("end"), pl.col("dur_ns")
    last = start.max().over("match")
    # A root that left before the last rank came was not waiting for it.
    had_left = pl.col("kind").is_in(ROOTED) & (last > end + SLACK_NS)
    wait = pl.when(had_left).then(0).otherwise(pl.min_horizontal(last - start, dur))

    def median(times: pl.Expr) -> pl.Expr:
        return times.sort().get((pl.len() - 1) // 2).over("match")

    def of_last(key: str) -> pl.Expr:
        return pl.col(key).get(start.arg_max()).over("match")

    split = {
        "match": pl.col("match"),
        "ranks": pl.len().over("match").cast(pl.Int64),
        "last_rank": of_last("rank"),
        "last_node": of_last("node"),
        "wait_ns": wait,
        "transfer_ns": dur - wait,
        "late_ns": pl.min_horizontal(start - median(start), wait.max().over("match")).clip(0),
        "skew_ns": pl.when(~pl.col("kind").is_in(ROOTED)).then((end - median(end)).abs()),
    }
    frame = calls.select(
        "rank", "node", "kind", "dur_ns", start=pl.col("start_ns").fill_null(0) + shifts
    ).with_columns(end=start + dur, match=matches)
    is_matched = pl.col("match") != NONE
    # One at a time, since each needs several times its own size.
    return pl.DataFrame(
        {key: frame.select(pl.when(is_matched).then(v)).to_series() for key, v in split.items()}
    )
