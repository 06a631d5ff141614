"""The Python API: `load`, and the `Trace` that it returns. docs/api.md describes it.

The rest of the engine never imports this. Analyses that are slow to import wait until called.
"""

import os
from collections.abc import Iterable
from functools import cached_property
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import polars as pl

from et_engine.analysis.listing import job_threads, job_tree
from et_engine.base.reading_options import ReadingOptions
from et_engine.job import profilers
from et_engine.job.across import across, step_of
from et_engine.job.job import Job
from et_engine.job.opening import open_job
from et_engine.model.scope import WHOLE, Scope
from et_engine.model.trace import RankTrace

if TYPE_CHECKING:
    from et_engine.analysis.critical_path import CriticalPath


class Trace:
    """The ranks of a job, however many. Make one with `et_engine.load`."""

    def __init__(self, job: Job, folders: Iterable[object] = ()) -> None:
        self._job = job
        self._folders = list(folders)  # A profiler's file lasts for as long as its trace.
        self.kind, self.has_times, self.ranks = job.kind, job.has_times, job.ranks

    def __len__(self) -> int:
        return self._job.size

    def __repr__(self) -> str:
        return f"<Trace {self._job.label!r}: {self.kind}, {len(self):,} nodes>"

    def _repr_html_(self) -> str:
        """The report, for a notebook."""
        page: str = entry_points(group="et_engine.display")["html"].load()(self._job)
        return page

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

    def step_times(self, scope: Scope = WHOLE) -> pl.DataFrame:
        """Each step of each rank with its phase and parts, as `et-tui steps` lists them."""
        from et_engine.analysis.steps.table import job_steps

        return job_steps(self._job, scope)

    def memory(
        self, scope: Scope = WHOLE, *, device: str | None = None, by: str = "site", at: str = "peak"
    ) -> pl.DataFrame:
        """What is live at the peak, largest first, on the rank and device where that is highest."""
        from et_engine.analysis.memory.across import peaks_by_rank, where_fullest
        from et_engine.analysis.memory.usage import memory

        peaks = peaks_by_rank(self._job, scope, device)
        trace, own = where_fullest(self._job, scope, peaks, device)
        found = memory(trace, own, device, by, at).in_job(trace.place)
        rank, name = pl.lit(found.rank, pl.Int64), pl.lit(found.usage.device)
        return found.live.with_columns(rank=rank, device=name)

    def rank_times(self, scope: Scope = WHOLE) -> pl.DataFrame:
        """Each rank's mean step, waiting and lateness, as `et-tui ranks` lists them."""
        from et_engine.analysis.ranks.survey import survey

        rows = survey(self._job, scope.phase).at_step(step_of(self._job, scope)).rows
        return rows if scope.rank is None else rows.filter(rank=scope.rank)

    def diff(
        self,
        other: "Trace",
        scope: Scope = WHOLE,
        other_scope: Scope | None = None,
        *,
        by: str = "op",
    ) -> pl.DataFrame:
        """What changed from this trace to `other`, the largest effect on a step first."""
        from et_engine.analysis.diff import changes
        from et_engine.analysis.diff.opening import sides_of

        return changes(*sides_of((self._job, other._job), (scope, other_scope or scope)), by)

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
    *paths: str | os.PathLike[str] | profilers.Profiler,
    rank: int | None = None,
    strict: bool = False,
    comm: str | Iterable[str] = (),
    steps_by: str | None = None,
) -> Trace:
    """Open traces: files, archives or folders. A Kineto trace and an ET of one run are linked.

    A finished `torch.profiler.profile` can stand for a file.

    With `rank`, only that rank is opened. With `strict`, a damaged file is refused, not repaired.
    `comm` has globs for more kernels that communicate, and `steps_by` one for the annotations that
    mark the steps.
    """
    options = ReadingOptions((comm,) if isinstance(comm, str) else tuple(comm), steps_by)
    files: list[str | os.PathLike[str]] = []
    folders = []
    for each in paths:
        if isinstance(each, profilers.Profiler):
            each, folder = profilers.export(each)
            folders.append(folder)
        files.append(each)
    job = open_job(files, strict=strict, options=options)
    job = job if rank is None else job.alone(rank)
    job.trace()  # Files that cannot be linked are refused here, and not at some later call.
    return Trace(job, folders)


def restore_path(file: str | os.PathLike[str], trace: Trace | None = None) -> "CriticalPath":
    """Read what `CriticalPath.save` wrote. With `trace`, in its ids, and only if it is its own."""
    from et_engine.analysis.critical_path.saved import restore, restore_for

    return restore(file) if trace is None else restore_for(trace._job, file)


def _nodes(trace: RankTrace, _: Scope) -> pl.DataFrame:
    return trace.frame(range(len(trace)))


def _link_counts(trace: RankTrace, _: Scope) -> tuple[int, int] | None:
    return trace.table.link_counts
