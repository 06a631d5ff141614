"""Split a window of the GPU's time by use, and its idle time by cause."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from et_engine.analysis.gpu.queue import QueueDepth
from et_engine.analysis.gpu.steps import step_times
from et_engine.analysis.gpu.work import (
    COMPUTE,
    DeviceWork,
    joined,
    no_work,
    work_by_stream,
    work_during,
)
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import Ints
from et_engine.model.place import RankPlace
from et_engine.model.schema import Kind
from et_engine.model.scope import WHOLE, Scope
from et_engine.model.trace import RankTrace

KERNEL_WAIT_NS = 30_000
"""A shorter gap before an event that was already queued is the GPU's own overhead."""
_DELAY_BOUNDS = [10_000, 100_000, 1_000_000, 10_000_000]
_CAUSES = ("host_wait_ns", "kernel_wait_ns", "other_wait_ns")


@dataclass(frozen=True)
class GpuTime:
    """All that one rank's device did during a window. docs/gpu.md defines each column."""

    rank: int
    total: dict[str, Any]
    """`span_ns`, split as in `steps`; and the launch delays and `peak_queue` of all streams."""
    steps: pl.DataFrame
    """Each of the rank's steps that is in the scope, over its own time on the host.

    `compute_ns`, `exposed_comm_ns`, `exposed_memory_ns` and `idle_ns` add up to `dur_ns`.
    `host_wait_ns`, `kernel_wait_ns` and `other_wait_ns` add up to `idle_ns`.
    """
    streams: pl.DataFrame
    """Busiest first. The three waits cover only the gaps between a stream's own events."""
    delays: pl.DataFrame
    """Launch delays by size: `events` waited at least `from_ns`, and less than `to_ns`."""

    def in_job(self, place: RankPlace) -> "GpuTime":
        """The same with the job's ids."""
        node = place.id_in_job(self.total["longest_delay_node"])
        return replace(
            self,
            total=self.total | {"longest_delay_node": node},
            steps=place.in_job(self.steps),
            streams=place.in_job(self.streams),
        )


def gpu_time(trace: RankTrace, scope: Scope) -> GpuTime:
    """Measure a scope's window, whoever launched the work in it. Raises if there is none."""
    window = scope.window(trace)
    streams = work_by_stream(trace, window)
    if not streams:
        raise no_work(trace)
    work = joined(trace, streams)
    steps = step_times(trace)
    if not scope.is_whole:
        steps = steps.filter(pl.col("node") == (scope.anchor(trace) or -1))
    starts = np.append(window[0], steps["start_ns"].to_numpy())
    ends = np.append(window[1], (steps["start_ns"] + steps["dur_ns"]).to_numpy())
    split = _split(work, starts, ends)
    total = {"span_ns": window[1] - window[0], **split.row(0, named=True), **_queue(work, window)}
    rows = [_stream(trace, track, own, window) for track, own in streams.items()]
    sizes = np.searchsorted(_DELAY_BOUNDS, _delays(work, window)[1], side="right")
    return GpuTime(
        trace.rank,
        total,
        steps.hstack(split[1:]),
        pl.DataFrame(rows, infer_schema_length=None).sort(
            "busy_ns", "node", descending=[True, False]
        ),
        pl.DataFrame(
            {
                "from_ns": [0, *_DELAY_BOUNDS],
                "to_ns": [*_DELAY_BOUNDS, None],
                "events": np.bincount(sizes, minlength=len(_DELAY_BOUNDS) + 1),
            }
        ),
    )


def step_split(trace: RankTrace) -> pl.DataFrame:
    """`GpuTime.steps` for all of a rank's steps, without the rest."""
    steps = step_times(trace)
    work = work_during(trace, WHOLE)
    starts = steps["start_ns"].to_numpy()
    return steps.hstack(_split(work, starts, starts + steps["dur_ns"].to_numpy()))


def _split(work: DeviceWork, starts: Ints, ends: Ints) -> pl.DataFrame:
    """How each of these stretches was spent."""
    compute, comm, kernels, busy = (
        part.coverage().during(starts, ends)
        for part in (
            work.of_kinds(COMPUTE),
            work.of_kinds({Kind.COMM}),
            work.of_kinds(COMPUTE | {Kind.COMM}),
            work,
        )
    )
    idle, exposed = ends - starts - busy, kernels - compute
    gaps = _Gaps(work)
    kernel_wait, other_wait = (gaps.time(cause, starts, ends) for cause in _CAUSES[1:])
    return pl.DataFrame(
        {
            "busy_ns": busy,
            "compute_ns": compute,
            "exposed_comm_ns": exposed,
            "exposed_memory_ns": busy - kernels,
            "idle_ns": idle,
            # Before the first event and after the last, the host has asked for nothing.
            "host_wait_ns": idle - kernel_wait - other_wait,
            "kernel_wait_ns": kernel_wait,
            "other_wait_ns": other_wait,
            "comm_ns": comm,
        }
    ).with_columns(
        overlap=pl.when(pl.col("comm_ns") > 0).then(
            1 - pl.col("exposed_comm_ns") / pl.col("comm_ns")
        )
    )


class _Gaps:
    """The stretches between events in which none ran, each with its cause."""

    def __init__(self, work: DeviceWork) -> None:
        self._from, self._to = np.maximum.accumulate(work.end)[:-1], work.start[1:]
        not_asked_for = work.has_call[1:] & (work.launched[1:] > self._from)
        is_brief = self._to - self._from < KERNEL_WAIT_NS
        self._cause = np.where(not_asked_for, 0, np.where(is_brief, 1, 2))

    def time(self, cause: str, starts: Ints, ends: Ints) -> Ints:
        chosen = (self._cause == _CAUSES.index(cause)) & (self._to > self._from)
        return Coverage(self._from[chosen], self._to[chosen]).during(starts, ends)


def _stream(
    trace: RankTrace, track: int, work: DeviceWork, window: tuple[int, int]
) -> dict[str, Any]:
    facts = trace.tracks.row(track, named=True)
    bounds = np.array(window[:1]), np.array(window[1:])
    gaps = _Gaps(work)

    def covered(part: DeviceWork) -> int:
        return int(part.coverage().during(*bounds)[0])

    return {
        "name": facts["name"].strip(),
        "device": facts["pid"],
        "stream": facts["tid"],
        "node": facts["id"],
        "events": int((work.start <= window[1]).sum()),
        "busy_ns": covered(work),
        "compute_ns": covered(work.of_kinds(COMPUTE)),
        "comm_ns": covered(work.of_kinds({Kind.COMM})),
        "memory_ns": covered(work.of_kinds({Kind.MEMCPY, Kind.MEMSET})),
        **{cause: int(gaps.time(cause, *bounds)[0]) for cause in _CAUSES},
        **_queue(work, window),
    }


def _queue(work: DeviceWork, window: tuple[int, int]) -> dict[str, int | None]:
    ids, delays = _delays(work, window)
    known = len(delays) > 0
    return {
        "median_delay_ns": int(np.median(delays)) if known else None,
        "longest_delay_ns": int(delays.max()) if known else None,
        "longest_delay_node": int(ids[delays.argmax()]) if known else None,
        "peak_queue": QueueDepth.of(work, window).peak,
        "orphans": int((~work.has_call & (work.start <= window[1])).sum()),
    }


def _delays(work: DeviceWork, window: tuple[int, int]) -> tuple[Ints, Ints]:
    """The events that started in the window and have a call, and how long after its end."""
    work = work[work.has_call & (work.start >= window[0]) & (work.start <= window[1])]
    col = work.trace.col
    return work.ids, np.maximum(0, work.start - col.start[work.call] - col.dur[work.call])
