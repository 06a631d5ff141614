"""Walk a job's path from rank to rank, opening only the ranks that it comes to."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.archive import SEGMENTS, PathOrigin
from et_engine.analysis.critical_path.doubts import doubts
from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.critical_path.job.meetings import Meetings, waits_of
from et_engine.analysis.critical_path.job.rank_graph import before_recording
from et_engine.analysis.critical_path.job.what_if import JobGraphs
from et_engine.analysis.critical_path.job.window import JobWindow, job_window
from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS
from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.critical_path.solve import Prediction
from et_engine.analysis.critical_path.traced import NO_EVENT, NOT_RECORDED, TracedPath
from et_engine.analysis.critical_path.walk import Stop, Walk, Walker
from et_engine.analysis.ranks.pipeline import stage_ranks
from et_engine.analysis.ranks.survey import survey
from et_engine.arrays.coverage import Coverage
from et_engine.base import units
from et_engine.base.words import spell
from et_engine.job.across import RankScope
from et_engine.job.job import Job
from et_engine.model.scope import Scope

_LENGTH = pl.col("end_ns") - pl.col("start_ns")


class JobPath(CriticalPath):
    """It has the job's ids, and its times are on the aligned clocks: see `offsets`."""

    def __init__(self, job: Job, scope: Scope, parts: list[RankScope], meetings: Meetings) -> None:
        offsets = meetings.offsets
        self._job, self._meetings = job, meetings
        self._scopes = {p.files.place.rank: p for p in parts if p.files.place.rank in offsets}
        self._left_out = [rank for rank in job.ranks if rank not in offsets]
        window = job_window(job, scope, offsets)
        self._calls = meetings.within((window.start, window.end))
        self.graphs = JobGraphs(job, self._scopes, window, self._calls, offsets)
        self._last_rank = window.last_rank
        files = (f for own, _ in self._scopes.values() for f in own.keys.placed(own.place.first_id))
        words = scope.describe(job.trace(window.last_rank))
        origin = PathOrigin(job.label, scope, words, tuple(files), offsets=offsets)
        super().__init__(origin, window.start, window.end)

    @cached_property
    def waits(self) -> pl.DataFrame:
        """Every call in the window that waited for another rank, on the path or off it.

        Columns: `rank`, `node`, `kind`, the wait's `start_ns` and `end_ns`, and its cause:
        `last_rank`, which came at that end with `last_node`.
        """
        since = pl.col("since_ns").clip(self.start_ns).alias("start_ns")
        until = pl.col("ready_ns").alias("end_ns")
        return waits_of(self._calls).select(
            "rank", "node", "kind", since, until, "last_rank", "last_node"
        )

    @cached_property
    def parts(self) -> dict[int, TracedPath]:
        """What the path spends in each rank that it comes to, with that rank's ids and times."""
        parts = {}
        for rank, walk in self._walks.items():
            parts[rank] = part = TracedPath(walk.schedule.trace, self._scopes[rank].scope, walk)
            gaps = (before_recording(walk.schedule), part.unrecorded)
            part.unrecorded = Coverage(
                np.concatenate([gap.starts for gap in gaps]),
                np.concatenate([gap.ends for gap in gaps]),
            )
        return parts

    @property
    def hosts(self) -> set[str]:
        return self._job.hosts

    @property
    def by_kind(self) -> dict[str, int]:
        times = self._totals.group_by("kind").agg(pl.sum("ns"))
        return dict.fromkeys(SEGMENT_KINDS, 0) | dict(times.rows())

    @property
    def by_rank(self) -> dict[int, int]:
        return dict(self._totals.group_by("rank").agg(pl.sum("ns")).sort("rank").rows())

    @cached_property
    def by_node(self) -> pl.DataFrame:
        delay = pl.col("ns").filter(pl.col("kind").is_in(["launch_delay", "kernel_gap"]))
        by_node = self._totals.drop_nulls("node").group_by("node")
        return by_node.agg(critical_ns=pl.sum("ns"), delay_ns=delay.sum()).sort("node")

    @cached_property
    def warnings(self) -> list[str]:
        found = doubts(*self._walks.values())
        on_path = self._meetings.unlinked.join(self.by_node, "node", "semi")
        found += stays_because(on_path.unique("node"))
        if self._left_out:
            found.append(
                f"This leaves out {spell('rank', self._left_out)}, which no collective ties to "
                "the others in this scope."
            )
        if unknown_ns := self._totals.filter("is_unknown")["ns"].sum():
            found.append(
                f"For {units.duration(int(unknown_ns))} the path is in a rank that was not "
                "recording. That counts as untraced, and what-if leaves it as it is."
            )
        return found

    @cached_property
    def graph(self) -> Graph:
        return self.graphs.whole()

    def batches(self) -> Iterator[pl.DataFrame]:
        for rank, part in self.parts.items():
            yield from (self._in_job(rank, batch) for batch in part.batches())

    def segments_between(self, start: int, end: int) -> pl.DataFrame:
        offsets = self.offsets
        found = (
            self._in_job(rank, part.segments_between(start - offsets[rank], end - offsets[rank]))
            for rank, part in self.parts.items()
        )
        return pl.concat(found).sort("start_ns")

    def _predict(
        self,
        factors: Mapping[Any, float],
        launched: bool,
        transfers: float,
        like_median: Collection[int],
    ) -> Prediction:
        asked = factors, launched, transfers, like_median
        found = self.graphs.predict(*asked)
        if like_median and self._two_steps:
            first, both = (self.graphs.over(*each).length(*asked) for each in self._two_steps)
            return replace(found, predicted_ns=both - first)
        return found

    @cached_property
    def _two_steps(self) -> list[tuple[dict[int, RankScope], JobWindow, pl.DataFrame]]:
        """In a pipeline: the step before, and it with this one.

        The first stage starts a step while a slow stage still ends the one before. That head start
        goes when the stage is mended, which only a window with both steps shows.
        """
        step, job = self.origin.scope.step, self._job
        if step is None or any(step - 1 not in files.steps for files, _ in self._scopes.values()):
            return []
        first = job_window(job, Scope(step=step - 1), self.offsets)
        if first.end != self.start_ns or not stage_ranks(survey(job)):
            return []
        earlier = {
            r: RankScope(f, Scope(rank=r, step=step - 1)) for r, (f, _) in self._scopes.items()
        }
        both = JobWindow(first.start, self.end_ns, self._last_rank)
        return [
            (parts, window, self._meetings.within(window[:2]))
            for parts, window in ((earlier, first), (self._scopes, both))
        ]

    @cached_property
    def _walks(self) -> dict[int, Walk]:
        walkers: dict[int, Walker] = {}
        causes: dict[int, tuple[int, int]] = {}

        def enter(rank: int) -> tuple[Walker, int, int]:
            (files, scope), offset = self._scopes[rank], self.offsets[rank]
            first_id = files.place.first_id
            if rank not in walkers:
                stops = []
                for _, node, _, since, until, *cause in self.waits.filter(rank=rank).iter_rows():
                    stops.append(Stop(node - first_id, since - offset, until - offset))
                    causes[node] = cause[0], cause[1]
                window = self.start_ns - offset, self.end_ns - offset
                walkers[rank] = Walker(Schedule(self._job.trace(rank), scope, window), stops)
            return walkers[rank], first_id, offset

        walker, first_id, offset = enter(self._last_rank)
        stop = walker.from_end()
        while stop:
            time, (rank, node) = stop.until + offset, causes[stop.node + first_id]
            walker, first_id, offset = enter(rank)
            stop = walker.from_call(node - first_id, time - offset)
        return {rank: walkers[rank].walked() for rank in sorted(walkers)}

    @cached_property
    def _totals(self) -> pl.DataFrame:
        keys = "rank", "kind", "node", (pl.col("name") == NOT_RECORDED).alias("is_unknown")
        return pl.concat(batch.group_by(keys).agg(ns=_LENGTH.sum()) for batch in self.batches())

    @cached_property
    def _overstaying(self) -> pl.Series:
        return self._meetings.calls.filter("overstays")["node"]

    def _in_job(self, rank: int, segments: pl.DataFrame) -> pl.DataFrame:
        moved = self._scopes[rank].files.place.in_job(segments)
        moved = moved.with_columns(pl.col("start_ns", "end_ns") + self.offsets[rank])
        if self._overstaying.is_empty():
            return moved
        # The partner was long done, so the thread was at something that left no event.
        is_own = pl.col("node").is_in(self._overstaying.implode())
        instead = {"kind": "untraced", "name": NO_EVENT, "op": NO_EVENT, "node": None}
        return moved.with_columns(
            pl.when(is_own).then(pl.lit(value, SEGMENTS[key])).otherwise(key).alias(key)
            for key, value in instead.items()
        )


def stays_because(unlinked: pl.DataFrame) -> list[str]:
    """Why a path stays on its rank at these rows of `Meetings.unlinked`."""
    partial = int(unlinked["is_matched"].sum())
    counts = {
        "Collectives of which ranks are missing": partial,
        "Calls with no partner in these files": len(unlinked) - partial,
    }
    return [
        f"{what} ({count:,} on the path): the path stays on its rank there, so their time can "
        "hide a wait for another rank."
        for what, count in counts.items()
        if count
    ]
