"""Work through long arrays a block at a time.

A block's temporary arrays stay in the processor's cache and need no fresh memory, where those of a
whole column would each be as large as the column.
"""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from et_engine.arrays.mapped import release_pages
from et_engine.arrays.types import Ints, Mask

S = TypeVar("S", bound=np.generic)

BLOCK = 1 << 15


def blocks(first: int, stop: int) -> Iterator[slice]:
    """Slices that tile `first : stop`. Mapped pages are released along the way."""
    for start in range(first, stop, BLOCK):
        yield slice(start, min(start + BLOCK, stop))
        release_pages()


def gather(values: NDArray[S], rows: Ints) -> NDArray[S]:
    """`values[rows]`, which is slow for 32-bit rows, where `take` would first widen them all."""
    if np.size(rows) <= BLOCK:
        return values.take(rows)
    found = np.empty(len(rows), values.dtype)
    for block in blocks(0, len(rows)):
        found[block] = values.take(rows[block])
    return found


def rows_where(wanted: Mask) -> Ints:
    """As `np.flatnonzero`, in 32 bits."""
    rows, count = np.empty(np.count_nonzero(wanted), np.int32), 0
    for block in blocks(0, len(wanted)):
        found = np.flatnonzero(wanted[block])
        rows[count : count + len(found)] = found + block.start
        count += len(found)
    return rows
