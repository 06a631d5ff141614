"""Merge the nodes of a forest that are reached by the same sequence of names."""

import msgspec
import numpy as np

from et_engine.arrays.forest import sum_to_root
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import add_up


class Paths(msgspec.Struct, frozen=True):
    """The merged forest. A path comes after its parent, and the children of one lie together."""

    parent: Ints
    code: Ints
    """The name that ends each path."""
    levels: list[slice]
    """The paths of each depth."""
    of_node: Ints
    """For each node that was merged, its path."""

    def sums(self, values: Ints) -> Ints:
        """Add up one value for each merged node, giving one for each path."""
        return add_up(self.of_node, values, len(self.parent))

    def inclusive(self, own: Ints) -> Ints:
        """For each path, its own value and those of all beneath it."""
        total = own.copy()
        for level in reversed(self.levels[1:]):
            np.add.at(total, self.parent[level], total[level].copy())
        return total

    def outermost(self, paths: Ints) -> Ints:
        """Those of `paths` that hold their last name once. Their sum counts recursion once."""
        is_first = np.ones(len(paths), np.bool_)
        active, above = np.arange(len(paths)), paths
        while len(active):
            above = self.parent[above]
            active, above = active[above != NONE], above[above != NONE]
            is_first[active[self.code[above] == self.code[paths[active]]]] = False
        return paths[is_first]


def merge(parent: Ints, codes: Ints) -> Paths:
    """Merge a forest, given each node's parent (a position, or NONE) and the code of its name."""
    depth, _ = sum_to_root(parent, np.ones(len(parent), np.int64))
    by_depth = np.argsort(depth, kind="stable")
    of_node = np.full(len(parent) + 1, NONE)  # The extra slot is the parent of the roots.
    width = int(codes.max(initial=0)) + 1
    keys, levels, count = [], [], 0
    for nodes in np.split(by_depth, np.flatnonzero(np.diff(depth[by_depth])) + 1):
        found, path = np.unique(of_node[parent[nodes]] * width + codes[nodes], return_inverse=True)
        of_node[nodes] = path + count
        keys.append(found)
        levels.append(slice(count, count := count + len(found)))
    above, code = np.divmod(np.concatenate(keys), width)
    return Paths(above, code, levels, of_node[:-1])
