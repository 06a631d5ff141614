"""Match collectives across any number of ranks, and split each into waiting and transfer."""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.ranks.collectives.kinds import (
    IN_STEP,
    LIBRARIES,
    ON_HOST,
    PAIRED,
    ROOTED,
    UNEVEN,
    bus_factor,
)
from et_engine.analysis.ranks.collectives.pairing import (
    SLACK_NS,
    GroupCalls,
    by_ends,
    clock_offset,
    pair,
)
from et_engine.analysis.ranks.collectives.split import IS_BATCHED, batches_as_one, split
from et_engine.arrays.types import NONE, Ints

_ROUNDS = 4
"""How many ranks in turn lend their list of a group's collectives, to cover those others lack."""
_DRIFT_BLOCK = 64
"""Matched collectives for each reading of a clock."""
_LEAST_DRIFT_NS = 50_000

Channel = dict[int, GroupCalls]
"""The calls of each rank in one process group, or the messages between two ranks."""


class Matching(NamedTuple):
    calls: pl.DataFrame
    """The rows that were given, and these columns, all null for a row that found no partner.

    `match` numbers the collective, and `ranks` counts those found in it. `last_rank` and
    `last_node` came to it last. `wait_ns` runs from this rank's start to theirs, and `transfer_ns`
    is the rest. A send or receive on the host waits only while it blocks its thread, and its
    transfer is over when either side is done. `late_ns` is how long after the median rank this one
    came, and `skew_ns` how far its end lies from the median end, which is the error to expect in
    the others. `overstay_ns` is the part of `blocked_ns` that was no wait: the thread came
    back long after the partner was done, as from a sleep. A batch is one row again, with the
    figures of the message that it waited longest for.
    """
    offsets: dict[int, int]
    """Nanoseconds that put a rank's times on the clock of the first that it is linked to."""
    messages: pl.DataFrame
    """As `calls`, but a batch has a row for each of its messages."""
    drifts: pl.DataFrame
    """`rank`, `step`, and the `drift_ns` to add to its offset in that step, where that matters."""


def match(calls: pl.DataFrame, jobs: Ints | None = None) -> Matching:
    """Match rows of `collective_rows`, from all ranks and in its order.

    `jobs` has a number for each row, if they come from several. Partners share theirs.
    """
    matches, shifts, offsets = _partners(calls, jobs)
    messages = split(calls, matches, shifts)
    return Matching(batches_as_one(messages), offsets, messages, _drifts(messages, shifts, offsets))


def _drifts(messages: pl.DataFrame, shifts: Ints, offsets: dict[int, int]) -> pl.DataFrame:
    """From the collectives of all ranks, since each group's drift is against one of its own."""
    offset = pl.col("rank").replace_strict(offsets, default=0, return_dtype=pl.Int64)
    drift, is_of_all = pl.col("drift_ns"), pl.col("ranks") == len(offsets)
    return (
        messages.select(
            "rank", "step", "ranks", "kind", drift_ns=pl.lit(pl.Series(shifts)) - offset
        )
        .filter(is_of_all, ~pl.col("kind").is_in(ROOTED))
        .group_by("rank", "step")
        .agg(drift.median().cast(pl.Int64))
        .with_columns(drift - drift.get(pl.col("rank").arg_min()).over("step"))
        .filter(drift.abs() > _LEAST_DRIFT_NS)
    )


def _partners(calls: pl.DataFrame, jobs: Ints | None) -> tuple[Ints, Ints, dict[int, int]]:
    """For each row, its collective and what to add to its times; and each rank's offset."""
    channels, unnamed = _channels(calls, jobs)
    offsets, islands = _clocks(channels)
    matches, shifts = np.full(len(calls), NONE), np.zeros(len(calls), np.int64)
    for channel in channels:
        by_island: dict[int, Channel] = defaultdict(dict)
        for rank, own in channel.items():
            by_island[islands[rank]][rank] = own.shifted(offsets[rank])
            shifts[own.row] = offsets[rank]
        for members in by_island.values():
            _match_channel(members, matches, shifts)
    if len(unnamed):
        owners, row = unnamed["rank"].to_numpy(), unnamed["row"].to_numpy()
        shifts[row] = [offsets.get(each, 0) for each in owners.tolist()]
        start, end = (unnamed[key].to_numpy() + shifts[row] for key in ("start", "end"))
        key = _numbered(unnamed, pl.col("channel"), pl.col("key")).to_numpy()
        partner = by_ends(owners, key, start, end, unnamed["only_two"].to_numpy())
        matches[row] = np.where(partner == NONE, NONE, row[partner])
    return matches, shifts, offsets


def by_collective(calls: pl.DataFrame) -> pl.DataFrame:
    """One row for each collective of `Matching.calls`, by step; an unmatched call has its own.

    `wait_ns` is the longest wait in it, by `rank` at `node`. `transfer_ns` is the median. The
    bandwidths are in bytes a second, and are lower bounds unless `complete`: with ranks missing,
    part of the transfer can be a wait for them.
    """
    kind, first = pl.col("kind"), pl.col("wait_ns").fill_null(0).arg_max()
    size = pl.when(kind.is_in([*PAIRED, "send_recv"])).then(2).otherwise("group_size")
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


def _channels(calls: pl.DataFrame, jobs: Ints | None) -> tuple[list[Channel], pl.DataFrame]:
    """The channels, and the calls that are in none because nothing says who takes part."""
    kind, rank, peer = pl.col("kind"), pl.col("rank"), pl.col("peer")
    is_paired = kind.is_in(PAIRED)
    if calls["rank"].n_unique() == 2:  # A peer that goes unstated is taken to be the other.
        peer = peer.fill_null(rank.min() + rank.max() - rank)
    ends = (pl.when(is_paired).then(f(rank, peer)) for f in (pl.min_horizontal, pl.max_horizontal))
    upwards = pl.when(is_paired).then((kind == "send") == (rank < peer))
    on_host, by_library = pl.col("backend").is_in(ON_HOST), pl.col("backend").is_in(LIBRARIES)
    # DeepEP's ranks leave a dispatch one by one, and a put has no partner at all.
    has_partners = (~by_library | kind.is_in(IN_STEP)) & pl.col("start_ns").is_not_null()
    is_unnamed = kind == "send_recv"
    if calls["rank"].n_unique() > 2:
        is_unnamed |= by_library & pl.col("group").is_null()
    # Gloo's group is known only on a rank that is in no other, and its partners must agree.
    is_known = ~on_host | ~(on_host & pl.col("group").is_null()).any()
    groups = (pl.col("backend"), *(pl.when(is_known).then(k) for k in ("group", "members")), *ends)
    size = pl.when(~kind.is_in(UNEVEN)).then("input_bytes")
    frame = calls.select(
        "rank",
        row=pl.int_range(pl.len(), dtype=pl.Int64),
        channel=_numbered(calls, *groups, *([] if jobs is None else [pl.lit(pl.Series(jobs))])),
        key=_numbered(calls, pl.when(~is_paired).then(kind), upwards, size),
        step=pl.col("step").fill_null(NONE),
        sequence=pl.col("sequence").fill_null(NONE),
        start=pl.col("start_ns").fill_null(0),
        end=(pl.col("start_ns") + pl.col("dur_ns")).fill_null(0),
        on_host=on_host,
        rooted=kind.is_in(ROOTED),
        direction=(kind == "send").cast(pl.Int8) - (kind == "recv").cast(pl.Int8),
        # A short kernel may have left its data in a buffer, and a batch waits for others too.
        meets=is_paired
        & (on_host | ((pl.col("dur_ns") > SLACK_NS) & ~IS_BATCHED)).fill_null(False),
        usable=has_partners & ~is_unnamed & (~is_paired | peer.is_not_null()),
        unnamed=has_partners & is_unnamed,
        only_two=kind == "send_recv",
    )
    every = GroupCalls(**{key: frame[key].to_numpy() for key in GroupCalls.__dataclass_fields__})
    found: dict[int, Channel] = defaultdict(dict)
    usable = frame["channel", "rank", "row", "usable"].filter("usable")
    shares = usable.group_by("channel", "rank", maintain_order=True).agg("row")
    for channel, member, listed in zip(*shares, strict=True):
        rows = listed.to_numpy()
        is_a_run = rows[-1] - rows[0] == len(rows) - 1  # Which needs no copy.
        found[channel][member] = every.take(slice(rows[0], rows[-1] + 1) if is_a_run else rows)
    return [channel for channel in found.values() if len(channel) > 1], frame.filter("unnamed")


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
        # Ends that all ranks share tell the time better than those of a send or a broadcast, so
        # a rank is asked for the second kind only when no rank has more of the first.
        known = deque([(root, False), (root, True)])
        while known:
            rank, rooted = known.popleft()
            for number in (n for n in of_rank[rank] if channels[n][rank].rooted.all() == rooted):
                tries[number] += 1
                channel = channels[number] if tries[number] <= _ROUNDS else {}
                for other in (other for other in channel if other not in offsets):
                    offset = clock_offset(channel[rank], channel[other])
                    if offset is not None:
                        shared = [channels[n] for n in of_rank[other]]
                        offsets[other] = _best_offset(other, rank, offset, shared, offsets)
                        islands[other] = root
                        known.appendleft((other, False))
                        known.append((other, True))
    return offsets, islands


def _best_offset(
    rank: int, lender: int, offset: int, channels: list[Channel], offsets: dict[int, int]
) -> int:
    """`offset` from the lender's clock, unless a neighbour's clock gives more calls a partner.

    The ranks of a collective can leave it far apart, and a clock set by that would part sends
    from their receives.
    """
    best = offsets[lender] + offset
    messages = [each for each in channels if each[rank].direction.any()]
    neighbours = [(each, other) for each in messages for other in each if other in offsets]
    rivals = {offsets[other] for _, other in neighbours}
    if not (rivals := {each for each in rivals if abs(each - best) > SLACK_NS}):
        return best
    neighbours += [(c, lender) for c in channels if lender in c and not c[rank].direction.any()]

    def paired(own: int) -> int:
        return sum(
            len(pair(each[other].shifted(offsets[other]), each[rank].shifted(own))[0])
            for each, other in neighbours
        )

    return max([best, *sorted(rivals)], key=paired)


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
