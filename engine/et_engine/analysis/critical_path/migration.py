"""Tell which files a path of version 1 was of, and where they lay among its ids."""

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.arrays.types import NONE, Ints
from et_engine.browse import migration
from et_engine.model.keys import RankKeys, StoredFile
from et_engine.model.trace import RankTrace

_MOST = 0.9
"""The share of the path's work that must be found. A better reader may have mended the rest."""
_OF_ONE_RANK = 0.2
"""The same for a fused file, whose ranks were read as one, so that the path wanders among them."""
_ANY_TIME = 1 << 62


def files_by_identity(keys: RankKeys, path: CriticalPath) -> list[StoredFile]:
    return migration.former_files(keys, path.origin.identity, path.origin.scope.rank or 0)


def may_be_of(keys: RankKeys, path: CriticalPath) -> bool:
    """Whether `nodes_by_times` is worth trying."""
    rank = path.origin.scope.rank or 0
    return any(
        file.span[0] < path.end_ns and path.start_ns < file.span[1]
        for file in keys.files
        if file.span and migration.could_have_been(keys, file, rank)
    )


def nodes_by_times(trace: RankTrace, path: CriticalPath, names: pl.Series) -> pl.Series | None:
    """For a table that is gone: the node of each event of the graph, or None if it is another's.

    Version 1 has no start for an event, but its segments and edges tell a time that it covered.
    Events of one name are taken in order, each to the next node that covers its time.
    """
    events, col = path.graph.events, trace.col
    shift = trace.keys.placed()[0].shift_ns
    is_work = pl.col("kind").cast(pl.String).str.contains("^(cpu$|gpu_)")
    work = path.segments.drop_nulls("node").filter(is_work)
    on_path = np.searchsorted(events["node"].to_numpy(), work["node"].to_numpy())
    begun_by, lasts_to = _covered(path, work, on_path)
    found = np.full(len(events), NONE)
    codes = {name: code for code, name in enumerate(trace.names)}
    timed = pl.DataFrame({"name": names}).with_row_index().filter(begun_by < _ANY_TIME)
    for name, rows in timed.group_by("name").agg("index").iter_rows():
        ids = np.flatnonzero(col.name == codes.get(name, NONE))
        start = col.start[ids].astype(np.int64) - shift
        end = start + col.dur[ids]
        at, is_free = 0, np.ones(len(ids), np.bool_)
        for row in rows:
            first, last = begun_by[row], lasts_to[row]
            if not (at < len(ids) and is_free[at] and start[at] <= first and end[at] >= last):
                fitting = np.flatnonzero(is_free & (start <= first) & (end >= last))
                if not len(fitting):
                    continue
                at = int(fitting[np.searchsorted(fitting, at) % len(fitting)])
            found[row], is_free[at] = ids[at], False
            at += 1
    # Events that today's reader leaves out altogether say nothing either way.
    held = trace.name_series.gather(np.unique(col.name))
    known = np.unique(on_path[names.is_in(held.implode()).to_numpy()[on_path]])
    share = np.mean(found[known] != NONE) if len(known) else 0
    if share < (_OF_ONE_RANK if trace.keys.files[0].is_fused else _MOST):
        return None
    parents = events["parent"].to_numpy()
    for row in np.flatnonzero(parents != NONE)[::-1].tolist():  # Those with no time of their own.
        if found[row] != NONE and found[parent := int(parents[row])] == NONE:
            above = reversed(trace.ancestors(found[row]))
            found[parent] = next((n for n in above if trace.name(n) == names[parent]), NONE)
    return pl.Series(found).set(pl.Series(found == NONE), None)


def _covered(path: CriticalPath, work: pl.DataFrame, on_path: Ints) -> tuple[Ints, Ints]:
    """For each event, a time by which it had begun, and one until which it lasted."""
    graph = path.graph
    time = graph.points["time_ns"].to_numpy() + path.start_ns
    edges, event = graph.edges[graph.shares["edge"]], graph.shares["event"].to_numpy()
    source, target = (time[edges[key].to_numpy()] for key in ("source", "target"))
    own = graph.shares["weight_ns"].to_numpy()
    begun_by, lasts_to = (np.full(len(graph.events), t) for t in (_ANY_TIME, -_ANY_TIME))
    np.minimum.at(begun_by, event, target - own)
    np.maximum.at(lasts_to, event, source + own)
    np.minimum.at(begun_by, on_path, work["start_ns"].to_numpy())
    np.maximum.at(lasts_to, on_path, work["end_ns"].to_numpy())
    return begun_by, lasts_to
