"""One level of the tree as rows: sorted, with repeats folded and the small ones in one row."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import overload

import numpy as np

from et_engine.arrays.types import Ints, Mask
from et_engine.browse.tree import Outline, OutlineRow, SortOrder
from et_engine.model.frames import MODULE_PREFIX, module_class
from et_engine.model.schema import ROOTS
from et_engine.model.trace import RankTrace

_TRIFLE = 0.1  # Children with less of a node's time than this do not explain it.
_FOLD_FROM = 3  # Siblings of one name.
_SMALL, _LARGE = 0.04, 0.1  # Of a level's sum. A row in between is shown if it is among the first.
_MOST_THINNED = 1000  # The calls of a longer fold are all listed.


class Level(Sequence[OutlineRow]):
    """The rows under one row. They are arrays until one is asked for.

    A "place" is an index into the level's ids.
    """

    def __init__(
        self,
        outline: Outline,
        parent: OutlineRow,
        order: SortOrder,
        fold: bool,
        first: int = 5,
        negligible_ns: int = 0,
    ) -> None:
        """Past the `first` rows, only large ones keep a row of their own.

        So does one that is large by another measure than `order`, unless that is `negligible_ns`.
        """
        self._first, self._negligible_ns = first, negligible_ns
        self._outline, self._col, self._parent = outline, outline.trace.col, parent
        self._ids = ids = outline.below(parent)
        self._order, self._fold_codes = order, _fold_codes(outline.trace)
        self._ascending = bool((ids[1:] > ids[:-1]).all())  # A stream's events need not be.
        self._entry: Callable[[int], OutlineRow] = lru_cache(maxsize=512)(self._make_entry)
        self._heads: Ints = np.arange(len(ids), dtype=np.int32)  # Each row's first place.
        self._folds: dict[int, Ints] = {}  # By code: the places of a folded row's nodes.
        self._small: Ints = self._heads[:0]  # The heads of the rows that the last row totals.
        self.weights: Ints = self._heads[:0]
        """What each row but that one was sorted by. Empty in the order of time."""
        if fold and (parent.fold is None or parent.smaller) and len(ids) >= _FOLD_FROM:
            self._fold()
        if order is not SortOrder.START:
            self._sort()

    def __len__(self) -> int:
        return len(self._heads) + bool(len(self._small))

    @overload
    def __getitem__(self, row: int) -> OutlineRow: ...
    @overload
    def __getitem__(self, row: slice) -> Sequence[OutlineRow]: ...
    def __getitem__(self, row: int | slice) -> OutlineRow | Sequence[OutlineRow]:
        if isinstance(row, slice):
            return [self._entry(at) for at in range(len(self))[row]]
        return self._entry(range(len(self))[row])

    def holding(self, node: int) -> int | None:
        """The row that is `node` or has it beneath."""
        ids = self._ids
        if not len(ids):
            return None
        if self._ascending:
            place = bisect_right(ids, node) - 1
        else:
            place = int(np.where(ids <= node, ids, -1).argmax())
        nearest = ids.item(place)
        if not nearest <= node < nearest + self._col.size.item(nearest):
            return None
        fold = self._fold_of(nearest)
        rows = np.flatnonzero(self._heads == (place if fold is None else fold.item(0)))
        return int(rows[0]) if len(rows) else len(self._heads)

    def heaviest(self, order: SortOrder) -> int | None:
        """The row that is largest by `order`, if any has some.

        None too if the parent's time is nearly all its own and no kernel lies beneath.
        """
        weights = self.weights if order is self._order else self._weights(order)
        parent = self._parent
        if (
            order is SortOrder.TOTAL
            and parent.fold is None
            and not self._col.device_total[parent.node]
        ):
            is_root = int(self._col.kind[parent.node]) in ROOTS
            if not is_root and weights.sum() < _TRIFLE * self._col.dur[parent.node]:
                return None
        return int(weights.argmax()) if weights.any() else None

    def _fold(self) -> None:
        names = self._fold_codes.take(self._col.name.take(self._ids))
        counts = np.bincount(names)
        if self._parent.smaller and counts.max() == len(names):
            return  # It would be this row again.
        # In 16 bits or fewer, numpy sorts by radix: several times faster.
        by_name = np.argsort(
            names.astype(np.min_scalar_type(len(counts)), copy=False), kind="stable"
        )
        ends = np.cumsum(counts)
        is_head = (counts < _FOLD_FROM)[names]
        for name in np.flatnonzero(counts >= _FOLD_FROM).tolist():
            self._folds[name] = places = by_name[ends[name] - counts[name] : ends[name]]
            is_head[places[0]] = True
        self._heads = self._heads[is_head]

    def _fold_of(self, node: int) -> Ints | None:
        return self._folds.get(self._fold_codes.item(self._col.name.item(node)))

    def _sort(self) -> None:
        weights = self._weights(self._order)
        parent = self._parent
        is_thinned = not parent.smaller and (parent.fold is None or len(weights) <= _MOST_THINNED)
        if is_thinned and len(weights) > 2 and (small := self._small_ones(weights)).sum() > 1:
            self._small, self._heads = self._heads[small], self._heads[~small]
            weights = weights[~small]
        ranks = weights
        if (
            self._order is SortOrder.DEVICE and not weights.all()
        ):  # Those with none go by host time.
            host = self._weights(SortOrder.TOTAL)
            ranks = np.where(weights > 0, weights + host.max(), host)
        largest_first = _descending(ranks)
        self._heads, self.weights = self._heads.take(largest_first), weights.take(largest_first)

    def _small_ones(self, weights: Ints) -> Mask:
        """The rows that are small on host and GPU alike, unless they are most of the level."""
        whole, small = int(weights.sum()), np.zeros(len(weights), np.bool_)
        sizable = np.sort(weights[weights > int(_SMALL * whole)])[::-1]
        next_one = sizable[self._first :].max(initial=0)
        for limit in (min(next_one, int(_LARGE * whole)), int(_SMALL * whole)):
            if limit and 2 * sizable[sizable > limit].sum() >= whole:
                small = weights <= limit
                break
        for order in {SortOrder.TOTAL, SortOrder.DEVICE} - {self._order}:
            if small.any():
                other = self._weights(order)
                small &= other <= max(int(_LARGE * other.sum()), self._negligible_ns)
        return small

    def _make_entry(self, row: int) -> OutlineRow:
        if row == len(self._heads):
            return self._smaller_ones()
        node = self._ids.item(self._heads.item(row))
        places = self._fold_of(node)
        return OutlineRow(node, None if places is None else self._ids[places])

    def _smaller_ones(self) -> OutlineRow:
        is_small = np.ones(len(self._ids), np.bool_)
        for head in self._heads.tolist():
            places = self._fold_of(self._ids.item(head))
            is_small[head if places is None else places] = False
        ids = self._ids[is_small]
        return OutlineRow(ids.item(0), ids, smaller=len(self._small))

    def _weights(self, order: SortOrder) -> Ints:
        weights = self._outline.weights(self._ids, order).astype(np.int64, copy=False)
        for places in self._folds.values():
            weights[places[0]] = weights.take(places).sum()
        return weights.take(self._heads) if self._is_rearranged() else weights

    def _is_rearranged(self) -> bool:
        return len(self._heads) < len(self._ids) or len(self.weights) > 0


def _descending(weights: Ints) -> Ints:
    """A stable argsort. With its place in each number's low bits a plain sort does, far faster."""
    bits, most = len(weights).bit_length(), int(weights.max(initial=0))
    if (most - int(weights.min(initial=0))).bit_length() + bits > 63:
        return np.argsort(-weights, kind="stable")
    keys = most - weights
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def _fold_codes(trace: RankTrace) -> Ints:
    """For each of `trace.names`, the code that it folds by: the modules of a class share one."""

    def find() -> Ints:
        codes = np.arange(len(trace.names), dtype=np.min_scalar_type(len(trace.names)))
        firsts: dict[str, int] = {}
        for code, name in enumerate(trace.names):
            if name.startswith(MODULE_PREFIX):
                codes[code] = firsts.setdefault(module_class(name), code)
        return codes

    return trace.cached("fold codes", find)
