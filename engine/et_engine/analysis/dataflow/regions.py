"""The bytes of a storage that a view covers, and which earlier writes show through in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from et_engine.arrays.types import Ints, Mask

_MOST_WORK = 1 << 20
"""Regions times their runs. Past this, writes that may show through are taken to."""
_MOST_BYTES = 1 << 62


class Region(NamedTuple):
    """Runs of `run` bytes from `origin` on, as far as they lie within `start : stop`."""

    start: int
    stop: int
    origin: int
    run: int
    repeats: tuple[tuple[int, int], ...]
    """How far apart the runs lie and how many there are, innermost first. Empty if it is dense."""

    def may_overlap(self, other: "Region") -> bool:
        """Exact for dense regions, and for columns of one matrix."""
        if self.stop <= other.start or other.stop <= self.start:
            return False
        if not (self.repeats and other.repeats) or self.repeats[-1][0] != other.repeats[-1][0]:
            return True
        period = self.repeats[-1][0]
        apart = (other.origin - self.origin) % period
        return apart < self._row() or period - apart < other._row()

    def without(self, other: "Region") -> list["Region"]:
        """What is left, or more than that if `other` has gaps."""
        if self == other:
            return []
        if other.repeats or not self.may_overlap(other):
            return [self]
        before, after = self._replace(stop=other.start), self._replace(start=other.stop)
        return [part for part in (before, after) if part.start < part.stop]

    def _row(self) -> int:
        """The bytes that one step of the outermost dimension spans."""
        return self.run + sum(stride * (count - 1) for stride, count in self.repeats[:-1])


def region_of(
    offset: int, numel: int, size: int, shape: Sequence[int], strides: Sequence[int] | None
) -> Region:
    """Of elements of `size` bytes. With no strides, as before schema 1.1.1, they are contiguous."""
    start = offset * size
    steps = [(1, numel)] if strides is None else zip(strides, shape, strict=True)
    run, extent, repeats = size, size, list[tuple[int, int]]()
    for stride, count in sorted((stride * size, n) for stride, n in steps if stride and n > 1):
        extent += stride * (count - 1)
        if repeats or stride > run:
            repeats.append((stride, count))
        else:
            run = extent
    return Region(start, min(start + extent, _MOST_BYTES), start, run, tuple(repeats))


def visible(read: Region, writes: Sequence[Region]) -> list[int]:
    """The positions of those `writes`, oldest first, that last wrote some byte of `read`.

    Dense writes must already have been cut out of the older ones, with `Region.without`.
    """
    if len(writes) == 1 and writes[0] == read:
        return [0]
    found = [at for at, write in enumerate(writes) if write.may_overlap(read)]
    regions = [read, *(writes[at] for at in found)]
    if not any(region.repeats for region in regions) or not found:
        return found
    if len(found) == 1 and not regions[1].repeats and not read.without(regions[1]):
        return found  # Most strided reads are of one whole write.
    count = sum(math.prod(count for _, count in region.repeats) for region in regions)
    if count * len(regions) > _MOST_WORK or any(r.stop == _MOST_BYTES for r in regions):
        return found
    runs = [_runs(region) for region in regions]
    # Between two neighbouring ends of runs, all bytes have the same writer.
    points = np.concatenate([ends for pair in runs for ends in pair])
    unexplained, shown = points[_within(points, *runs[0])], []
    for at, pair in zip(reversed(found), reversed(runs), strict=False):
        is_written = _within(unexplained, *pair)
        if is_written.any():
            shown.append(at)
        unexplained = unexplained[~is_written]
    return shown[::-1]


def _runs(region: Region) -> tuple[Ints, Ints]:
    starts = np.array([region.origin])
    for stride, count in region.repeats:
        starts = np.add.outer(stride * np.arange(count), starts).ravel()
    starts.sort()
    stops = starts + min(region.run, region.stop - region.origin)
    return starts.clip(region.start, region.stop), stops.clip(region.start, region.stop)


def _within(points: Ints, starts: Ints, stops: Ints) -> Mask:
    run = np.searchsorted(starts, points, side="right") - 1
    inside: Mask = (run >= 0) & (points < stops[run])
    return inside
