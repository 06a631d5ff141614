"""What it would take for a rank to work at the pace of the others."""

import statistics
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from et_engine.analysis.blocking.names import is_span_name, is_wait_name
from et_engine.analysis.critical_path.job.rank_graph import NO_CALLS, rank_graph
from et_engine.arrays.vectors import add_up
from et_engine.model.schema import Kind
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

BARE = ""
"""The name of the main thread's time under no event."""
WORK = pl.col("name").str.replace_all(r"#\d+$|0x[0-9a-f]+", "")
"""An event's name, less what differs from step to step and from process to process."""
_MOST_PEERS = 7

Pace = dict[str, float]


def own_times(trace: RankTrace, scope: Scope) -> Pace:
    """The time that a rank's work takes, by `WORK`. Waits and communication are no work."""
    graph, _, bare = rank_graph(trace, scope, scope.window(trace), NO_CALLS, True)
    _, event, share = (column.to_numpy() for column in graph.shares)
    node = graph.events["node"].to_numpy() - trace.place.first_id
    is_comm = (is_span_name(trace) | is_wait_name(trace))[trace.col.name[node]]
    is_comm |= trace.col.kind[node] == Kind.COMM
    times = graph.events.select(WORK, ns=add_up(event, share, len(node))).filter(~is_comm)
    return dict(times.group_by("name").agg(pl.sum("ns")).rows()) | {BARE: int(bare.sum())}


def peers_of(
    rank: int, ranks: Sequence[int], mended: Collection[int], stages: Sequence[Sequence[int]]
) -> tuple[list[int], bool]:
    """Some ranks to hold one against, and whether they do the same work: that of its stage."""
    others = [each for each in ranks if each not in mended]
    stage = set(next((stage for stage in stages if rank in stage), ranks))
    alike = [each for each in others if each in stage]
    peers = alike or others
    spread = np.linspace(0, len(peers) - 1, min(len(peers), _MOST_PEERS)).round().astype(int)
    return [peers[at] for at in spread], bool(alike)


def factors_for(own: Pace, peers: Sequence[Pace], are_alike: bool) -> Pace:
    """By `WORK`: what brings each kind that is slower than the peers' median down to it."""
    usual = {name: statistics.median(peer.get(name, 0) for peer in peers) for name in own}
    extra = {name: ns - usual[name] for name, ns in own.items() if ns > usual[name]}
    share = 1.0
    if extra and not are_alike:  # Another stage has other work in place of what it lacks.
        surplus = sum(own.values()) - statistics.median(sum(peer.values()) for peer in peers)
        share = min(1, max(0, surplus) / sum(extra.values()))
    return {name: 1 - share * ns / own[name] for name, ns in extra.items()}
