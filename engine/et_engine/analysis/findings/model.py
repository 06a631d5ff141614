"""The graph of one window, of a rank or of a job, to try fixes on."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.graph import Edge
from et_engine.analysis.critical_path.job.joining import JoinedOutlines
from et_engine.analysis.critical_path.solve import earliest
from et_engine.analysis.critical_path.traced import TracedPath
from et_engine.analysis.findings.change import Change, Fix
from et_engine.analysis.findings.effect import Effect, RankEdges, combined
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.trace import RankTrace

_NO_CHANGE = Change("nothing changes")


class Model:
    """`whole` is made of the edges of `ranks`. With `repeats`, it is one pass of a loop."""

    def __init__(
        self, ranks: Mapping[int, RankEdges], whole: JoinedOutlines, repeats: bool
    ) -> None:
        self._ranks, self._whole, self._repeats = ranks, whole, repeats

    def gain(self, fixes: Sequence[Fix]) -> int:
        """How much shorter the window is with all of these made."""
        if not (each := [self._effects(fix) for fix in fixes]):
            return 0
        effects = [
            (edges, combined([one[rank] for one in each])) for rank, edges in self._ranks.items()
        ]
        cuts = self._joined([np.rint(edges.cuts(it)).astype(np.int64) for edges, it in effects])
        kept = self._joined([edges.dropped(it).astype(np.int64) for edges, it in effects]) == 0
        if kept.all() and not cuts.any():
            return 0
        weight, was = self._whole.weight - cuts, self._unchanged
        time = self._solve(weight, kept)
        length = int(time[-1])
        if self._repeats and not kept.all():
            # A host that no longer waits begins the next pass early, and so began this one early.
            lead = (length - self._host_end(time)) - (int(was[-1]) - self._host_end(was))
            if lead > 0:
                time = self._solve(weight, kept, lead)
                length = min(length, max(int(time[-1]), self._host_end(time) + lead))
        return max(0, int(was[-1]) - length)

    def removed(self, fix: Fix, steps: Sequence[int] | None = None) -> float:
        """The time that a fix takes out of its costliest rank, or of some of that rank's steps."""
        rank, change = next(iter(fix.items()))
        if (edges := self._ranks.get(rank)) is None:
            return 0
        during = None if steps is None else _periods(edges.trace, steps)
        return edges.removed(edges.effect(change), during)

    def _effects(self, fix: Fix) -> dict[int, Effect]:
        """The ranks run one program, so a fix also reaches those that it was not found in."""
        ranks = self._ranks
        effects = {rank: ranks[rank].effect(fix[rank]) for rank in fix if rank in ranks}
        first = next(iter(effects), None)
        for rank in ranks.keys() - effects.keys():
            if first is None or fix[first].like_median:
                effects[rank] = ranks[rank].effect(_NO_CHANGE)
            else:
                effects[rank] = ranks[rank].like(ranks[first], effects[first])
        return effects

    def _joined(self, by_rank: Sequence[Ints], at_meetings: int = 0) -> Ints:
        values = np.concatenate([*by_rank, [at_meetings]])
        joined: Ints = values[self._whole.order.clip(max=len(values) - 1)]
        return joined

    @cached_property
    def _unchanged(self) -> Ints:
        """One rank's graph gives back its recorded times. Some of a job's ranks need not."""
        if len(self._ranks) == 1:
            return self._whole.time
        return self._solve(self._whole.weight, np.ones(len(self._whole.weight), np.bool_))

    @cached_property
    def _on_host(self) -> Mask:
        whole = self._whole
        kind = self._joined([edges.kind for edges in self._ranks.values()], Edge.MEETING)
        on_host = np.zeros(len(whole.time), np.bool_)
        on_host[whole.source[kind == Edge.THREAD]] = True
        on_host[whole.target[kind == Edge.THREAD]] = True
        woken = whole.target[kind == Edge.SYNC]
        on_host[woken] = on_host[whole.source[(kind == Edge.IDLE) & on_host[whole.target]]] = True
        return on_host

    def _host_end(self, time: Ints) -> int:
        last = self._whole.source[self._whole.target == len(time) - 1]
        return int(time[last[self._on_host[last]]].max(initial=NONE))

    def _solve(self, weight: Ints, kept: Mask, lead: int = 0) -> Ints:
        """Start each point as early as its edges allow, with the threads ahead by `lead`."""
        sources, targets = self._whole.source, self._whole.target
        time = [0] * len(self._whole.time)
        if lead:
            weight = np.where((sources == 0) & self._on_host[targets], weight - lead, weight)
            time = np.where(self._on_host, -lead, 0).tolist()
        return np.array(earliest(time, sources[kept], targets[kept], weight[kept]), np.int64)


def rank_model(trace: RankTrace, path: TracedPath, repeats: bool) -> Model:
    graph = path.graph
    edges = RankEdges(trace, graph, graph.events["node"].to_numpy(), path.start_ns, dict)
    columns = (graph.edges[key].to_numpy() for key in ("source", "target", "weight_ns"))
    source, target, weight = columns
    time = graph.points["time_ns"].to_numpy()
    whole = JoinedOutlines(time, source, target, weight, np.arange(len(weight)))
    return Model({trace.rank: edges}, whole, repeats)


def _periods(trace: RankTrace, numbers: Sequence[int]) -> Coverage:
    steps = trace.steps.filter(pl.col("step").is_in(numbers))
    start = steps["period_start_ns"].to_numpy()
    return Coverage(start, start + steps["period_ns"].to_numpy())
