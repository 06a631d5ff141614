"""The device events that run, or wait to run, during a scope."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from et_engine.analysis.how_to_add import how_to_add
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import Ints, Mask
from et_engine.base.errors import NotRecorded
from et_engine.model.schema import DEVICE_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

COMPUTE = DEVICE_WORK - {Kind.COMM, Kind.MEMCPY, Kind.MEMSET}
_OVERLAPPING = 64  # Events on one stream that may run at once.


@dataclass(frozen=True)
class DeviceWork:
    """Device events by start. Each array has one value for each of `ids`."""

    trace: RankTrace
    ids: Ints

    @classmethod
    def by_start(cls, trace: RankTrace, ids: Ints) -> "DeviceWork":
        return cls(trace, ids[np.argsort(trace.col.start[ids], kind="stable")])

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, wanted: Mask) -> "DeviceWork":
        # Most filters keep everything, and then what was gathered need not be again.
        return self if wanted.all() else DeviceWork(self.trace, self.ids[wanted])

    @cached_property
    def start(self) -> Ints:
        return set_aside(self.trace.col.start[self.ids])[0]

    @cached_property
    def end(self) -> Ints:
        return set_aside(self.start + self.trace.col.dur[self.ids])[0]

    @cached_property
    def call(self) -> Ints:
        """The call that launched it, where `has_call`."""
        return self.trace.col.parent[self.ids]

    @cached_property
    def has_call(self) -> Mask:
        found: Mask = self.trace.col.kind[self.call] != Kind.STREAM
        return found

    @cached_property
    def launched(self) -> Ints:
        """When it joined the queue. An orphan, or one that precedes its call, never waited."""
        asked = np.minimum(self.trace.col.start[self.call], self.start)
        return np.where(self.has_call, asked, self.start)

    def of_kinds(self, kinds: frozenset[Kind] | set[Kind]) -> "DeviceWork":
        return self[among(self.trace.col.kind[self.ids], kinds)]

    def coverage(self) -> Coverage:
        return Coverage(self.start, self.end)


def work_by_stream(trace: RankTrace, window: tuple[int, int]) -> dict[int, DeviceWork]:
    """For each track of one rank, what ran or was queued in the window, whoever launched it."""
    start, end = window
    found = {}
    for track in trace.tracks.filter(is_stream=True)["track"]:
        work = DeviceWork(trace, _near(trace, trace.stream_events(track), start, end))
        work = work.of_kinds(DEVICE_WORK)
        if len(work := work[(work.end >= start) & (work.launched <= end)]):
            found[track] = work
    return found


def joined(trace: RankTrace, streams: dict[int, DeviceWork]) -> DeviceWork:
    """The work of all streams in one order."""
    ids = np.concatenate([np.zeros(0, np.int32), *(work.ids for work in streams.values())])
    return DeviceWork.by_start(trace, ids)


def work_during(trace: RankTrace, scope: Scope) -> DeviceWork:
    """As `work_by_stream`, with all streams in one order."""
    return joined(trace, work_by_stream(trace, scope.window(trace)))


def has_device(trace: RankTrace) -> bool:
    """Whether the trace has times, and any stream."""
    return trace.has_times and bool(trace.tracks["is_stream"].any())


def no_work(trace: RankTrace, what: str = "GPU work") -> NotRecorded:
    if has_device(trace):
        return NotRecorded(f"This scope has no {what}.", "Choose another, or the whole trace.")
    return NotRecorded(
        f"This trace has no {what}.", f"On a GPU, profile with {how_to_add(trace, 'gpu')} as well."
    )


def _near(trace: RankTrace, ids: Ints, start: int, end: int) -> Ints:
    """A slice of a stream that holds all that matters to a window, found without reading it all."""
    col = trace.col
    first, stop = (bisect_left(ids, time, key=col.start.item) for time in (start, end))
    ahead = _OVERLAPPING
    while (DeviceWork(trace, ids[stop : stop + ahead]).launched <= end).any():
        stop, ahead = stop + ahead, 2 * ahead
    return ids[max(0, first - _OVERLAPPING) : stop]
