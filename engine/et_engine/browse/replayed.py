"""Times measured by a replay, looked up as recorded times are."""

import numpy as np
import polars as pl

from et_engine.arrays.types import Ints, Mask
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


class ReplayedTimes:
    """The time of each op that a replay ran. No one of `ids` may lie beneath another."""

    def __init__(self, trace: RankTrace, ids: Ints, times_ns: Ints, label: str = "") -> None:
        order = np.argsort(ids)
        self.trace, self.label = trace, label
        self.ids, self.times_ns = np.asarray(ids)[order], np.asarray(times_ns, np.int64)[order]
        self._before = np.concatenate([[0], np.cumsum(self.times_ns)])

    def beneath(self, nodes: Ints) -> int | None:
        """The summed time of the replayed ops in these subtrees; None if there are none."""
        times, ran = self._within(nodes)
        return int(times.sum()) if ran.any() else None

    def beneath_each(self, nodes: Ints) -> pl.Series:
        """As `beneath`, for each node apart."""
        times, ran = self._within(nodes)
        return pl.Series(times).set(pl.Series(~ran), None)

    def _within(self, nodes: Ints) -> tuple[Ints, Mask]:
        first, last = np.searchsorted(self.ids, [nodes, nodes + self.trace.col.size[nodes]])
        return self._before[last] - self._before[first], first < last

    def by_name(self, scope: Scope) -> pl.DataFrame:
        """`name` and `replayed_ns`: the summed time of each replayed op in `scope`."""
        kept = np.isin(self.ids, scope.ids(self.trace))
        names = self.trace.name_series.gather(self.trace.col.name[self.ids[kept]])
        frame = pl.DataFrame({"name": names, "replayed_ns": self.times_ns[kept]})
        return frame.group_by("name", maintain_order=True).sum()


def with_replayed(hotspots: pl.DataFrame, times: pl.DataFrame, *, ranked: bool) -> pl.DataFrame:
    """Hotspots by op, with the `replayed_ns` of `by_name` added and, if `ranked`, in its order."""
    frame = hotspots.join(times.group_by("name").sum(), "name", "left", maintain_order="left")
    if ranked:
        return frame.sort("replayed_ns", descending=True, nulls_last=True, maintain_order=True)
    return frame
