"""The Python API: `load`, and the `Trace` that it returns. docs/api.md describes it.

The rest of the engine never imports this. Analyses that are slow to import wait until called.
"""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from et_engine.analysis.listing import job_threads, job_tree
from et_engine.base.reading_options import ReadingOptions
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.job.opening import open_job
from et_engine.model.scope import WHOLE, Scope
from et_engine.model.trace import RankTrace

if TYPE_CHECKING:
    from et_engine.analysis.critical_path import CriticalPath


class Trace:
    """The ranks of a job, however many. Make one with `et_engine.load`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.kind, self.has_times, self.ranks = job.kind, job.has_times, job.ranks

    def __len__(self) -> int:
        return self._job.size

    def __repr__(self) -> str:
        return f"<Trace {self._job.label!r}: {self.kind}, {len(self):,} nodes>"

    @property
    def warnings(self) -> list[str]:
        """What was repaired, dropped or guessed."""
        _ = self.link_share  # Linking has warnings of its own.
        return self._job.warnings

    @cached_property
    def link_share(self) -> float | None:
        """The share of the ET's nodes that found their Kineto event; None unless linked."""
        if self.kind != "linked":
            return None
        counts = [pair for _, pair in across(self._job, WHOLE, _link_counts) if pair]
        linked, total = (sum(pair[side] for pair in counts) for side in (0, 1))
        return linked / total if total else None

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """The whole table, in memory. Prefer `tree` for a part of it."""
        return pl.concat(place.in_job(rows) for place, rows in across(self._job, WHOLE, _nodes))

    @cached_property
    def steps(self) -> pl.DataFrame:
        """One row for each step of each rank."""
        return pl.concat(files.step_frame() for files in self._job.files.values())

    def tree(
        self, scope: Scope = WHOLE, *, depth: int | None = None, match: str | None = None
    ) -> pl.DataFrame:
        """The rows of `nodes` in a scope, down to `depth`, whose names fit the glob `match`."""
        return job_tree(self._job, scope, depth, match)

    def threads(self, scope: Scope = WHOLE) -> pl.DataFrame:
        """The thread index: one row for each thread and stream, with the id of its root."""
        return job_threads(self._job, scope)

    def hotspots(
        self, scope: Scope = WHOLE, *, by: str = "op", rank_by: str | None = None
    ) -> pl.DataFrame:
        """Calls and times added up by name, costliest first."""
        from et_engine.analysis.hotspots.across import job_hotspots

        return job_hotspots(self._job, scope, by, rank_by)

    def findings(self, scope: Scope = WHOLE) -> pl.DataFrame:
        """What slows one rank, costliest first, each with its evidence and a suggestion."""
        from et_engine.analysis.findings.across import job_diagnosis

        return job_diagnosis(self._job, scope).findings

    def critical_path(self, scope: Scope = WHOLE) -> "CriticalPath":
        """The chain of work that sets the length of the scope, through all its ranks."""
        from et_engine.analysis.critical_path.across import job_path

        return job_path(self._job, scope)

    def sql(self, query: str, scope: Scope = WHOLE) -> pl.DataFrame:
        """The result of a query over the tables in docs/sql.md."""
        from et_engine.sql.across import job_query

        return job_query(self._job, scope, query)

    def replay(self, scope: Scope = WHOLE, **settings: Any) -> pl.DataFrame:
        """Run the scope's ops with torch in a worker process: one row for each. Nothing is stored.

        `settings` are named as the flags of `et-tui replay`, such as `iterations`.
        """
        from et_engine.replay.protocol import Settings
        from et_engine.replay.runner import Replayer
        from et_engine.replay.selection import of_job

        with Replayer() as replayer:
            return replayer.replay(of_job(self._job, scope), Settings(**settings)).rows


def load(
    *paths: str | os.PathLike[str],
    rank: int | None = None,
    strict: bool = False,
    comm: str | Iterable[str] = (),
    steps_by: str | None = None,
) -> Trace:
    """Open traces: files, archives or folders. A Kineto trace and an ET of one run are linked.

    With `rank`, only that rank is opened. With `strict`, a damaged file is refused, not repaired.
    `comm` has globs for more kernels that communicate, and `steps_by` one for the annotations that
    mark the steps.
    """
    options = ReadingOptions((comm,) if isinstance(comm, str) else tuple(comm), steps_by)
    job = open_job(paths, strict=strict, options=options)
    job = job if rank is None else job.alone(rank)
    job.trace()  # Files that cannot be linked are refused here, and not at some later call.
    return Trace(job)


def restore_path(file: str | os.PathLike[str], trace: Trace | None = None) -> "CriticalPath":
    """Read what `CriticalPath.save` wrote. With `trace`, in its ids, and only if it is its own."""
    from et_engine.analysis.critical_path.moved import in_job
    from et_engine.analysis.critical_path.saved import restore, restore_in

    return restore(file) if trace is None else in_job(*restore_in(trace._job, file))


def _nodes(trace: RankTrace, _: Scope) -> pl.DataFrame:
    return trace.frame(range(len(trace)))


def _link_counts(trace: RankTrace, _: Scope) -> tuple[int, int] | None:
    return trace.table.link_counts
