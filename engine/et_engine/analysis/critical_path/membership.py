"""Which nodes are on a path, and how much of it lies within any subtree."""

import numpy as np

from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.arrays.blocks import blocks
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import Ints, Mask
from et_engine.arrays.vectors import add_up
from et_engine.model.schema import DEVICE_WORK, HOST, ROOTS, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_NEARLY_ALL = 0.9


class Membership:
    """Answers by binary search, so that a screen can ask for every row that it draws."""

    def __init__(self, trace: RankTrace, path: CriticalPath, scope: Scope) -> None:
        self._col = trace.col
        self._nodes, time = (path.by_node[key].to_numpy() for key in ("node", "critical_ns"))
        self._delays = path.by_node["delay_ns"]
        on_device = among(trace.col.kind[self._nodes], DEVICE_WORK)
        busy, track = _busy_by_track(trace, scope), trace.col.track[self._nodes]
        on_path = add_up(track, time - self._delays.to_numpy(), len(busy))
        self._is_full = (on_path > 0) & (on_path >= _NEARLY_ALL * busy)
        # The tree shows the kernels of all streams side by side, so they are judged together.
        is_stream = trace.tracks["is_stream"].to_numpy()
        is_device_full = on_path[is_stream].sum() >= _NEARLY_ALL * busy[is_stream].sum()
        self._is_unmarked = np.where(is_stream, is_device_full, self._is_full)
        self._busy_tracks = np.count_nonzero(busy)
        kinds = on_device, ~on_device, on_device & ~self._is_unmarked[track]
        self._device, self._host, self._contested = set_aside(
            *(np.append(0, np.cumsum(np.where(own, time, 0))) for own in kinds)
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

    def telling(self, ids: Ints) -> tuple[Mask, Mask]:
        """Which nodes are mostly on the path, and which launched device work that mostly is.

        Neither is said within a thread, or a device, whose work is nearly all on the path: it would
        be said of every row. The thread or stream stands for them, if there is another beside it.
        """
        col = self._col
        track, (own, _) = col.track[ids], self.times(ids)
        is_root = among(col.kind[ids], ROOTS)
        on_path = (own > 0) & (2 * own >= col.dur[ids]) & ~self._is_unmarked[track] & ~is_root
        if self._busy_tracks > 1:
            on_path |= is_root & (col.kind[ids] != Kind.PROCESS) & self._is_full[track]
        first, stop = self._nodes.searchsorted([ids, ids + col.size[ids]])
        launched = self._contested[stop] - self._contested[first]
        leads = (launched > 0) & (2 * launched >= col.device_total[ids])
        return on_path, leads & ~among(col.kind[ids], DEVICE_WORK)

    def delay_before(self, node: int) -> int:
        """The launch delay or gap that the path spends before a device event."""
        first, stop = self._nodes.searchsorted([node, node + 1])
        return int(self._delays[first:stop].sum())


def _busy_by_track(trace: RankTrace, scope: Scope) -> Ints:
    """The self time of the scope's work on each track."""
    col, rows = trace.col, scope.rows(trace)
    kind, track, time = col.kind[rows], col.track[rows], col.self_time[rows]
    busy = np.zeros(len(trace.tracks), np.int64)
    for block in blocks(0, len(kind)):
        is_work = among(kind[block], HOST | DEVICE_WORK)
        np.add.at(busy, track[block][is_work], time[block][is_work])
    return busy
