"""What changed between two sides, row by row."""

import polars as pl

from et_engine.analysis.diff.sides import Side
from et_engine.analysis.diff.significance import margins
from et_engine.analysis.diff.spelling import respelled
from et_engine.analysis.diff.tally import tallies
from et_engine.analysis.noise import ENOUGH_STEPS


def changes(a: Side, b: Side, by: str = "op") -> pl.DataFrame:
    """One row for each name on either side, the largest effect on the step first.

    `calls_a`, `calls_b`, `total_a_ns` and `total_b_ns` cover the whole scope, as in `hotspots`.
    The rest are means for one steady step on one rank. `host_change_ns` and `device_change_ns`
    are the change in the row's own time, which leaves out the rows beneath it, so that a slow op
    outranks all that merely contain it. `change_ns` is the larger of the two, from `step_a_ns` to
    `step_b_ns`, and `noise_ns` what chance could make of it among so many rows. The four `tree_`
    columns are the same with what lies beneath. `status` is added, removed, slower, faster, noise
    or same. It is unsure in place of noise when the steps are too few to tell. Without times it is
    more or fewer, by `calls_change`. `steps` is how many the side with fewer has.
    """
    (tally_a,), (tally_b,) = tallies(a, [by]), tallies(b, [by])
    of_a, of_b = tally_a.statistics(), tally_b.statistics()
    if by == "kernel" and a.setting.get("profiler") != b.setting.get("profiler"):
        of_b = of_b.with_columns(pl.col("name").replace(respelled(of_b["name"], of_a["name"])))
    count_a, count_b = tally_a.sample_count, tally_b.sample_count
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
        if min(count_a, count_b) < 2:
            return pl.lit(None, pl.Float64)
        tested = frame.select(
            change=larger("mean", "b", suffix) - larger("mean", "a", suffix),
            a=larger("var", "a", suffix),
            b=larger("var", "b", suffix),
        )
        found = margins((count_a, count_b), *(column.to_numpy() for column in tested))
        return pl.lit(pl.Series(found))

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
    timed = a.has_times and b.has_times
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
