"""Whole-array operations on trees that are given as a `parent` array, with NONE at the roots."""

import numpy as np

from et_engine.arrays.blocks import blocks
from et_engine.arrays.types import NONE, Ints, Mask


def sum_to_root(parent: Ints, values: Ints) -> tuple[Ints, Ints]:
    """For each node, the sum of `values` over it and its ancestors; and the nodes with no root.

    A node has no root if it lies on a cycle or beneath one.
    """
    total, above = values.astype(np.int64), parent.copy()
    active = np.flatnonzero(above >= 0)
    for _ in range(len(parent).bit_length() + 1):  # Each round doubles the distance covered.
        target = above[active]
        total[active] += total[target]
        above[active] = above[target]
        active = active[above[active] >= 0]
    return total, active


def nearest(parent: Ints, marked: Mask, nodes: Ints) -> Ints:
    """For each of `nodes`, itself or its innermost ancestor that is `marked`; else NONE."""
    found = nodes.copy()
    active = np.flatnonzero(found >= 0)
    while len(active := active[~marked[found[active]]]):
        found[active] = parent[found[active]]
        active = active[found[active] >= 0]
    return found


def sizes_in_preorder(parent: Ints) -> Ints:
    """The size of each subtree, for nodes that are already in pre-order."""
    ids = np.arange(len(parent), dtype=np.int32)
    last = np.append(ids, np.int32(0))  # The extra slot takes the roots' writes.
    np.maximum.at(last, parent, ids)
    last = last[:-1]
    active = np.flatnonzero(last != ids)
    while len(active):  # From the last child to the last descendant.
        further = last[last[active]]
        moved = further != last[active]
        last[active] = further
        active = active[moved]
    return last - ids + 1


def depths_in_preorder(size: Ints) -> Ints:
    """The depth of each node: the nodes before it, less the subtrees that have closed."""
    change = np.ones(len(size) + 1, np.int32)
    change[0] = 0
    for block in blocks(0, len(size)):
        np.subtract.at(change, np.arange(block.start, block.stop) + size[block], np.int32(1))
    return np.cumsum(change, out=change)[:-1]


def subtree_sums(values: Ints, size: Ints, counted: Mask | None = None) -> Ints:
    """The sum of `values`, or of those `counted`, over each subtree, for nodes in pre-order."""
    sums = np.zeros(len(size) + 1, np.int64)
    for block in blocks(0, len(size)):
        sums[1:][block] = values[block] if counted is None else values[block] * counted[block]
    np.cumsum(sums, out=sums)
    for block in blocks(0, len(size)):  # In place, since a node reads nothing before itself.
        sums[block] = sums.take(np.arange(block.start, block.stop) + size[block]) - sums[block]
    return sums[:-1]


def preorder(parent: Ints) -> Ints:
    """The nodes of a forest in pre-order. Siblings keep the order that they have in the array."""
    count = len(parent)
    depth, _ = sum_to_root(parent, np.ones(count, np.int64))
    by_depth = np.argsort(depth, kind="stable")
    size = np.ones(count, np.int64)
    for level in reversed(np.split(by_depth, np.flatnonzero(np.diff(depth[by_depth])) + 1)[1:]):
        np.add.at(size, parent[level], size[level])
    # A node's place is its parent's, plus one, plus the sizes of its earlier siblings.
    siblings = np.argsort(parent, kind="stable")
    before = np.cumsum(size[siblings]) - size[siblings]
    is_first = np.diff(parent[siblings], prepend=NONE - 1) != 0
    offset = np.empty(count, np.int64)
    offset[siblings] = before - np.maximum.accumulate(np.where(is_first, before, 0))
    place, _ = sum_to_root(parent, offset + (parent >= 0))
    order = np.empty(count, np.int64)
    order[place] = np.arange(count)
    return order
