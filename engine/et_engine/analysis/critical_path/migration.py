"""Tell which files a path of version 1 was of, and where they lay among its ids."""

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.browse import migration
from et_engine.model.keys import RankKeys, StoredFile
from et_engine.model.trace import RankTrace


def files_by_identity(keys: RankKeys, path: CriticalPath) -> list[StoredFile]:
    return migration.former_files(keys, path.origin.identity, path.origin.scope.rank or 0)


def may_be_of(keys: RankKeys, path: CriticalPath) -> bool:
    """Whether `files_by_segments` is worth trying."""
    return any(migration.was_recording_at(keys, path.origin.scope.rank or 0, path.start_ns))


def files_by_segments(trace: RankTrace, path: CriticalPath) -> list[StoredFile]:
    """For a company that is gone: find the ids at which each segment of work lies in its event."""
    is_work = pl.col("kind").cast(pl.String).str.contains("^(cpu$|gpu_)")
    work = path.segments.drop_nulls("node").filter(is_work)
    if work.is_empty() or not may_be_of(trace.keys, path):
        return []
    shift = trace.keys.placed()[0].shift_ns
    stored = work["node"].to_numpy()
    start, end = (work[key].to_numpy() + shift for key in ("start_ns", "end_ns"))
    begins, ends = trace.col.start, trace.col.start + trace.col.dur
    name = work["name"][0].rpartition("~")[2]  # What follows a home folder, if it had one.
    for node in np.flatnonzero((begins <= start[0]) & (ends >= end[0]))[::-1].tolist():
        if not trace.name(node).endswith(name):
            continue
        nodes = stored - (first_id := int(stored[0]) - node)
        are_ids = nodes.min() >= 0 and nodes.max() < len(trace)
        if are_ids and ((begins[nodes] <= start) & (ends[nodes] >= end)).all():
            return migration.placed_as(trace.keys, path.origin.scope.rank or 0, first_id)
    return []
