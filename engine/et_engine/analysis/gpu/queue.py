"""How many launched events have yet to start."""

from dataclasses import dataclass

import numpy as np

from et_engine.analysis.gpu.work import DeviceWork, joined, work_by_stream
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import Ints
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


@dataclass(frozen=True)
class QueueDepth:
    """A step function: `depths[i]` holds from `times[i]` to the next, and 0 before the first."""

    times: Ints
    depths: Ints
    peak: int
    """The most within the window that it was made for."""

    @classmethod
    def of(cls, work: DeviceWork, window: tuple[int, int]) -> "QueueDepth":
        times = np.concatenate((work.launched, work.start))
        is_launch = np.argsort(times, kind="stable") < len(work)
        times.sort(kind="stable")
        depths = np.cumsum(np.where(is_launch, np.int8(1), np.int8(-1)), dtype=np.int32)
        settled = np.ones(len(times), np.bool_)  # The last change at each time.
        settled[:-1] = times[:-1] < times[1:]
        times, depths = set_aside(times[settled], depths[settled])
        return cls(times, depths, int(_peaks(times, depths, np.array(window))[0]))

    def peaks(self, edges: Ints) -> Ints:
        """The greatest depth between each two of these ascending times."""
        return _peaks(self.times, self.depths, edges)


def queue_depth(trace: RankTrace, scope: Scope) -> QueueDepth:
    """The queues of all streams of one rank, added up, over all that a timeline shows."""
    extent = scope.extent(trace)
    return QueueDepth.of(joined(trace, work_by_stream(trace, extent)), extent)


def _peaks(times: Ints, depths: Ints, edges: Ints) -> Ints:
    if not len(times):
        return np.zeros(len(edges) - 1, np.int64)
    before = np.searchsorted(times, edges[:-1], side="right") - 1
    peaks = np.where(before < 0, 0, depths[before].astype(np.int64))
    bounds = np.searchsorted(times, edges)
    changed = np.flatnonzero(np.diff(bounds))
    within = np.maximum.reduceat(depths[: bounds[-1]], bounds[changed])
    peaks[changed] = np.maximum(peaks[changed], within)
    return peaks
