"""One level of the tree as rows: sorted, and with repeats folded."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import overload

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.browse.tree import Order, Outline, OutlineRow
from et_engine.model.schema import ROOTS

_TRIFLE = 0.1  # Children with less of a node's time than this do not explain it.
_FOLD_FROM = 3  # Siblings of one name.


class Level(Sequence[OutlineRow]):
    """The rows under one row. They are arrays until one is asked for.

    A "place" is an index into the level's ids.
    """

    def __init__(self, outline: Outline, parent: OutlineRow, order: Order, fold: bool) -> None:
        self._outline, self._col, self._parent = outline, outline.trace.col, parent
        self._ids = ids = outline.below(parent)
        self._ascending = bool((ids[1:] > ids[:-1]).all())  # A stream's events need not be.
        self._entry: Callable[[int], OutlineRow] = lru_cache(maxsize=512)(self._make_entry)
        self._heads: Ints = np.arange(len(ids), dtype=np.int32)  # Each row's first place.
        self._folds: dict[int, Ints] = {}  # By name: the places of a folded row's nodes.
        if fold and parent.fold is None and len(ids) >= _FOLD_FROM:
            self._fold()
        if order is not Order.START:
            self._heads = self._heads[np.argsort(-self._weights(order), kind="stable")]

    def __len__(self) -> int:
        return len(self._heads)

    @overload
    def __getitem__(self, row: int) -> OutlineRow: ...
    @overload
    def __getitem__(self, row: slice) -> Sequence[OutlineRow]: ...
    def __getitem__(self, row: int | slice) -> OutlineRow | Sequence[OutlineRow]:
        if isinstance(row, slice):
            return [self._entry(at) for at in range(len(self))[row]]
        return self._entry(row)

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
        fold = self._folds.get(self._col.name.item(nearest))
        return int((self._heads == (place if fold is None else fold.item(0))).argmax())

    def heaviest(self, order: Order) -> int | None:
        """The row that is largest by `order`, if any has some.

        None too if the parent's time is nearly all its own and no kernel lies beneath.
        """
        weights, parent = self._weights(order), self._parent
        if order is Order.TOTAL and parent.fold is None and not self._col.device_total[parent.node]:
            is_root = int(self._col.kind[parent.node]) in ROOTS
            if not is_root and weights.sum() < _TRIFLE * self._col.dur[parent.node]:
                return None
        return int(weights.argmax()) if weights.any() else None

    def _fold(self) -> None:
        names = self._col.name[self._ids]
        counts = np.bincount(names)
        # In 16 bits or fewer, numpy sorts by radix: several times faster.
        by_name = np.argsort(names.astype(np.min_scalar_type(len(counts))), kind="stable")
        ends = np.cumsum(counts)
        is_head = (counts < _FOLD_FROM)[names]
        for name in np.flatnonzero(counts >= _FOLD_FROM).tolist():
            self._folds[name] = places = by_name[ends[name] - counts[name] : ends[name]]
            is_head[places[0]] = True
        self._heads = self._heads[is_head]

    def _make_entry(self, row: int) -> OutlineRow:
        node = self._ids.item(self._heads.item(row))
        places = self._folds.get(self._col.name.item(node))
        return OutlineRow(node, None if places is None else self._ids[places])

    def _weights(self, order: Order) -> Ints:
        weights = self._outline.weights(self._ids, order).astype(np.int64)
        for places in self._folds.values():
            weights[places[0]] = weights[places].sum()
        return weights[self._heads]
