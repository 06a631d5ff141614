"""What a late rank was doing while the others waited."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.blocking.blocked import blocked
from et_engine.analysis.ranks.collectives import collective_ids
from et_engine.arrays.intervals import union_length
from et_engine.arrays.types import Ints
from et_engine.model.schema import DEVICE_WORK, HOST, Kind, among
from et_engine.model.scope import WHOLE
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace

_STEP = "(the step, outside any op)"


class Blame(NamedTuple):
    """The call that came last to a collective, and how long it kept another waiting."""

    rank: int
    step: int | None
    node: int
    """One of the job's ids."""
    kind: str
    wait_ns: int


def own_times(trace: RankTrace, steps: Sequence[int]) -> pl.DataFrame:
    """Self time by `name` and `place` (host or GPU) in these steps, or in all if none is given.

    Communication and syncs are left out, as they are where a rank waits.
    """
    col = trace.col
    ids = _work(trace)
    ids = ids[np.isin(col.step[ids], steps)] if steps else ids
    self_ns = (col.self_time[ids] - _blocked(trace, ids)).clip(min=0)
    return (
        pl.DataFrame(
            {
                "name": col.name[ids],
                "on_gpu": among(col.kind[ids], DEVICE_WORK),
                "is_step": col.kind[ids] == Kind.STEP,
                "self_ns": self_ns,
            }
        )
        .group_by("name", "on_gpu", "is_step")
        .agg(pl.sum("self_ns"))
        .select(
            pl.when("is_step")
            .then(pl.lit(_STEP))
            .otherwise(pl.lit(trace.name_series).gather("name"))
            .alias("name"),
            "self_ns",
            place=pl.when("on_gpu").then(pl.lit("GPU")).otherwise(pl.lit("host")),
        )
    )


def meanwhile(
    own: pl.DataFrame, peers: Sequence[pl.DataFrame], steps: int, least_ns: int
) -> pl.DataFrame:
    """Where one rank's `own_times` exceed the median of its peers' by `least_ns`, the most first.

    Columns: `name`, `place`, and for one step `self_ns`, `others_ns` and `extra_ns`.
    """
    keys = ["name", "place"]
    frame, *others = (
        f.group_by(keys).agg(pl.sum("self_ns") / max(1, steps)) for f in (own, *peers)
    )
    theirs = [frame.join(f, keys, "left", maintain_order="left")["self_ns_right"] for f in others]
    typical = np.median([times.fill_null(0).to_numpy() for times in theirs], axis=0)
    return (
        frame.with_columns(others_ns=typical)
        .with_columns(pl.col("self_ns", "others_ns").round().cast(pl.Int64))
        .with_columns(extra_ns=pl.col("self_ns") - pl.col("others_ns"))
        .filter(pl.col("extra_ns") > least_ns)
        .sort("extra_ns", "name", descending=[True, False])
    )


def held_up_by(trace: RankTrace, collective: int, late_ns: int) -> int:
    """The node that took most of the `late_ns` before a collective; itself if there is none."""
    col, end = trace.col, int(trace.col.start[collective])

    def inside(ids: Ints) -> tuple[Ints, Ints]:
        starts = col.start[ids].astype(np.int64)
        return starts.clip(end - late_ns, end), (starts + col.dur[ids]).clip(end - late_ns, end)

    ids = _work(trace)
    ids = ids[np.not_equal(*inside(ids))]
    on_gpu = among(col.kind[ids], DEVICE_WORK)
    # A GPU that was mostly idle was waiting for the host.
    ids = ids[on_gpu == (2 * union_length(*inside(ids[on_gpu])) > late_ns)]
    if not len(ids):
        return collective
    starts, ends = inside(ids)
    working = ends - starts - _blocked_during(trace, ids, starts, ends)
    return int(ids[_less_children(trace, ids, working).argmax()])


def blame(trace: RankTrace, calls: pl.DataFrame, node: int) -> Blame | None:
    """Who caused the wait that explains a node, if any. `calls` are those of `Ranks`.

    `node` is the rank's own id, while `calls` and the result hold the job's. The wait is the
    longest beneath the node, or else the one that overlaps it most: a sync, or a backward pass, is
    held up by a collective on another stream or thread.
    """
    col = trace.col
    own = calls.filter(rank=trace.rank).with_columns(pl.col("node") - trace.place.first_id)
    waits = own.filter(pl.col("wait_ns") > 0)
    ids, lengths = waits["node"].to_numpy(), waits["wait_ns"].to_numpy()
    is_beneath = (ids >= node) & (ids < node + col.size[node])
    # An open send or receive can be waited for long after the op that began it.
    is_later = waits["blocked_ns"].is_not_null().to_numpy() & (ids != node)
    weight = np.where(is_beneath & ~is_later, lengths, 0)
    if not weight.any() and node not in own["node"]:
        unblocked = (waits["dur_ns"] - waits["blocked_ns"]).fill_null(0).to_numpy()
        starts, first = col.start[ids] + unblocked, col.start[node]
        weight = np.minimum(starts + lengths, first + col.dur[node]) - np.maximum(starts, first)
    if not (weight > 0).any():
        return None
    wait = waits.row(int(weight.argmax()), named=True)
    step = calls.filter(rank=wait["last_rank"], node=wait["last_node"])["step"].item()
    return Blame(wait["last_rank"], step, wait["last_node"], wait["kind"], wait["wait_ns"])


def _blocked(trace: RankTrace, ids: Ints) -> Ints:
    """How much of each node's self time went to gloo, which leaves no event where it blocks."""
    col, spans = trace.col, blocked(trace).node
    # A span that nests as any other event does is out of its parent's self time already.
    is_nested = (col.self_time[spans] > 0) & (col.track[spans] == blocked(trace).track)
    every = np.union1d(ids, spans[is_nested]) if is_nested.any() else ids
    during = _blocked_during(trace, every, col.start[every], col.start[every] + col.dur[every])
    return _less_children(trace, every, during)[np.searchsorted(every, ids)]


def _blocked_during(trace: RankTrace, ids: Ints, starts: Ints, ends: Ints) -> Ints:
    """How long each node's thread was blocked on communication in its stretch."""
    waits, during = blocked(trace), np.zeros(len(ids), np.int64)
    for track in np.unique(waits.track).tolist():
        own = trace.col.track[ids] == track
        during[own] = waits.coverage(track).during(starts[own], ends[own])
    return during


def _less_children(trace: RankTrace, ids: Ints, values: Ints) -> Ints:
    """Each node's value, less those of its children among `ids`."""
    parents = np.searchsorted(ids, trace.col.parent[ids]).clip(max=len(ids) - 1)
    nested, own = ids[parents] == trace.col.parent[ids], values.copy()
    np.subtract.at(own, parents[nested], values[nested])
    return own


def _work(trace: RankTrace) -> Ints:
    """A rank's events, less those in which it waits and the threads that run no op or call."""
    col, scope = trace.col, WHOLE
    rows = scope.rows(trace)
    kind, track = col.kind[rows], col.track[rows]
    is_active = np.zeros(len(trace.tracks), np.bool_)
    is_active[track[among(kind, {Kind.OP, Kind.LAUNCH, Kind.STEP} | DEVICE_WORK)]] = True
    ids = where(rows, among(kind, (HOST | DEVICE_WORK) - {Kind.SYNC}) & is_active[track])
    return ids[~np.isin(ids, collective_ids(trace, scope))]
