"""The calls and times behind each name of a side: summed in each rank, then over the ranks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.diff.paths import by_path, enclosing
from et_engine.analysis.diff.sides import Side
from et_engine.analysis.diff.spelling import respelled
from et_engine.analysis.groups import Groups
from et_engine.analysis.hotspots.ranking import GROUPINGS, Grouping
from et_engine.arrays.types import NONE, Ints
from et_engine.base.errors import NotRecorded, TraceError
from et_engine.base.progress import Progress, silent
from et_engine.model.schema import DEVICE, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

# Copies count among the kernels here: a diff that hid them could miss the largest change.
WAYS: dict[str, Grouping] = {
    "op": GROUPINGS["op"],
    "kernel": GROUPINGS["device"],
    "path": by_path,
    **{by: GROUPINGS[by] for by in ("module", "shape", "source", "annotation", "call")},
}
_ITEM = ("aten::item", "aten::_local_scalar_dense")
_MOST_REGROUPED = 32
_MEASURES = ("calls", "host", "device", "host_all", "device_all")


class Tally(NamedTuple):
    """What one rank, or several, add to a diff."""

    totals: pl.DataFrame
    """Each name's `calls` and `total` over the whole scope."""
    sums: pl.DataFrame
    """Each measure, by `name` and `sample`."""
    weights: Ints
    """For each sample, how many ranks are in its sums."""

    def plus(self, other: "Tally") -> "Tally":
        return _summed(
            pl.concat((self.totals, other.totals)),
            pl.concat((self.sums, other.sums)),
            self.weights + other.weights,
        )

    @property
    def sample_count(self) -> int:
        return max(1, int(np.count_nonzero(self.weights)))

    def statistics(self) -> pl.DataFrame:
        """`totals`, with each measure's `mean_` and `var_` over the samples, for one rank."""
        count, weights = self.sample_count, pl.Series(self.weights).gather(self.sums["sample"])

        def variance(key: str) -> pl.Expr:  # A sample with no row is a 0.
            mean = pl.sum(key) / count
            squares = ((pl.col(key) - mean) ** 2).sum() + (count - pl.len()) * mean**2
            return (squares / max(1, count - 1)).alias(f"var_{key}")

        spread = (
            self.sums.with_columns(pl.col(*_MEASURES) / weights)
            .sort("sample")  # Floats are then added in one order, so equal sides come out equal.
            .group_by("name")
            .agg(
                *((pl.sum(key) / count).alias(f"mean_{key}") for key in _MEASURES),
                *map(variance, _MEASURES[1:]),
            )
        )
        return self.totals.join(spread, "name", "left")


def tallies(side: Side, ways: Sequence[str], progress: Progress = silent) -> list[Tally]:
    """A side's tally for each of `ways`. Those not yet cached take one pass over its ranks."""
    if unknown := [by for by in ways if by not in WAYS]:
        raise TraceError(f"A diff knows no {unknown[0]!r}.", f"Use one of {', '.join(WAYS)}.")
    key = "diff tallies", side.scope, tuple(side.steady_steps)
    cache: dict[str, Tally] = side.job.cached(key, dict)
    if missing := [by for by in ways if by not in cache]:
        added: list[Tally] = []
        try:
            for _, own in side.across(progress, _rank_tallies, missing, side.steady_steps):
                added = list(map(Tally.plus, added, own)) if added else own
        except NotRecorded as error:  # Which of the two traces lacks it?
            raise NotRecorded(f"{side.job.label}: {error.message}", error.fix) from None
        cache.update(zip(missing, added, strict=True))
    return [cache[by] for by in ways]


def slowest_call(side: Side, by: str, name: str) -> int | None:
    """The job's id of the slowest call behind a row, from a steady step if there is one."""
    found = [
        call._replace(node=place.first_id + call.node)
        for place, call in side.across(silent, _slowest_in_rank, by, name, side.steady_steps)
        if call
    ]
    return max(found, key=lambda call: (call.is_steady, call.dur_ns)).node if found else None


class _SlowestCall(NamedTuple):
    node: int
    is_steady: bool
    dur_ns: int


def _slowest_in_rank(
    trace: RankTrace, scope: Scope, by: str, name: str, steady: list[int]
) -> _SlowestCall | None:
    groups = WAYS[by](trace, scope)
    if by == "kernel" and name not in groups.names:
        name = respelled([name], set(groups.names)).get(name, name)
    ids = groups.ids[np.array([each == name for each in groups.names], np.bool_)[groups.codes]]
    if not len(ids):
        return None
    is_steady, lengths = _samples_of(trace, ids, steady) != NONE, trace.col.dur[ids]
    at = np.lexsort((-lengths, ~is_steady))[0]
    return _SlowestCall(int(ids[at]), bool(is_steady[at]), int(lengths[at]))


def _rank_tallies(
    trace: RankTrace, scope: Scope, ways: list[str], steady: list[int]
) -> list[Tally]:
    return [_rank_tally(trace, scope, by, steady) for by in ways]


def _rank_tally(trace: RankTrace, scope: Scope, by: str, steady: list[int]) -> Tally:
    groups = WAYS[by](trace, scope)
    whole = _whole(trace, groups)
    if not _charges_time(groups):
        samples = _own_times(trace, groups, steady)
    elif not steady:
        samples = whole.with_columns(sample=0)
    else:  # Each step is grouped anew. That is slow, so many are thinned to an even spread.
        chosen = np.linspace(0, len(steady) - 1, min(len(steady), _MOST_REGROUPED)).round()
        steady = [steady[int(at)] for at in chosen]
        samples = _regrouped(trace, scope, by, steady, whole)
    own_steps = trace.steps["step"].to_list()
    weights = np.array([own_steps.count(step) for step in steady] or [1])
    path = ("parent", "leaf") if by == "path" else ()
    return _summed(
        whole.select("name", *path, pl.col("calls").cast(pl.Int64), total="host_all"),
        samples.select("name", pl.col("sample", *_MEASURES).cast(pl.Int64)),
        weights,
    )


def _summed(totals: pl.DataFrame, sums: pl.DataFrame, weights: Ints) -> Tally:
    return Tally(
        totals.group_by("name").agg(pl.exclude("calls", "total").first(), pl.sum("calls", "total")),
        sums.group_by("name", "sample").agg(pl.sum(*_MEASURES)),
        weights,
    )


def _samples_of(trace: RankTrace, ids: Ints, steady: list[int]) -> Ints:
    """The position in `steady` of each node's step, or NONE. With no steps, all are sample 0."""
    if not steady:
        return np.zeros(len(ids), np.int64)
    numbers, steps = np.array(steady), trace.col.step[ids]
    at = np.searchsorted(numbers, steps).clip(max=len(numbers) - 1)
    return np.where(numbers[at] == steps, at, NONE)


def _charges_time(groups: Groups) -> bool:
    """Whether a grouping works out its own times, as those by module and by source do."""
    return groups.columns is not None and "device_total_ns" in groups.columns


def _whole(trace: RankTrace, groups: Groups) -> pl.DataFrame:
    frame = pl.DataFrame(
        {
            "name": pl.Series(groups.names, dtype=pl.String),
            "calls": np.bincount(groups.codes, minlength=len(groups.names)),
            "host_all": groups.sums(trace.col.dur[groups.ids]),
        }
    )
    if groups.columns is not None:
        frame = frame.with_columns(groups.columns)
    if _charges_time(groups):
        frame = frame.with_columns(
            host="self_ns", device="device_ns", host_all="total_ns", device_all="device_total_ns"
        )
    return frame.filter(pl.col("calls") > 0)


def _regrouped(
    trace: RankTrace, scope: Scope, by: str, steps: list[int], whole: pl.DataFrame
) -> pl.DataFrame:
    """The measures by name and sample, for a grouping that works out its own times."""
    frames = [
        _whole(trace, WAYS[by](trace, replace(scope, step=step))).with_columns(sample=at)
        for at, step in enumerate(steps)
        if step in trace.steps["step"]
    ]
    return pl.concat(frames) if frames else whole.with_columns(sample=0).clear()


def _own_times(trace: RankTrace, groups: Groups, steady: list[int]) -> pl.DataFrame:
    """The measures by name and sample. A call's own time is what no call nested in it has."""
    col, ids = trace.col, groups.ids
    above = enclosing(trace, ids)
    nested = np.flatnonzero(above != NONE)
    # All of `item` is spent in one private op, but `item` is the name that users look for.
    outer, inner = (trace.names.index(n) if n in trace.names else NONE for n in _ITEM)
    is_item = (col.name[ids[nested]] == inner) & (col.name[ids[above[nested]]] == outer)
    helpers = nested[is_item]
    on_host = ~among(col.kind[ids], DEVICE)
    start, end = col.start[ids], col.start[ids] + col.dur[ids]
    inside = np.minimum(end[nested], end[above[nested]]) - start[nested]
    measures = {
        "host_all": np.where(on_host, col.dur[ids].astype(np.int64), 0),
        "device_all": col.device_total[ids].astype(np.int64),
    }
    for key, within in (
        ("host", np.where(on_host[nested], inside, 0)),
        ("device", measures["device_all"][nested]),
    ):
        own = measures[key] = measures[f"{key}_all"].copy()
        np.subtract.at(own, above[nested], within.clip(min=0))
        np.add.at(own, above[helpers], own[helpers])
        own[helpers] = 0
    # Each step has a name of its own, and their change is told apart from the rows.
    samples = np.where(col.kind[ids] == Kind.STEP, NONE, _samples_of(trace, ids, steady))
    sums = (
        pl.DataFrame({"code": groups.codes, "sample": samples, **measures})
        .filter(pl.col("sample") != NONE)
        .group_by("code", "sample")
        .agg(pl.sum(*measures), calls=pl.len())
    )
    return sums.with_columns(name=pl.Series(groups.names, dtype=pl.String).gather(sums["code"]))
