"""The critical path of a job, with the job's ids."""

import polars as pl

from et_engine.analysis.critical_path.job.meetings import meetings_of
from et_engine.analysis.critical_path.job.path import JobPath, stays_because
from et_engine.analysis.critical_path.moved import MovedPath, in_job
from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.analysis.critical_path.traced import critical_path
from et_engine.analysis.source.origins import origins
from et_engine.job.across import one_rank, split
from et_engine.job.job import Job
from et_engine.model.scope import Scope

_MOST_CACHED = 3


def job_path(job: Job, scope: Scope) -> CriticalPath:
    """A `JobPath` through all the ranks of a scope. The last few are cached.

    It is the path of one rank, the lowest, if the scope lies in one or nothing ties any together.
    """
    known: dict[Scope, CriticalPath] = job.cached(job_path, dict)
    found = known.pop(scope, None) or _path(job, scope)
    if isinstance(found, JobPath):  # Each rank caches its own.
        known[scope] = found
        for old in list(known)[:-_MOST_CACHED]:
            known.pop(old, None)
    return found


def with_lines(job: Job, rows: pl.DataFrame) -> pl.DataFrame:
    """Rows with a `rank` and a `node`, and the `line` of the user's code that each comes from."""
    lines: dict[int, str | None] = {}
    for (rank,), own in rows.drop_nulls("node").group_by("rank"):
        trace, nodes = job.trace(rank), own["node"].to_numpy()
        found = origins(trace, nodes - trace.place.first_id)["line"]
        lines |= zip(nodes.tolist(), found, strict=True)
    return rows.with_columns(line=pl.Series([*map(lines.get, rows["node"])], dtype=pl.String))


def _path(job: Job, scope: Scope) -> CriticalPath:
    parts = split(job, scope)
    meetings = None
    if len(parts) > 1 and job.has_times:
        meetings = meetings_of(job, [part.files.place.rank for part in parts], scope.step)
        if meetings.offsets:
            return JobPath(job, scope, parts, meetings)
    trace, own = one_rank(job, scope)
    path = in_job(trace, critical_path(trace, own))
    if meetings is None:
        return path
    notes = [f"No collective ties these ranks together, so this is the path of rank {own.rank}."]
    on_path = meetings.unlinked.join(path.by_node, "node", "semi").unique("node")
    same = [(file, file) for file in path.origin.files]
    return MovedPath(path, same, notes=notes + stays_because(on_path))
