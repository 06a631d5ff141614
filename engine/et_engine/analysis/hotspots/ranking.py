"""Add up calls and times by name.

What is slow to import waits until it is needed, since a cached ranking needs none of it.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from et_engine.analysis.groups import LEFTOVERS, OUTSIDE, RATE_INPUTS, Groups
from et_engine.arrays.types import Ints
from et_engine.base.errors import TraceError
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


def _by_module(trace: RankTrace, scope: Scope) -> Groups:
    from et_engine.analysis.source.attribution import by_module

    return by_module(trace, scope)


def _by_source(trace: RankTrace, scope: Scope) -> Groups:
    from et_engine.analysis.source.attribution import by_source

    return by_source(trace, scope)


def _by_library(trace: RankTrace, scope: Scope) -> Groups:
    from et_engine.analysis.source.attribution import by_library

    return by_library(trace, scope)


def _by_shape(trace: RankTrace, scope: Scope) -> Groups:
    from et_engine.analysis.roofline.shapes import by_shape

    return by_shape(trace, scope)


GROUPINGS: dict[str, Grouping] = {
    "op": _of_category(OP_CATEGORY),
    "kernel": _of_category(KERNEL_CATEGORY),
    "module": _by_module,
    "source": _by_source,
    "shape": _by_shape,
    "device": _of_kinds(DEVICE_WORK),
    "call": _of_kinds(CALLS),
    "annotation": _of_kinds(ANNOTATIONS),
    "library": _by_library,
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
        from et_engine.analysis.hotspots.sums import stalls

        require_times(trace)
        return stalls(trace, scope)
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
        from et_engine.analysis.hotspots.sums import sum_groups

        return sum_groups(trace, scope, by, GROUPINGS[by](trace, scope), with_bytes)

    key = f"hotspots {scope} {by} {with_bytes}"
    return trace.cached_on_disk(key, compute) if scope.is_whole else compute()


def ranked(rows: pl.DataFrame, by: str, rank_by: str) -> pl.DataFrame:
    """`totals` as users see them."""
    rows = rows.drop(RATE_INPUTS, strict=False)
    return (rows if rank_by == "longest" else rows.drop("longest_ns")).sort(
        pl.col("name").is_in(LEFTOVERS if by in OUTSIDE else []),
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
