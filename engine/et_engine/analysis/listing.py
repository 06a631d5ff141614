"""Plain listings of a trace: its tree, its threads and its counts."""

import numpy as np
import polars as pl

from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.categories import KERNEL_CATEGORY, OP_CATEGORY
from et_engine.model.schema import DEVICE_WORK, GPU_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace


def tree(
    trace: RankTrace, scope: Scope, depth: int | None = None, match: str | None = None
) -> pl.DataFrame:
    """The scope's rows of `nodes`. `depth` counts levels below the scope's own node, if any."""
    rows = scope.rows(trace)
    wanted = np.ones(len(trace.col.kind[rows]), np.bool_)
    if depth is not None:
        anchor = scope.anchor(trace)
        top = (
            trace.col.depth[rows].min(initial=1 << 30)
            if anchor is None
            else trace.col.depth[anchor]
        )
        wanted &= trace.col.depth[rows] <= int(top) + depth
    ids = where(rows, wanted)
    if match is not None:
        from et_engine.analysis.naming import find_glob  # A summary needs none of it.

        ids = ids[np.isin(ids, find_glob(trace, scope, match))]
    return trace.frame(ids)


def job_tree(
    job: Job, scope: Scope, depth: int | None = None, match: str | None = None
) -> pl.DataFrame:
    """As `tree`, over all ranks and with the job's ids."""
    return pl.concat(place.in_job(rows) for place, rows in across(job, scope, tree, depth, match))


def job_threads(job: Job, scope: Scope) -> pl.DataFrame:
    """As `threads`, over all ranks and with the job's ids."""
    return pl.concat(rows for _, rows in across(job, scope, _threads_in_job))


def _threads_in_job(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    rows = trace.place.in_job(threads(trace, scope))
    return rows if trace.has_et else rows.with_columns(root="id")


def threads(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """The tracks that have events in the scope. `events` and `busy_ns` are of the whole track.

    `root` is the ET's own id of the thread's root node; with no ET it is the same as `id`.
    """
    tracks = trace.tracks
    if not scope.is_whole:
        used = np.unique(trace.col.track[scope.rows(trace)]).tolist()
        tracks = tracks.filter(pl.col("track").is_in(used))
    return tracks.select(
        *("rank", "pid", "tid", "name"),
        kind=pl.when("is_stream").then(pl.lit("stream")).otherwise(pl.lit("thread")),
        root="root" if trace.has_et else "id",
        id="id",
        events="events",
        busy_ns="busy_ns",
    )


def counts(trace: RankTrace, scope: Scope) -> dict[str, int]:
    """`ops`, `kernels`, `device_events`, `other_device_events` (MTIA, CUPTI) and `nodes`.

    `nodes` counts the entries of an ET, and otherwise the rows of the table.
    """
    rows = scope.rows(trace)
    kind, category = trace.col.kind[rows], trace.col.category[rows]
    entries = [file.entries for file in trace.files if file.entries is not None]
    other_kinds: frozenset[Kind] = DEVICE_WORK - GPU_WORK
    return {
        "ops": int(np.count_nonzero(category == trace.category_code(OP_CATEGORY))),
        "kernels": int(np.count_nonzero(category == trace.category_code(KERNEL_CATEGORY))),
        "device_events": int(np.count_nonzero(among(kind, GPU_WORK))),
        "other_device_events": int(np.count_nonzero(among(kind, other_kinds))),
        "nodes": sum(entries) if entries and scope.is_whole else len(kind),
    }
