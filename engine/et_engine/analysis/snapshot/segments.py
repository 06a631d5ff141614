"""The allocator's segments at a moment, what fills them, and their pools."""

from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.snapshot.history import DeviceHistory
from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import add_up
from et_engine.model.snapshot import AllocatorAction, SegmentColumns


class SegmentMap(NamedTuple):
    segments: pl.DataFrame
    """By address: `address`, `bytes`, `stream`, `pool`, `is_expandable`, `used_bytes`,
    `free_bytes`, `largest_free_bytes`, `blocks` and `free_blocks`."""
    starts: Ints
    ends: Ints
    """Of the live blocks, by address."""

    @property
    def largest_free_bytes(self) -> int:
        return int(self.segments["largest_free_bytes"].to_numpy().max(initial=0))

    def pools(self) -> pl.DataFrame:
        """The default pool first: `pool`, `segments`, and the sizes of `segments`."""
        return (
            self.segments.group_by("pool")
            .agg(
                pl.len().cast(pl.Int64).alias("segments"),
                pl.sum("bytes", "used_bytes", "free_bytes"),
                pl.max("largest_free_bytes"),
            )
            .sort(pl.col("pool") != "default", -pl.col("bytes"), "pool")
        )

    def filled(self, address: int, nbytes: int, cells: int) -> list[float]:
        """The share that is in use of each of so many equal parts of a range."""
        edges = address + np.arange(cells + 1) * nbytes // cells
        inside = slice(*np.searchsorted(self.starts, edges[[0, -1]]))
        starts, ends = self.starts[inside] - address, self.ends[inside] - address
        if not len(starts):
            return [0.0] * cells
        after = np.cumsum(ends - starts)
        points = np.column_stack([starts, ends]).ravel()
        below = np.column_stack([after - (ends - starts), after]).ravel()
        used = np.diff(np.interp(edges - address, points, below))
        return (used / np.maximum(1, np.diff(edges))).tolist()  # type: ignore[no-any-return]


def segment_map(history: DeviceHistory, moment: int) -> SegmentMap:
    """A block that is gone by the end is taken as its request, rounded to 512 bytes."""
    held, live = _segments_at(history, moment), history.live_at(moment)
    live = live[np.argsort(history.blocks["address"][live])]
    starts, tops, count = history.blocks["address"][live], held.address + held.nbytes, len(held[0])
    segment = np.searchsorted(held.address, starts, "right") - 1
    inside = (segment >= 0) & (starts < np.append(tops, 0)[segment])
    starts, segment = starts[inside], segment[inside]
    ends = np.minimum(starts + history.blocks["held"][live[inside]], tops[segment])
    # A gap runs from a segment's start or a block's end to the next block or the segment's end.
    lows, highs = np.sort(np.append(held.address, ends)), np.sort(np.append(starts, tops))
    blocks = np.bincount(segment, minlength=count)
    owner, gaps = np.repeat(np.arange(count), blocks + 1), np.maximum(0, highs - lows)
    largest = np.zeros(count, np.int64)
    np.maximum.at(largest, owner, gaps)
    used = add_up(segment, ends - starts, count)
    frame = pl.DataFrame(
        {
            "address": held.address,
            "bytes": held.nbytes,
            "stream": held.stream,
            "pool": pl.Series(history.header.pools).gather(held.pool),
            "is_expandable": held.is_expandable.astype(bool),
            "used_bytes": used,
            "free_bytes": held.nbytes - used,
            "largest_free_bytes": largest,
            "blocks": blocks,
            "free_blocks": np.bincount(owner[gaps > 0], minlength=count),
        }
    )
    return SegmentMap(frame, starts, ends)


def _segments_at(history: DeviceHistory, moment: int) -> SegmentColumns:
    """Those at the end, with every later event undone."""
    events, end = history.events, history.segments
    later = events.action[moment:]
    rows = moment + np.flatnonzero(
        (later >= AllocatorAction.SEGMENT_ALLOC) & (later <= AllocatorAction.SEGMENT_UNMAP)
    )
    action = events.action[rows]
    undone = (events.address, events.nbytes, events.stream, events.pool)
    columns = [*(each[rows] for each in undone), action >= AllocatorAction.SEGMENT_MAP]
    pieces = SegmentColumns._make(map(np.append, columns, end))
    is_new = np.isin(action, (AllocatorAction.SEGMENT_ALLOC, AllocatorAction.SEGMENT_MAP))
    sign = np.append(np.where(is_new, -1, 1), np.ones(len(end.address), int))
    whole = pieces.is_expandable == 0
    found = np.concatenate(
        [
            _whole(SegmentColumns(*(each[whole] for each in pieces)), sign[whole]),
            _mapped(SegmentColumns(*(each[~whole] for each in pieces)), sign[~whole]),
        ],
        axis=1,
    )
    return SegmentColumns(*found[:, np.argsort(found[0])])


def _whole(pieces: SegmentColumns, sign: Ints) -> Ints:
    """An ordinary segment was there if the next that is heard of its address is not its making."""
    _, first = np.unique(pieces.address, return_index=True)
    return np.array(pieces)[:, first[sign[first] > 0]]


def _mapped(pieces: SegmentColumns, sign: Ints) -> Ints:
    """An expandable segment grows and shrinks by ranges, so it is each run that is mapped."""
    ends = pieces.address + pieces.nbytes
    edges, which = np.unique(np.append(pieces.address, ends), return_inverse=True)
    is_mapped = np.cumsum(add_up(which, np.append(sign, -sign), len(edges))) > 0
    changes = edges[np.diff(is_mapped, prepend=False)]
    starts, stops = changes[::2], changes[1::2]
    known = np.flatnonzero(sign > 0)
    known = known[np.argsort(pieces.address[known], kind="stable")]
    found = np.array(pieces)[:, known[np.searchsorted(pieces.address[known], starts, "right") - 1]]
    found[0], found[1] = starts, stops - starts
    return found
