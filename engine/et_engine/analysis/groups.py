"""What a row of a ranking stands for."""

import msgspec
import numpy as np
import polars as pl

from et_engine.arrays.blocks import blocks
from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import add_up

OUTSIDE = {
    "module": "(outside any module)",
    "source": "(outside your code)",
    "library": "(outside your code and its libraries)",
}
NO_LAUNCH = "(launch not recorded)"
LEFTOVERS = (*OUTSIDE.values(), NO_LAUNCH)
"""The rows for what belongs to no frame. A ranking puts them last."""

RATE_INPUTS = ("timed_calls", "work_ns")
"""The columns of `by_shape` from which the rates of several ranks are worked out."""


class Groups(msgspec.Struct, frozen=True):
    """The calls in a scope, and the row of the ranking that each belongs to."""

    ids: Ints
    """Ascending."""
    codes: Ints
    """For each of `ids`, an index into `names`."""
    names: list[str]
    columns: pl.DataFrame | None = None
    """One row for each of `names`. These are added to the ranking, or replace its own sums."""

    def sums(self, values: Ints) -> Ints:
        """Add up one value for each of `ids`, exactly, giving one for each of `names`."""
        return add_up(self.codes, values, len(self.names))

    def column_sums(self, column: Ints) -> Ints:
        """As `sums`, of a column of the table."""
        return self._folded(np.add, column)

    def largest(self, column: Ints) -> Ints:
        """As `column_sums`, but the largest value of each; 0 where there is none."""
        return self._folded(np.maximum, column)

    def _folded(self, fold: np.ufunc, column: Ints) -> Ints:
        found = np.zeros(len(self.names), np.int64)
        for block in blocks(0, len(self.ids)):
            fold.at(found, self.codes[block], column[self.ids[block]])
        return found
