"""How far to open the tree at first, so that one screen shows where the time goes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from et_engine.arrays.types import Ints
from et_engine.browse.level import Level
from et_engine.browse.tree import OutlineRow
from et_engine.model.schema import Kind

_WORTH_FOLLOWING = 0.1  # Of the top row's weight.
_TRIFLE = 0.1  # Children with less of a row's weight than this do not explain it.
_DEEPEST = 60
_WRAPPERS = frozenset({Kind.ANNOTATION, Kind.PYTHON, Kind.MODULE})  # Their names tell no work.
_ROOM_INSIDE = 8  # Lines, without which it does not pay to open one of many like rows.


class Unfolding(NamedTuple):
    """Rows are counted from the one that the path starts at."""

    depth: int
    """The path is the first row of this many levels."""
    is_open: bool
    """Whether the last row of the path shows its children."""
    last_row: int
    """The lowest row that should be in sight."""


def unfolding(
    top: OutlineRow,
    weight: int,
    beside: Sequence[int],
    level_under: Callable[[OutlineRow], Level],
    kinds: Ints,
    room: int,
) -> Unfolding:
    """Follow the largest row down from `top`, while that hides no large row from `room` lines.

    `beside` are the weights of the rows that come after `top`. `kinds` is the trace's column.
    With lines to spare, the largest of many like layers is opened, to stand for them all.
    """
    least = least_followed = max(1, _WORTH_FOLLOWING * weight)
    below = [(other, 0) for other in beside]  # The rows after the path's end: weight and depth.
    row, found = top, Unfolding(0, False, 0)
    for depth in range(1, _DEEPEST):
        level = level_under(row)
        if not len(level) or (depth > 1 and level.weights.sum() < _TRIFLE * weight):
            break
        above, (weight, *others) = weight, level.weights[: room + 1].tolist()
        if row.fold is not None and weight < least_followed:
            if int(kinds[row.node]) not in _WRAPPERS or depth + _ROOM_INSIDE > room:
                break
            least_followed *= weight / above
        if len(level) > len(level.weights):
            others.append(0)  # The row of the small ones.
        below = [*((other, depth) for other in others), *below]
        large = [(depth + at, of) for at, (other, of) in enumerate(below, 1) if other >= least]
        last_row, its_depth = large[-1] if large else (depth, depth)
        if 1 < depth > its_depth and last_row - its_depth >= room:
            break
        if weight < least_followed:
            return Unfolding(depth - 1, True, max(last_row, depth + min(len(others), room // 2)))
        row, found = level[0], Unfolding(depth, False, last_row)
    return found
