"""Work out one rank's rows of the hotspots, with their time on the critical path."""

from typing import cast

import numpy as np
import polars as pl

from et_engine.analysis.critical_path import charged_to, time_on_path
from et_engine.analysis.groups import OUTSIDE, Groups
from et_engine.analysis.hotspots.stall import stall_ranking
from et_engine.analysis.source import attribution
from et_engine.analysis.source.origins import By
from et_engine.arrays.types import Ints
from et_engine.model.arguments import tensor_bytes
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


def sum_groups(
    trace: RankTrace, scope: Scope, by: str, groups: Groups, with_bytes: bool
) -> pl.DataFrame:
    col, ids = trace.col, groups.ids
    frame = pl.DataFrame(
        {
            "name": pl.Series(groups.names, dtype=pl.String),
            "calls": np.bincount(groups.codes, minlength=len(groups.names)),
        }
    )
    device = col.dur if by == "device" else col.device  # The column lacks MTIA and CUPTI work.
    times = {"self_ns": col.self_time, "total_ns": col.dur, "device_ns": device}
    if trace.has_times:
        frame = frame.with_columns(
            **{key: groups.column_sums(column) for key, column in times.items()},
            critical_ns=_on_path(trace, scope, by, groups),
        )
    else:
        frame = frame.with_columns(**dict.fromkeys([*times, "critical_ns"], pl.lit(None, pl.Int64)))
    if with_bytes and by == "shape":  # It has its own, from the op's model.
        frame = frame.with_columns(bytes=None)
    elif with_bytes:
        frame = frame.with_columns(bytes=groups.sums(tensor_bytes(trace, ids)))
    frame = frame.with_columns(longest_ns=groups.largest(col.dur))
    if groups.columns is not None:
        frame = frame.with_columns(groups.columns)
    return frame.filter(pl.col("calls") > 0)


def _on_path(trace: RankTrace, scope: Scope, by: str, groups: Groups) -> Ints:
    """Each row's time on the critical path."""
    if by not in OUTSIDE:
        return groups.sums(charged_to(trace, scope, groups.ids))
    # Modules and lines own nodes that lie outside their frames, such as backward ops.
    path = time_on_path(trace, scope)
    path = path.with_columns(
        name=attribution.row_names(trace, path["node"].to_numpy(), cast(By, by))
    )
    times = dict(path.group_by("name").agg(pl.sum("critical_ns")).rows())
    return np.array([times.get(name, 0) for name in groups.names], np.int64)


def stalls(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    frame = stall_ranking(trace, scope)
    ids, places = np.unique(frame["node"].to_numpy(), return_inverse=True)
    return frame.with_columns(critical_ns=charged_to(trace, scope, ids)[places])
