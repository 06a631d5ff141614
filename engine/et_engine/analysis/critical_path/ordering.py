"""Put the points of a graph in an order in which each follows those that it depends on."""

import numpy as np

from et_engine.arrays.types import Ints


def dependency_order(time: Ints, source: Ints, target: Ints) -> Ints:
    """Time order, except that a point's sources are moved ahead of it where they are not already.

    Ties and overlaps need that. In a cycle, one edge is left pointing backward.
    """
    by_time = np.argsort(time, kind="stable")
    place = np.empty(len(time), np.int64)
    place[by_time] = np.arange(len(time))
    source, target = place[source], place[target]
    by_target = np.argsort(target, kind="stable")
    sources, bounds = (
        source[by_target],
        np.searchsorted(target[by_target], np.arange(len(time) + 1)),
    )

    moved: dict[int, int] = {}  # In the order placed, each with the place that it is moved to.
    for late in np.unique(target[source > target]).tolist():
        if late in moved:
            continue
        stack, seen = [late], {late}
        while stack:
            needed = sources[bounds[stack[-1]] : bounds[stack[-1] + 1]].tolist()
            fresh = [p for p in needed if p > late and p not in seen and p not in moved]
            if fresh:
                seen.add(fresh[0])
                stack.append(fresh[0])
            else:
                moved[stack.pop()] = late
    slot, turn = np.arange(len(time)), np.zeros(len(time), np.int64)
    slot[list(moved)], turn[list(moved)] = list(moved.values()), np.arange(len(moved))
    return by_time[np.lexsort((turn, slot))]
