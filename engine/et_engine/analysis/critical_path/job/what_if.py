"""The graph of a job and its predictions, with each rank's share of the work done by a worker."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from et_engine.analysis.critical_path import solve
from et_engine.analysis.critical_path.graph import Edge, Graph
from et_engine.analysis.critical_path.job import pace, silences
from et_engine.analysis.critical_path.job.joining import join, join_graphs
from et_engine.analysis.critical_path.job.pace import Pace
from et_engine.analysis.critical_path.job.rank_graph import RankCalls, RankGraph, rank_graph
from et_engine.analysis.critical_path.job.reduced import RankOutline, outline, reduced
from et_engine.analysis.critical_path.job.silences import Silence
from et_engine.analysis.critical_path.job.window import JobWindow
from et_engine.analysis.critical_path.solve import Prediction, Target
from et_engine.analysis.ranks.pipeline import stage_ranks
from et_engine.analysis.ranks.survey import survey
from et_engine.arrays.coverage import Coverage
from et_engine.base.errors import TraceError
from et_engine.job.across import RankScope
from et_engine.job.job import Job
from et_engine.model.keys import StoredFile
from et_engine.model.trace import RankTrace
from et_engine.workers.tasks import executor_for, map_in_order

T = TypeVar("T")

_SECONDS_A_RANK = 0.03
_SECONDS_A_CALL = 0.3
_NODES_A_SECOND = 2e6
_LOOK_SHARE = 0.1
"""Of the time that a graph takes, for a look at a rank's silences."""
_SMALL_JOB = 1_000_000
"""Nodes. The graphs of such a job stay in this process, from one question to the next."""
_LEAST_DOUBT = 0.02
"""Of the window. Two predictions that are nearer than this are one."""


class _RankTask(NamedTuple):
    part: RankScope
    window: tuple[int, int]
    calls: RankCalls
    is_last: bool
    offset: int


class _RankChanges(NamedTuple):
    factors: dict[Target, float]
    launched: bool
    transfers: float
    pace: Pace
    files: Sequence[StoredFile]
    dropped: Coverage | None = None
    """Stretches that take no time, counted from the window's start."""


_Changed = tuple[RankOutline, dict[Target, int]]


class JobGraphs:
    """A rank that a question leaves as it is, is reduced once for all questions."""

    def __init__(
        self,
        job: Job,
        parts: dict[int, RankScope],
        window: JobWindow,
        calls: pl.DataFrame,
        offsets: dict[int, int],
    ) -> None:
        self._job, self._parts, self._window = job, parts, window
        self._calls, self._offsets = calls, offsets
        self._graphs: dict[int, RankGraph] = {}
        self._unchanged: dict[int, RankOutline] = {}
        self._times: dict[int, Pace] = {}
        self._unseen: dict[tuple[int, ...], dict[int, list[Silence]]] = {}

    def whole(self) -> Graph:
        return join_graphs(self.of(self._parts))

    def of(self, ranks: Collection[int]) -> list[RankGraph]:
        return list(self._map(_graph, [(rank, ()) for rank in ranks]))

    def pace_of(self, rank: int) -> Pace:
        """The factors that bring one rank to the others' pace."""
        return self._paces([rank])[rank]

    def unseen_waits(self, ranks: Collection[int]) -> dict[int, list[Silence]]:
        """The silences of these ranks that end as another of them arrives."""
        if (key := tuple(ranks)) not in self._unseen:
            found = dict(
                zip(key, self._map(_silences, [(r, ()) for r in key], _LOOK_SHARE), strict=True)
            )
            waits = silences.end_as_one_falls_silent(found)
            rest = [*{each for own in found.values() for each in own} - waits]
            busy = {
                r: some for r, own in found.items() if (some := silences.busy_during(own, rest))
            }
            answers = self._map(
                _arrives_at, [(rank, (some,)) for rank, some in busy.items()], _LOOK_SHARE
            )
            for arrivals, some in zip(answers, busy.values(), strict=True):
                waits.update(compress(some, arrivals))
            self._unseen[key] = {
                rank: some
                for rank, own in found.items()
                if (some := [each for each in own if each in waits])
            }
        return self._unseen[key]

    def predict(
        self,
        factors: Mapping[Target, float],
        launched: bool,
        transfers: float,
        like_median: Collection[int],
    ) -> Prediction:
        changes, outlines, matches = self._with(factors, launched, transfers, like_median)
        recorded, predicted = self._window.end - self._window.start, self._length(outlines)
        if waits := self.unseen_waits(self._parts):
            # What held the silent ranks is not in the graph, so only the difference is of use.
            gain = self._without(waits, {}, {}) - self._without(waits, changes, outlines)
            if abs(recorded - gain - predicted) > _LEAST_DOUBT * recorded:
                doubt = silences.in_words(waits)
                return Prediction(recorded, predicted, matches, recorded - gain, doubt)
        return Prediction(recorded, predicted, matches)

    def length(
        self,
        factors: Mapping[Target, float],
        launched: bool,
        transfers: float,
        like_median: Collection[int],
    ) -> int:
        """`predicted_ns` alone."""
        return self._length(self._with(factors, launched, transfers, like_median)[1])

    def over(
        self, parts: dict[int, RankScope], window: JobWindow, calls: pl.DataFrame
    ) -> "JobGraphs":
        """Those of another window, with the paces that have been worked out for this one."""
        other = JobGraphs(self._job, parts, window, calls, self._offsets)
        other._times = dict(self._times)
        return other

    def _with(
        self,
        factors: Mapping[Target, float],
        launched: bool,
        transfers: float,
        like_median: Collection[int],
    ) -> tuple[dict[int, _RankChanges], dict[int, RankOutline], dict[Target, int]]:
        for factor in (*factors.values(), transfers):
            solve.checked(factor)
        paces, changes = self._paces(like_median), {}
        owners = {target: self._owners(target) for target in factors}
        for rank, (files, _) in self._parts.items():
            own = {target: factor for target, factor in factors.items() if rank in owners[target]}
            if own or transfers != 1 or rank in paces or rank not in self._unchanged:
                placed = files.keys.placed(files.place.first_id)
                changes[rank] = _RankChanges(own, launched, transfers, paces.get(rank, {}), placed)
        outlines, matches = dict(self._unchanged), dict.fromkeys(factors, 0)
        for (rank, change), (found, counts) in zip(
            changes.items(), self._changed(changes), strict=True
        ):
            outlines[rank] = found
            if not (change.factors or change.pace or transfers != 1):
                self._unchanged[rank] = found
            for target, count in counts.items():
                matches[target] += count
        return changes, outlines, matches

    def _length(self, outlines: Mapping[int, RankOutline]) -> int:
        time, source, target, weight, _ = join([outlines[rank] for rank in self._parts])
        return solve.length(len(time), source, target, weight)

    def _without(
        self,
        waits: Mapping[int, Sequence[Silence]],
        changes: Mapping[int, _RankChanges],
        outlines: Mapping[int, RankOutline],
    ) -> int:
        """The length with these silences taken out. `outlines` have `changes` made already."""
        known, same = self._unchanged | dict(outlines), _RankChanges({}, False, 1, {}, ())
        asked = {rank: same for rank in self._parts if rank not in known}
        for rank, own in waits.items():
            spans, start = silences.covered(own), self._window.start
            dropped = Coverage(spans.starts - start, spans.ends - start)
            asked[rank] = changes.get(rank, same)._replace(dropped=dropped)
        for (found, _), rank in zip(self._changed(asked), asked, strict=True):
            known[rank] = found
            if rank not in waits:
                self._unchanged[rank] = found
        return self._length(known)

    def _owners(self, target: Target) -> Collection[int]:
        """The ranks that can hold what a target names."""
        if isinstance(target, str):
            return self._parts.keys()
        if narrowed := solve.on_rank(target):
            return {narrowed[1]}
        firsts = [files.place.first_id for files, _ in self._parts.values()]
        places = np.searchsorted(firsts, np.ravel(np.asarray(target)), "right") - 1
        return set(np.array([*self._parts])[places].tolist())

    def _changed(self, changes: dict[int, _RankChanges]) -> Iterator[_Changed]:
        if self._job.size > _SMALL_JOB or self._job.cluster or len(self._parts) > 32:
            return self._map(_changed_rank, [(rank, (own,)) for rank, own in changes.items()])
        for rank in sorted(changes.keys() - self._graphs.keys()):
            self._graphs[rank] = _graph(self._job.trace(rank), self._tasks[rank])
        return (_changed(self._graphs[rank], own) for rank, own in changes.items())

    def _paces(self, mended: Collection[int]) -> dict[int, Pace]:
        if not mended:
            return {}
        if set(self._parts) <= set(mended):
            raise TraceError("No rank is left to set the pace.", "Name fewer ranks.")
        stages = stage_ranks(survey(self._job))
        peers = {rank: pace.peers_of(rank, [*self._parts], mended, stages) for rank in mended}
        needed = {*mended, *(peer for some, _ in peers.values() for peer in some)}
        lacking = sorted(needed - self._times.keys())
        self._times |= zip(lacking, self._map(_own_times, [(r, ()) for r in lacking]), strict=True)
        return {
            rank: pace.factors_for(self._times[rank], [self._times[p] for p in some], are_alike)
            for rank, (some, are_alike) in peers.items()
        }

    @cached_property
    def _tasks(self) -> dict[int, _RankTask]:
        keys = (
            "node",
            "match",
            "start_ns",
            "since_ns",
            "ready_ns",
            "end_ns",
            "depends",
            "overstays",
        )
        calls = self._calls.sort("rank", maintain_order=True)
        table, owner = calls.select(keys).cast(pl.Int64).to_numpy(), calls["rank"].to_numpy()
        tasks, (start, end, last_rank) = {}, self._window
        for rank, part in self._parts.items():
            offset, rows = self._offsets[rank], slice(*np.searchsorted(owner, [rank, rank + 1]))
            own = table[rows] - np.array([part.files.place.first_id, 0, *[offset] * 4, 0, 0])
            window = start - offset, end - offset
            tasks[rank] = _RankTask(part, window, RankCalls(*own.T), rank == last_rank, offset)
        return tasks

    def _map(
        self,
        function: Callable[..., T],
        asked: Sequence[tuple[int, tuple[Any, ...]]],
        share: float = 1,
    ) -> Iterator[T]:
        """`function(trace, task, *args)` for each rank and its arguments.

        Each call takes about this `share` of the time that the rank's graph does.
        """
        job, items = self._job, [(self._tasks[rank], args) for rank, args in asked]
        seconds = [_SECONDS_A_RANK + len(job.files[r].ids) / _NODES_A_SECOND for r, _ in asked]
        with executor_for([share * each for each in seconds], job.cluster) as executor:
            call = partial(_on_worker, function) if executor else partial(_here, job, function)
            # A call on a cluster takes longer to send than a small rank takes to solve.
            size = max(1, int(_SECONDS_A_CALL / max(seconds, default=1))) if job.cluster else 1
            batches = [items[at : at + size] for at in range(0, len(items), size)]
            for some in map_in_order(
                partial(_each, call), batches, executor, "solving ranks", job.progress
            ):
                yield from some


def _each(call: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    return [*map(call, items)]


def _on_worker(function: Callable[..., T], item: tuple[_RankTask, tuple[Any, ...]]) -> T:
    trace = item[0].part.files.open()
    try:
        return function(trace, item[0], *item[1])
    finally:
        trace.clear_cache()


def _here(job: Job, function: Callable[..., T], item: tuple[_RankTask, tuple[Any, ...]]) -> T:
    return function(job.trace(item[0].part.files.place.rank), item[0], *item[1])


def _graph(trace: RankTrace, task: _RankTask) -> RankGraph:
    return rank_graph(trace, task.part.scope, task.window, task.calls, task.is_last)


def _own_times(trace: RankTrace, task: _RankTask) -> Pace:
    return pace.own_times(trace, task.part.scope)


def _silences(trace: RankTrace, task: _RankTask) -> list[Silence]:
    return silences.silences_of(trace, task.part.scope, task.offset)


def _arrives_at(trace: RankTrace, task: _RankTask, asked: Sequence[Silence]) -> list[bool]:
    return silences.arrives_at(trace, task.part.scope, task.offset, asked)


def _changed_rank(trace: RankTrace, task: _RankTask, changes: _RankChanges) -> _Changed:
    return _changed(_graph(trace, task), changes)


def _changed(rank: RankGraph, changes: _RankChanges) -> _Changed:
    scale, matches = solve.scales(rank.graph, changes.factors, changes.launched, changes.files)
    if changes.pace:
        factor = pace.WORK.replace_strict(changes.pace, default=1, return_dtype=pl.Float64)
        scale *= rank.graph.events.select(factor).to_series().to_numpy()
    weight = solve.weights(rank.graph, scale, changes.transfers)
    weight += np.rint(rank.bare * (changes.pace.get(pace.BARE, 1) - 1)).astype(np.int64)
    whole = outline(rank)
    if changes.dropped is not None:
        start, end = whole.time[whole.source], whole.time[whole.target]
        is_work = rank.graph.edges["kind"].to_physical().to_numpy() == Edge.THREAD
        share = changes.dropped.during(start, np.maximum(start, end)) / (end - start).clip(min=1)
        weight = np.where(is_work, np.rint(weight * (1 - share)).astype(np.int64), weight)
    return reduced(whole._replace(weight=weight)), matches
