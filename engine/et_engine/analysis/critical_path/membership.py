"""Which nodes are on a path, and how much of it lies within any subtree."""

import numpy as np

from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import Ints
from et_engine.model.schema import DEVICE_WORK, among
from et_engine.model.trace import RankTrace


class Membership:
    """Answers by binary search, so that a screen can ask for every row that it draws."""

    def __init__(self, trace: RankTrace, path: CriticalPath) -> None:
        self._col = trace.col
        self._nodes, time = (path.by_node[key].to_numpy() for key in ("node", "critical_ns"))
        self._delays = path.by_node["delay_ns"]
        on_device = among(trace.col.kind[self._nodes], DEVICE_WORK)
        self._device, self._host = set_aside(
            *(np.append(0, np.cumsum(np.where(own, time, 0))) for own in (on_device, ~on_device))
        )

    def times(self, ids: Ints) -> tuple[Ints, Ints]:
        """For each node, the path's time in the node itself, and in device work that it launched.

        A host event is all the host time inside it. A device event includes the delay before it.
        """
        first = np.searchsorted(self._nodes, ids)
        stop = np.searchsorted(self._nodes, ids + self._col.size[ids])
        host, device = (sums[stop] - sums[first] for sums in (self._host, self._device))
        is_device = among(self._col.kind[ids], DEVICE_WORK)
        return np.where(is_device, device, host), np.where(is_device, 0, device)

    def delay_before(self, node: int) -> int:
        """The launch delay or gap that the path spends before a device event."""
        first, stop = self._nodes.searchsorted([node, node + 1])
        return int(self._delays[first:stop].sum())
