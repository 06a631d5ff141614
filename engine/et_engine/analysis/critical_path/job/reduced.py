"""Cut a rank's graph down to what lies between its collectives."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.job.rank_graph import Ports, RankGraph
from et_engine.arrays.types import NONE, Ints

_MOST_SOURCES = 6
"""A point that depends on more of the kept points than this is kept too."""


class RankOutline(NamedTuple):
    """Points in dependency order, from the window's start to its end, and edges by target."""

    time: Ints
    source: Ints
    target: Ints
    weight: Ints
    ports: Ports


def outline(rank: RankGraph) -> RankOutline:
    """The whole graph, as it was recorded."""
    edges = (rank.graph.edges[key].to_numpy() for key in ("source", "target", "weight_ns"))
    source, target, weight = (column.astype(np.int64) for column in edges)
    return RankOutline(rank.graph.points["time_ns"].to_numpy(), source, target, weight, rank.ports)


def reduced(whole: RankOutline) -> RankOutline:
    """Little more than the ports, with the same longest distance between any two of them."""
    ports, count = whole.ports, len(whole.time)
    kept = {0, count - 1, *ports.arrives.tolist(), *ports.goes_on.tolist()} - {NONE}
    bounds = np.searchsorted(whole.target, np.arange(count + 1)).tolist()
    sources, weights = whole.source.tolist(), whole.weight.tolist()
    # For each point: the kept points that it depends on, and how long after each it is.
    after: list[dict[int, int]] = []
    edges: list[tuple[int, int, int]] = []
    for point in range(count):
        own: dict[int, int] = {}
        for edge in range(bounds[point], bounds[point + 1]):
            weight = weights[edge]
            for earlier, distance in after[sources[edge]].items():
                if earlier not in own or distance + weight > own[earlier]:
                    own[earlier] = distance + weight
        if point in kept or not 0 < len(own) <= _MOST_SOURCES:
            kept.add(point)
            edges += [(earlier, point, distance) for earlier, distance in own.items()]
            own = {point: 0}
        after.append(own)
    points = np.array(sorted(kept))
    source, target, distances = np.array(edges, np.int64).reshape(-1, 3).T
    goes_on = np.where(ports.goes_on == NONE, NONE, np.searchsorted(points, ports.goes_on))
    ports = ports._replace(arrives=np.searchsorted(points, ports.arrives), goes_on=goes_on)
    source, target = np.searchsorted(points, source), np.searchsorted(points, target)
    return RankOutline(whole.time[points], source, target, distances, ports)
