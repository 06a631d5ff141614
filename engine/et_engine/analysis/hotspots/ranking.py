"""Add up calls and times by name."""

from collections.abc import Callable
from typing import cast

import numpy as np
import polars as pl

from et_engine.analysis.critical_path import charged_to, time_on_path
from et_engine.analysis.groups import Groups
from et_engine.analysis.hotspots.stall import stall_ranking
from et_engine.analysis.roofline.shapes import RATE_INPUTS, by_shape
from et_engine.analysis.source import attribution
from et_engine.analysis.source.origins import By
from et_engine.arrays.types import Ints
from et_engine.base.errors import TraceError
from et_engine.model.arguments import tensor_bytes
from et_engine.model.categories import KERNEL_CATEGORY, OP_CATEGORY
from et_engine.model.schema import ANNOTATIONS, CALLS, DEVICE_WORK, Kind
from et_engine.model.scope import Scope, require_times
from et_engine.model.selection import of_kinds, where
from et_engine.model.trace import RankTrace

Grouping = Callable[[RankTrace, Scope], Groups]


def _of_category(category: str) -> Grouping:
    def group(trace: RankTrace, scope: Scope) -> Groups:
        rows = scope.rows(trace)
        ids = where(rows, trace.col.category[rows] == trace.category_code(category))
        return Groups(ids, trace.col.name[ids], trace.names)

    return group


def _of_kinds(kinds: frozenset[Kind]) -> Grouping:
    def group(trace: RankTrace, scope: Scope) -> Groups:
        ids = of_kinds(trace, scope, kinds)
        return Groups(ids, trace.col.name[ids], trace.names)

    return group


GROUPINGS: dict[str, Grouping] = {
    "op": _of_category(OP_CATEGORY),
    "kernel": _of_category(KERNEL_CATEGORY),
    "module": attribution.by_module,
    "source": attribution.by_source,
    "shape": by_shape,
    "device": _of_kinds(DEVICE_WORK),
    "call": _of_kinds(CALLS),
    "annotation": _of_kinds(ANNOTATIONS),
}
RANKINGS = {
    "self": "self_ns",
    "total": "total_ns",
    "longest": "longest_ns",
    "device": "device_ns",
    "critical": "critical_ns",
    "stall": "score",
    "calls": "calls",
    "bytes": "bytes",
}
"""The column by which each ranking orders its rows."""


def hotspots(
    trace: RankTrace, scope: Scope, by: str = "op", rank_by: str | None = None
) -> pl.DataFrame:
    """One row for each name, costliest first and ties by name.

    Columns: `name`, `calls`, `self_ns`, `total_ns`, `device_ns` and `critical_ns`, and those that
    the grouping adds. In an ET with no times those are null, the default ranking is by calls, and
    `bytes` is the size of the tensors passed. Ranked by stall, a row is a single call. Ranked by
    longest, `longest_ns` is the time of each name's longest call.
    """
    rank_by = checked_ranking(by, rank_by, trace.has_times)
    if rank_by == "stall":
        require_times(trace)
        return _stalls(trace, scope)
    return ranked(totals(trace, scope, by, rank_by), by, rank_by)


def checked_ranking(by: str, rank_by: str | None, has_times: bool) -> str:
    """The ranking asked for, or else the default. Raises for an unknown choice."""
    rank_by = rank_by or ("self" if has_times else "calls")
    for choice, known in ((by, GROUPINGS), (rank_by, RANKINGS)):
        if choice not in known:
            raise TraceError(f"Hotspots know no {choice!r}.", f"Use one of {', '.join(known)}.")
    return rank_by


def totals(trace: RankTrace, scope: Scope, by: str, rank_by: str) -> pl.DataFrame:
    """One rank's rows in no order, with the columns that adding up ranks needs."""
    if rank_by not in ("calls", "bytes"):
        require_times(trace)
    with_bytes = rank_by == "bytes" or not trace.has_times

    def compute() -> pl.DataFrame:
        return _totals(trace, scope, by, with_bytes)

    key = f"hotspots {scope} {by} {with_bytes}"
    return trace.cached_on_disk(key, compute) if scope.is_whole else compute()


def ranked(rows: pl.DataFrame, by: str, rank_by: str) -> pl.DataFrame:
    """`totals` as users see them."""
    rows = rows.drop(RATE_INPUTS, strict=False)
    return (rows if rank_by == "longest" else rows.drop("longest_ns")).sort(
        pl.col("name").is_in(attribution.LEFTOVERS if by in attribution.OUTSIDE else []),
        RANKINGS[rank_by],
        "name",
        descending=[False, True, False],
        nulls_last=True,
    )


def calls_of(trace: RankTrace, scope: Scope, by: str, name: str) -> Ints:
    """The ids behind one row of `hotspots`, slowest first."""
    groups = GROUPINGS[by](trace, scope)
    ids = groups.ids[groups.codes == (groups.names.index(name) if name in groups.names else -1)]
    slowest_first: Ints = ids[np.argsort(-trace.col.dur[ids], kind="stable")]
    return slowest_first


def _totals(trace: RankTrace, scope: Scope, by: str, with_bytes: bool) -> pl.DataFrame:
    groups = GROUPINGS[by](trace, scope)
    col, ids = trace.col, groups.ids
    frame = pl.DataFrame(
        {
            "name": pl.Series(groups.names, dtype=pl.String),
            "calls": np.bincount(groups.codes, minlength=len(groups.names)),
        }
    )
    dur = col.dur[ids]
    device = dur if by == "device" else col.device[ids]  # The column lacks MTIA and CUPTI work.
    times = {"self_ns": col.self_time[ids], "total_ns": dur, "device_ns": device}
    if trace.has_times:
        frame = frame.with_columns(
            **{key: groups.sums(values) for key, values in times.items()},
            critical_ns=_on_path(trace, scope, by, groups),
        )
    else:
        frame = frame.with_columns(**dict.fromkeys([*times, "critical_ns"], pl.lit(None, pl.Int64)))
    if with_bytes and by == "shape":  # It has its own, from the op's model.
        frame = frame.with_columns(bytes=None)
    elif with_bytes:
        frame = frame.with_columns(bytes=groups.sums(tensor_bytes(trace, ids)))
    frame = frame.with_columns(longest_ns=groups.largest(dur))
    if groups.columns is not None:
        frame = frame.with_columns(groups.columns)
    return frame.filter(pl.col("calls") > 0)


def _on_path(trace: RankTrace, scope: Scope, by: str, groups: Groups) -> Ints:
    """Each row's time on the critical path."""
    if by not in attribution.OUTSIDE:
        return groups.sums(charged_to(trace, scope, groups.ids))
    # Modules and lines own nodes that lie outside their frames, such as backward ops.
    path = time_on_path(trace, scope)
    path = path.with_columns(
        name=attribution.row_names(trace, path["node"].to_numpy(), cast(By, by))
    )
    times = dict(path.group_by("name").agg(pl.sum("critical_ns")).rows())
    return np.array([times.get(name, 0) for name in groups.names], np.int64)


def _stalls(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    frame = stall_ranking(trace, scope)
    ids, places = np.unique(frame["node"].to_numpy(), return_inverse=True)
    return frame.with_columns(critical_ns=charged_to(trace, scope, ids)[places])
