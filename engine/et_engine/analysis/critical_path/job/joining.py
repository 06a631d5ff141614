"""Join the graphs of ranks at their ports, with one point for each meeting."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.graph import EDGE_DTYPE, SCHEMAS, Edge, Graph
from et_engine.analysis.critical_path.job.rank_graph import RankGraph
from et_engine.analysis.critical_path.job.reduced import RankOutline, outline
from et_engine.analysis.critical_path.ordering import dependency_order
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import joined


class JoinedOutlines(NamedTuple):
    time: Ints
    source: Ints
    target: Ints
    weight: Ints
    order: Ints
    """Where each edge comes from: the ranks' are counted first, and the meetings' after them."""


def join(ranks: Sequence[RankOutline]) -> JoinedOutlines:
    """In dependency order. The ranks share their first point and their last."""
    matches = joined(rank.ports.match for rank in ranks)
    _, first, meeting = np.unique(matches, return_index=True, return_inverse=True)
    ready = joined(rank.ports.ready for rank in ranks)[first]
    inner = [rank.time[1:-1] for rank in ranks]
    time = joined([ranks[0].time[:1], *inner, ready, ranks[0].time[-1:]])
    firsts = np.cumsum([1, *map(len, inner)])
    meeting = meeting + firsts[-1]

    def in_job(points: Sequence[Ints]) -> Ints:
        return joined(
            np.where(own <= 0, own, np.where(own > len(kept), len(time) - 1, own + start - 1))
            for own, kept, start in zip(points, inner, firsts, strict=False)
        )

    arrives = in_job([rank.ports.arrives for rank in ranks])
    goes_on = in_job([rank.ports.goes_on for rank in ranks])
    needs = goes_on != NONE
    source = joined([in_job([rank.source for rank in ranks]), arrives, meeting[needs]])
    target = joined([in_job([rank.target for rank in ranks]), meeting, goes_on[needs]])
    # Where clocks disagree, a rank can seem to arrive after another has left.
    early = (time[meeting] - time[arrives]).clip(max=0)
    weight = joined([*(rank.weight for rank in ranks), early, np.zeros(needs.sum(), np.int64)])

    order = dependency_order(time, source, target)
    place = np.empty(len(order), np.int64)
    place[order] = np.arange(len(order))
    # They can also close a cycle. The edge that is cut holds its target to the recorded time.
    is_cut = place[source] >= place[target]
    weight[is_cut] += time[source[is_cut]]
    source, target = np.where(is_cut, 0, place[source]), place[target]
    by_target = np.argsort(target, kind="stable")
    by_target = by_target[target[by_target] > 0]
    edges = source[by_target], target[by_target], weight[by_target]
    return JoinedOutlines(time[order], *edges, by_target)


def join_graphs(ranks: Sequence[RankGraph]) -> Graph:
    """The job's whole graph, with every event."""
    whole = join([outline(rank) for rank in ranks])
    kind = joined(rank.graph.edges["kind"].to_physical().to_numpy() for rank in ranks)
    kind = np.append(kind, Edge.MEETING)[whole.order.clip(max=len(kind))]
    number = np.full(whole.order.max(initial=0) + 1, NONE)
    number[whole.order] = np.arange(len(whole.order))
    events, shares, first_event, first_edge = [], [], 0, 0
    for graph in (rank.graph for rank in ranks):
        parent = pl.when(pl.col("parent") != NONE).then(pl.col("parent") + first_event)
        events.append(graph.events.with_columns(parent.otherwise(NONE)))
        edge = number[graph.shares["edge"].to_numpy() + first_edge]
        shares.append(graph.shares.with_columns(pl.col("event") + first_event, edge=edge))
        first_event, first_edge = first_event + len(graph.events), first_edge + len(graph.edges)
    kinds = pl.Series(EDGE_DTYPE.categories, dtype=EDGE_DTYPE).gather(kind)
    edges = zip(SCHEMAS["edges"], (whole.source, whole.target, kinds, whole.weight), strict=True)
    return Graph(
        pl.DataFrame({"time_ns": whole.time}),
        pl.DataFrame(dict(edges)).cast(SCHEMAS["edges"]),
        pl.concat(events).cast(SCHEMAS["events"]),
        pl.concat(shares).cast(SCHEMAS["shares"]),
    )
