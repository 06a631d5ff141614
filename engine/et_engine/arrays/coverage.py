"""How much of any stretch of time a set of intervals covers."""

import numpy as np

from et_engine.arrays.intervals import merge
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import Ints


class Coverage:
    """The union of some half-open intervals, ready for many questions at once."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        starts, ends = merge(starts, ends)
        so_far = np.append(0, np.cumsum(ends - starts))
        self.starts, self.ends, self._so_far = set_aside(starts, ends, so_far)

    @property
    def length(self) -> int:
        return int(self._so_far[-1])

    def __and__(self, other: "Coverage") -> "Coverage":
        """The time that both cover."""
        cuts = np.unique(np.concatenate((self.starts, self.ends, other.starts, other.ends)))
        starts, ends = cuts[:-1], cuts[1:]
        shared = (self.during(starts, ends) > 0) & (other.during(starts, ends) > 0)
        return Coverage(starts[shared], ends[shared])

    def __or__(self, other: "Coverage") -> "Coverage":
        """The time that either covers."""
        if not other.length:
            return self
        return Coverage(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __sub__(self, other: "Coverage") -> "Coverage":
        """The time that only this one covers."""
        if not (self.length and other.length):
            return self
        opens = np.append(min(self.starts[0], other.starts[0]), other.ends)
        return self & Coverage(opens, np.append(other.starts, max(self.ends[-1], other.ends[-1])))

    def during(self, starts: Ints, ends: Ints) -> Ints:
        """The covered time within each of these stretches."""
        return self.until(ends) - self.until(starts)

    def until(self, times: Ints) -> Ints:
        """The covered time before each of these moments."""
        if not len(self.starts):
            return np.zeros(len(times), np.int64)
        begun = np.searchsorted(self.starts, times, side="right")
        still_to_run = np.where(begun > 0, np.maximum(0, self.ends[begun - 1] - times), 0)
        covered: Ints = self._so_far[begun] - still_to_run
        return covered
