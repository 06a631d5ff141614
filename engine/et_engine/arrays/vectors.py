"""Small whole-array helpers."""

from collections.abc import Iterable

import numpy as np

from et_engine.arrays.types import Ints, Mask

LONG_AGO = -(2**62)
"""Earlier than any recorded time, with room to subtract one from the other."""


def joined(parts: Iterable[Ints]) -> Ints:
    """The arrays one after another, even if there are none."""
    return np.concatenate([np.empty(0, np.int64), *parts])


def distinct(*parts: Ints) -> Ints:
    """Their values, ascending and each once. `np.unique` hashes, at many times the cost of this."""
    values = np.sort(joined(parts))
    return values.compress(np.diff(values, prepend=LONG_AGO) != 0)


def batched(values: Ints, size: int) -> list[Ints]:
    """Cut `values` into runs of `size`. With no values there is one empty run."""
    return np.split(values, range(size, len(values), size))


def ranges(first: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """Every number in each `first : stop`, in order, and the index of the range that it is in."""
    counts = stop - first
    which = np.repeat(np.arange(len(first)), counts)
    return np.arange(len(which)) + (first - (np.cumsum(counts) - counts))[which], which


def runs_of(values: Ints, keys: Ints) -> list[Ints]:
    """Cut `values` wherever the key beside them changes. With no values there is no run."""
    return np.split(values, np.flatnonzero(np.diff(keys)) + 1) if len(values) else []


def add_up(codes: Ints, values: Ints, count: int) -> Ints:
    """The exact sum of the values that have each code."""
    total = np.zeros(count, np.int64)
    np.add.at(total, codes, values)
    return total


def are_outermost(ids: Ints, stops: Ints) -> Mask:
    """Which of the ascending ranges `id : stop` lie in no earlier one."""
    return ids >= np.maximum.accumulate(np.append(0, stops))[:-1]


def best_of_each(groups: Ints, values: Ints) -> Ints:
    """The index of the greatest value in each group, by group. The later wins a tie."""
    order = np.lexsort((values, groups))
    return order.compress(np.diff(groups[order], append=LONG_AGO) != 0)
