"""The longest chain of ops that each need the one before: the critical path of an ET."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from et_engine.analysis.dataflow.graph import dataflow
from et_engine.analysis.dataflow.queries import operators_in
from et_engine.arrays.types import Ints, Mask
from et_engine.base.errors import NotRecorded
from et_engine.browse.replayed import ReplayedTimes
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


@dataclass(frozen=True)
class Chain:
    ops: pl.DataFrame
    """First to last: `node`, `name`, `via` (the tensor from the op before) and `replayed_ns`,
    which is null for an op that no replay has timed."""
    total_ns: int | None
    """The sum of the replayed times; None if ops were counted instead."""
    scope_ops: int
    """The operators in the scope, on the chain or off it."""
    untimed_ops: int
    """Those of them with no replayed time, which weigh nothing beside those that have one."""

    @property
    def label(self) -> str:
        """What this is, since it is not a measured critical path."""
        if self.total_ns is None:
            return "Longest dependency chain, by number of ops: no times were recorded or replayed"
        missing = f" ({self.untimed_ops:,} of {self.scope_ops:,} ops have none)"
        return "Longest dependency chain, by replayed time" + (missing if self.untimed_ops else "")


def longest_chain(trace: RankTrace, scope: Scope, replayed: ReplayedTimes | None = None) -> Chain:
    """It is weighted by `replayed`, or else by the number of ops."""
    flow = dataflow(trace)
    ops = operators_in(trace, scope, flow)
    if not len(ops):
        raise NotRecorded("This scope has no ops that pass tensors.", "Widen it.")
    times, is_timed = _times(trace, ops, replayed)
    place = {node: at for at, node in enumerate(ops.tolist())}
    # Time decides, then the number of ops. Uses are in running order, so one pass will do.
    weight = [time * (len(ops) + 1) + 1 for time in times.tolist()]
    best, before, via = list(weight), [-1] * len(ops), [None] * len(ops)
    for node, producer, label in flow.edges.select("node", "producer", "label").iter_rows():
        if node in place and producer in place:
            at, source = place[node], place[producer]
            if best[source] + weight[at] > best[at]:
                best[at], before[at], via[at] = best[source] + weight[at], source, label
    path = [best.index(max(best))]
    while before[path[-1]] >= 0:
        path.append(before[path[-1]])
    path.reverse()
    frame = pl.DataFrame(
        {
            "node": pl.Series(ops[path], dtype=pl.Int64),
            "name": trace.name_series.gather(trace.col.name[ops[path]]),
            "via": pl.Series([via[at] for at in path], dtype=pl.String),
            "replayed_ns": pl.Series(times[path]).set(pl.Series(~is_timed[path]), None),
        }
    )
    total = int(times[path].sum()) if is_timed.any() else None
    return Chain(frame, total, len(ops), int((~is_timed).sum()))


def _times(trace: RankTrace, ops: Ints, replayed: ReplayedTimes | None) -> tuple[Ints, Mask]:
    """Each op's replayed time, and whether it has one."""
    if replayed is None:
        return np.zeros(len(ops), np.int64), np.zeros(len(ops), np.bool_)
    running = np.append(0, np.cumsum(replayed.times_ns))
    first = np.searchsorted(replayed.ids, ops)
    stop = np.searchsorted(replayed.ids, ops + trace.col.size[ops])
    # An op that was itself replayed counts alone, even where the ET hangs others beneath it.
    stop = np.where(np.isin(ops, replayed.ids), first + 1, stop)
    return running[stop] - running[first], stop > first
