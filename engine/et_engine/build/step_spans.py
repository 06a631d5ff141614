"""Where steps lie, in terms that serve a trace with times and one with only an order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from et_engine.arrays.types import Ints, Mask
from et_engine.arrays.vectors import are_outermost
from et_engine.build.tree import ArrangedTree, StepRule
from et_engine.model.tracks import StepsBy


class StepSpans(NamedTuple):
    """Steps in the order that they began, as moments: times, or an ET's node ids."""

    by: StepsBy
    starts: Ints
    ends: Ints
    ids: Ints | None = None
    """Their nodes, if they have any."""
    numbers: list[int] | None = None
    """None to count from 0."""

    @classmethod
    def of_nodes(cls, by: StepsBy, tree: ArrangedTree, ids: Ints) -> "StepSpans":
        return cls(by, moments(tree)[ids], ends_of(tree, ids), ids)


def moments(tree: ArrangedTree) -> Ints:
    """When each node began, as far as is known."""
    if tree.step_rule is StepRule.SOURCE_ID:
        assert tree.source_id is not None
        return tree.source_id
    return tree.times.start if tree.times else np.broadcast_to(np.int64(0), len(tree.kind))


def ends_of(tree: ArrangedTree, ids: Ints) -> Ints:
    """The first moment after each of these nodes."""
    began = moments(tree)
    if tree.step_rule is StepRule.SOURCE_ID:
        return np.array([began[at : at + tree.size[at]].max() + 1 for at in ids], np.int64)
    return began[ids] + tree.times.dur[ids] if tree.times else began[ids]


def in_order(tree: ArrangedTree, ids: Ints) -> Ints:
    return ids[np.argsort(moments(tree)[ids], kind="stable")]


def outermost(tree: ArrangedTree, ids: Ints) -> Ints:
    """Those of these ascending ids that lie in none of the others."""
    return ids[are_outermost(ids, ids + tree.size[ids])]


def named(tree: ArrangedTree, among: Mask, fits: Callable[[str], object]) -> Ints:
    """The ids of the nodes `among` whose name fits. Each name is tried once."""
    ids = np.flatnonzero(among)
    codes = tree.name[ids]
    wanted = np.zeros(len(tree.names), np.bool_)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        wanted[code] = bool(fits(tree.names[code]))
    return ids[wanted[codes]]
