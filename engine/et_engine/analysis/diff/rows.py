"""What changed between two sides, row by row."""

from dataclasses import replace

import numpy as np
import polars as pl

from et_engine.analysis.diff.paths import by_path, enclosing
from et_engine.analysis.diff.sides import Side
from et_engine.analysis.groups import Groups
from et_engine.analysis.hotspots.ranking import GROUPINGS, Grouping
from et_engine.analysis.noise import ENOUGH_STEPS, margin
from et_engine.arrays.types import NONE, Ints
from et_engine.base.errors import NotRecorded, TraceError
from et_engine.model.schema import DEVICE, Kind, among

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


def changes(a: Side, b: Side, by: str = "op") -> pl.DataFrame:
    """One row for each name on either side, the largest effect on the step first.

    `calls_a`, `calls_b`, `total_a_ns` and `total_b_ns` cover the whole scope, as in `hotspots`.
    The rest are means for one steady step on one rank. `host_change_ns` and `device_change_ns`
    are the change in the row's own time, which leaves out the rows beneath it, so that a slow op
    outranks all that merely contain it. `change_ns` is the larger of the two, from `step_a_ns` to
    `step_b_ns`, and `noise_ns` what chance could make of it. The four `tree_` columns are
    the same with what lies beneath. `status` is added, removed, slower, faster, noise or same. It
    is unsure in place of noise when the steps are too few to tell. Without times it is more or
    fewer, by `calls_change`. `steps` is how many the side with fewer has.
    """
    if by not in WAYS:
        raise TraceError(f"A diff knows no {by!r}.", f"Use one of {', '.join(WAYS)}.")
    (of_a, count_a), (of_b, count_b) = _tally(a, by), _tally(b, by)
    keys = [key for key in ("name", "parent", "leaf") if key in of_a]
    frame = (
        of_a.rename(lambda key: key if key in keys else f"{key}_a")
        .join(
            of_b.rename(lambda key: key if key in keys else f"{key}_b"), keys, "full", coalesce=True
        )
        .fill_null(0)
    )

    def change(measure: str) -> pl.Expr:
        return pl.col(f"mean_{measure}_b") - pl.col(f"mean_{measure}_a")

    def larger(prefix: str, side: str, suffix: str = "") -> pl.Expr:
        """Of the host's and the device's column, that which changed more; or else the greater."""
        host, device = (pl.col(f"{prefix}_{m}{suffix}_{side}") for m in ("host", "device"))
        moved = change(f"device{suffix}").abs() - change(f"host{suffix}").abs()
        is_greater = pl.col(f"mean_device{suffix}_b") > pl.col(f"mean_host{suffix}_b")
        return pl.when((moved > 0) | ((moved == 0) & is_greater)).then(device).otherwise(host)

    def noise(suffix: str = "") -> pl.Expr:
        pairs = frame.select(a=larger("var", "a", suffix), b=larger("var", "b", suffix)).rows()
        margins = [margin((count_a, x), (count_b, y)) for x, y in pairs]
        return pl.lit(pl.Series(margins, dtype=pl.Float64))

    times = {
        "total_a_ns": pl.col("total_a"),
        "total_b_ns": pl.col("total_b"),
        "step_a_ns": larger("mean", "a"),
        "step_b_ns": larger("mean", "b"),
        "change_ns": larger("mean", "b") - larger("mean", "a"),
        "host_change_ns": change("host"),
        "device_change_ns": change("device"),
        "noise_ns": noise(),
        "tree_a_ns": larger("mean", "a", "_all"),
        "tree_b_ns": larger("mean", "b", "_all"),
        "tree_change_ns": larger("mean", "b", "_all") - larger("mean", "a", "_all"),
        "tree_noise_ns": noise("_all"),
    }
    timed = a.trace.has_times and b.trace.has_times
    frame = frame.select(
        *keys,
        "calls_a",
        "calls_b",
        *(value.round().cast(pl.Int64).alias(key) for key, value in times.items()),
        calls_change=change("calls").round(3),
        steps=pl.lit(min(count_a, count_b), pl.Int64),
    )
    if not timed:
        frame = frame.with_columns(pl.lit(None, pl.Int64).alias(key) for key in times)
    effect = pl.col("change_ns" if timed else "calls_change")
    return frame.with_columns(status=_status(effect, "noise_ns", timed)).sort(
        effect.abs(), "step_b_ns", "name", descending=[True, True, False]
    )


def children(paths: pl.DataFrame, parent: str) -> pl.DataFrame:
    """The rows of a diff by path that lie just under `parent`, by their change with all beneath.

    `opens` says whether a row has any under it in turn, and `tree_status` is its `status` with
    them.
    """
    timed = paths["tree_change_ns"].is_not_null().any()
    effect = pl.col("tree_change_ns" if timed else "calls_change")
    opens = pl.col("name").is_in(paths["parent"].implode())
    return (
        paths.filter(parent=parent)
        .with_columns(opens=opens, tree_status=_status(effect, "tree_noise_ns", timed))
        .sort(effect.abs(), "tree_b_ns", descending=True, maintain_order=True)
    )


def slowest_call(side: Side, by: str, name: str) -> int | None:
    """The slowest call behind a row, from a steady step if there is one."""
    groups = WAYS[by](side.trace, side.scope)
    ids = groups.ids[np.array([each == name for each in groups.names], np.bool_)[groups.codes]]
    order = np.lexsort((-side.trace.col.dur[ids], side.sample_of(ids) == NONE))
    return int(ids[order[0]]) if len(ids) else None


def _status(effect: pl.Expr, noise: str, timed: bool) -> pl.Expr:
    cases = {
        "added": pl.col("calls_a") == 0,
        "removed": pl.col("calls_b") == 0,
        "same": effect == 0,
        "unsure": (effect.abs() <= pl.col(noise)) & (pl.col("steps") < ENOUGH_STEPS),
        "noise": effect.abs() <= pl.col(noise),
        "slower" if timed else "more": effect > 0,
        "faster" if timed else "fewer": effect < 0,
    }
    return pl.coalesce(pl.when(holds).then(pl.lit(word)) for word, holds in cases.items())


def _tally(side: Side, by: str) -> tuple[pl.DataFrame, int]:
    """Each name's `calls` and `total`, and each measure's `mean_` and `var_` over the samples."""
    try:
        groups, weights = WAYS[by](side.trace, side.scope), side.weights
    except NotRecorded as error:  # Which of the two traces lacks it?
        raise NotRecorded(f"{side.trace.label}: {error.message}", error.fix) from None
    whole = _whole(side, groups)
    if _charges_time(groups):
        samples, weights = _regrouped(side, by, whole)
    else:
        samples = _own_times(side, groups)
    count = len(weights)
    sums = samples.group_by("name", "sample").agg(pl.sum(*_MEASURES))
    sums = sums.with_columns(pl.col(*_MEASURES) / pl.Series(weights).gather(sums["sample"]))

    def variance(key: str) -> pl.Expr:  # A sample with no row is a 0.
        mean = pl.sum(key) / count
        squares = ((pl.col(key) - mean) ** 2).sum() + (count - pl.len()) * mean**2
        return (squares / max(1, count - 1)).alias(f"var_{key}")

    spread = sums.group_by("name").agg(
        *((pl.sum(key) / count).alias(f"mean_{key}") for key in _MEASURES),
        *map(variance, _MEASURES[1:]),
    )
    kept = [pl.first(key) for key in ("parent", "leaf") if by == "path"]
    totals = whole.group_by("name").agg(*kept, pl.sum("calls"), total=pl.sum("host_all"))
    return totals.join(spread, "name", "left"), count


def _charges_time(groups: Groups) -> bool:
    """Whether a grouping works out its own times, as those by module and by source do."""
    return groups.columns is not None and "device_total_ns" in groups.columns


def _whole(side: Side, groups: Groups) -> pl.DataFrame:
    frame = pl.DataFrame(
        {
            "name": pl.Series(groups.names, dtype=pl.String),
            "calls": np.bincount(groups.codes, minlength=len(groups.names)),
            "host_all": groups.sums(side.trace.col.dur[groups.ids]),
        }
    )
    if groups.columns is not None:
        frame = frame.with_columns(groups.columns)
    if _charges_time(groups):
        frame = frame.with_columns(
            host="self_ns", device="device_ns", host_all="total_ns", device_all="device_total_ns"
        )
    return frame.filter(pl.col("calls") > 0)


def _regrouped(side: Side, by: str, whole: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """Group each sample anew. That is slow, so many steps are thinned to an even spread."""
    if side.steady.is_empty():
        return whole.with_columns(sample=0), side.weights
    count = len(side.steady)
    chosen = np.linspace(0, count - 1, min(count, _MOST_REGROUPED)).round().astype(np.int64)
    scopes = (replace(side.scope, step=step) for step in side.steady["step"].gather(chosen))
    frames = (_whole(side, WAYS[by](side.trace, scope)) for scope in scopes)
    samples = [frame.select("name", *_MEASURES, sample=at) for at, frame in enumerate(frames)]
    return pl.concat(samples), side.weights[chosen]


def _own_times(side: Side, groups: Groups) -> pl.DataFrame:
    """The measures by name and sample. A call's own time is what no call nested in it has."""
    trace, col, ids = side.trace, side.trace.col, groups.ids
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
        "host_all": col.dur[ids].astype(np.int64) * on_host,
        "device_all": col.device_total[ids].astype(np.int64),
    }
    for key, within in (
        ("host", inside * on_host[nested]),
        ("device", measures["device_all"][nested]),
    ):
        own = measures[key] = measures[f"{key}_all"].copy()
        np.subtract.at(own, above[nested], within.clip(min=0))
        np.add.at(own, above[helpers], own[helpers])
        own[helpers] = 0
    # Each step has a name of its own, and their change is told apart from the rows.
    samples = np.where(col.kind[ids] == Kind.STEP, NONE, side.sample_of(ids))
    sums = (
        pl.DataFrame({"code": groups.codes, "sample": samples, **measures})
        .filter(pl.col("sample") != NONE)
        .group_by("code", "sample")
        .agg(pl.sum(*measures), calls=pl.len())
    )
    return sums.with_columns(name=pl.Series(groups.names, dtype=pl.String).gather(sums["code"]))
