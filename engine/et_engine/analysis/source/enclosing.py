"""Find what was open around a node by time, where the tree cannot say.

The tree cuts a Python frame at the end of the annotation that it began in. So a training loop that
was entered during step 1 is no ancestor of step 2, although step 2 ran inside it.
"""

from collections.abc import Callable, Iterable

import numpy as np

from et_engine.arrays.blocks import gather
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.schema import ANNOTATIONS, Kind, among
from et_engine.model.trace import RankTrace


class NestedSpans:
    """Some host events, nested by their recorded times within each thread."""

    def __init__(self, trace: RankTrace, ids: Ints) -> None:
        col = self._col = trace.col
        self.ids = ids
        # An ET has no times, but its tree is whole, so ids serve as a clock.
        self._timed = trace.has_times
        start = col.start[ids] if self._timed else ids
        self._end = start + (col.dur if self._timed else col.size)[ids]
        self._track = col.track[ids]
        self._above = np.arange(-1, len(ids) - 1, dtype=np.int32)
        self._climb(self._above, start, self._track)
        self._ids_or_none = np.append(ids, NONE)

    def __len__(self) -> int:
        return len(self.ids)

    def around(self, nodes: Ints) -> Ints:
        """For each host node, itself or the innermost of the spans open around it; else NONE."""
        col, moment = self._col, nodes
        if self._timed:
            # An annotation opens inside the few microseconds of some `__enter__`: ask further in.
            moment = col.start[nodes]
            marks = np.flatnonzero(among(col.kind[nodes], ANNOTATIONS))
            moment[marks] += col.dur[nodes[marks]] // 2
        found = np.searchsorted(self.ids, nodes, side="right") - 1
        is_span = self._ids_or_none[found] == nodes
        self._climb(found, moment, col.track[nodes])
        return np.where(is_span, nodes, self._ids_or_none[found])

    def above(self, spans: Ints) -> Ints:
        """For each of the spans, the one around it, or NONE."""
        return self._ids_or_none[self._above[np.searchsorted(self.ids, spans)]]

    def _climb(self, found: Ints, moment: Ints, track: Ints) -> None:
        """Move each of `found` outward, in place, until it is open at its moment."""
        active = np.flatnonzero(found >= 0)
        while len(active):
            elsewhere = self._track[found[active]] != track[active]
            found[active[elsewhere]] = NONE
            active = active[~elsewhere]
            active = active[self._end[found[active]] <= moment[active]]
            found[active] = above = self._above[found[active]]
            active = active[above >= 0]


def named(trace: RankTrace, kinds: Iterable[Kind], wanted: Callable[[str], object]) -> Ints:
    """The ids of these kinds whose name is `wanted`. Each name is tested once."""
    is_wanted = np.fromiter((bool(wanted(name)) for name in trace.names), bool, len(trace.names))
    return with_names(trace, kinds, is_wanted)


def with_names(trace: RankTrace, kinds: Iterable[Kind], is_wanted: Mask) -> Ints:
    """As `named`, given a mask over `trace.names`."""
    ids = np.flatnonzero(gather(is_wanted, trace.col.name)) if is_wanted.any() else np.empty(0, int)
    return ids[among(trace.col.kind[ids], kinds)]
