"""Split a window of the GPU's time by use, and its idle time by cause."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from et_engine.analysis.gpu.device import by_device, devices_in_use
from et_engine.analysis.gpu.missing import missing_records
from et_engine.analysis.gpu.queue import QueueDepth
from et_engine.analysis.gpu.steps import step_times, steps_in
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
from et_engine.base.lazy import pl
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
    """What one rank's GPUs did during a window. docs/gpu.md defines each column.

    With several, each is measured alone, and `total` and `steps` hold their mean.
    """

    rank: int
    total: dict[str, Any]
    """`span_ns`, split as in `steps`; and the launch delays and `peak_queue` of all streams."""
    steps: pl.DataFrame
    """Each of the rank's steps that is in the scope, over its period.

    `compute_ns`, `exposed_comm_ns`, `exposed_memory_ns`, `idle_ns` and `missing_ns` add up to
    `period_ns`. The last is time whose device records are missing.
    `host_wait_ns`, `kernel_wait_ns` and `other_wait_ns` add up to `idle_ns`.
    """
    devices: pl.DataFrame
    """Each `device`, and the window split as in `steps`."""
    streams: pl.DataFrame
    """Busiest first. The three waits cover only the gaps between a stream's own events."""
    delays: pl.DataFrame
    """Launch delays by size: `events` waited at least `from_ns`, and less than `to_ns`."""

    def in_job(self, place: RankPlace) -> GpuTime:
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
    steps = steps_in(step_times(trace), trace, scope)
    firsts, lasts = np.array([run[:2] for run in scope.runs(trace)] or [window]).T
    starts, ends = map(np.append, (firsts, lasts), _periods(steps))
    columns = np.append(0, np.arange(len(firsts), len(starts)))  # A phase's runs are added up.
    devices = {
        pid: np.add.reduceat(own, columns, axis=1)
        for pid, own in _by_device(work, starts, ends).items()
    }
    lengths = np.add.reduceat(ends - starts, columns)
    split = _mean(devices, lengths)
    if scope.runs(trace):
        ids = scope.ids(trace)
        streams = {t: w for t, own in streams.items() if len(w := own[np.isin(own.ids, ids)])}
        if not streams:
            raise no_work(trace)
        work = joined(trace, streams)
    total = {"span_ns": int(lengths[0]), **split.row(0, named=True), **_queue(work, window)}
    rows = [_stream(trace, track, own, (firsts, lasts)) for track, own in streams.items()]
    sizes = np.searchsorted(_DELAY_BOUNDS, _delays(work, window)[1], side="right")
    return GpuTime(
        trace.rank,
        total,
        steps.hstack(split[1:]),
        pl.concat(
            _finished(own[:, :1], lengths[:1]).select(pl.lit(pid).alias("device"), pl.all())
            for pid, own in devices.items()
        ),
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
    starts, ends = _periods(steps)
    return steps.hstack(_mean(_by_device(work_during(trace, WHOLE), starts, ends), ends - starts))


def _periods(steps: pl.DataFrame) -> tuple[Ints, Ints]:
    starts = steps["period_start_ns"].to_numpy()
    return starts, starts + steps["period_ns"].to_numpy()


def _by_device(work: DeviceWork, starts: Ints, ends: Ints) -> dict[str, Ints]:
    """`_covered` for each device. One that is in use is idle where it has no work."""
    found = by_device(work.trace, work.ids)
    devices = dict.fromkeys([*devices_in_use(work.trace), *found])
    if len(devices) == 1:
        return {pid: _covered(work, starts, ends) for pid in devices}
    return {
        pid: _covered(DeviceWork(work.trace, found.get(pid, work.ids[:0])), starts, ends)
        for pid in devices
    }


def _covered(work: DeviceWork, starts: Ints, ends: Ints) -> Ints:
    """A column for each stretch, and a row for each figure that `_finished` needs."""
    parts = (COMPUTE, {Kind.COMM}, COMPUTE | {Kind.COMM})
    compute, comm, kernels = (work.of_kinds(each).coverage().during(starts, ends) for each in parts)
    running, gaps = work.coverage(), _Gaps(work)
    busy = running.during(starts, ends)
    missing = (missing_records(work.trace).stretches - running).during(starts, ends)
    waits = (gaps.time(cause, starts, ends) for cause in _CAUSES[1:])
    exposed = kernels - compute
    return np.array([compute, exposed, comm - exposed, busy - kernels, missing, *waits], np.int64)


def _mean(devices: dict[str, Ints], lengths: Ints) -> pl.DataFrame:
    return _finished(np.sum(list(devices.values()), axis=0) // len(devices), lengths)


def _finished(covered: Ints, lengths: Ints) -> pl.DataFrame:
    """How each stretch was spent."""
    compute, exposed, hidden, copies, missing, kernel_wait, other_wait = covered
    busy = compute + exposed + copies
    idle = lengths - busy - missing
    return pl.DataFrame(
        {
            "busy_ns": busy,
            "compute_ns": compute,
            "exposed_comm_ns": exposed,
            "exposed_memory_ns": copies,
            "idle_ns": idle,
            "missing_ns": missing,
            # Before the first event and after the last, the host has asked for nothing.
            "host_wait_ns": idle - kernel_wait - other_wait,
            "kernel_wait_ns": kernel_wait,
            "other_wait_ns": other_wait,
            "comm_ns": exposed + hidden,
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
        self._missing = missing_records(work.trace).stretches
        self._cause = np.where(not_asked_for, 0, np.where(is_brief, 1, 2))

    def time(self, cause: str, starts: Ints, ends: Ints) -> Ints:
        chosen = (self._cause == _CAUSES.index(cause)) & (self._to > self._from)
        return (Coverage(self._from[chosen], self._to[chosen]) - self._missing).during(starts, ends)


def _stream(
    trace: RankTrace, track: int, work: DeviceWork, bounds: tuple[Ints, Ints]
) -> dict[str, Any]:
    facts = trace.tracks.row(track, named=True)
    window = int(bounds[0][0]), int(bounds[1][-1])
    gaps = _Gaps(work)

    def covered(part: DeviceWork) -> int:
        return int(part.coverage().during(*bounds).sum())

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
        **{cause: int(gaps.time(cause, *bounds).sum()) for cause in _CAUSES},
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
