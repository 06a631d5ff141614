"""A memory snapshot as columns: the allocator's state at one moment, and the events before it."""

from enum import IntEnum
from typing import NamedTuple

import msgspec

from et_engine.arrays.types import Ints

AUTOGRAD_ENGINE = "autograd engine"
"""In a stack, this stands for the C++ frames that run a backward pass."""
WORKSPACE = "cuBLAS workspace"
"""And this for those that give cuBLAS its scratch memory."""


class AllocatorAction(IntEnum):
    OTHER = 0
    ALLOC = 1
    FREE_REQUESTED = 2
    FREE_COMPLETED = 3
    """Once every stream that used the block is done with it."""
    SEGMENT_ALLOC = 4
    SEGMENT_FREE = 5
    SEGMENT_MAP = 6
    SEGMENT_UNMAP = 7
    OOM = 8
    SNAPSHOT = 9


class AllocatorEvents(NamedTuple):
    """In order. Sizes are as requested, and not rounded to blocks."""

    action: Ints
    address: Ints
    """For a failed request, the bytes that the device had free."""
    nbytes: Ints
    stream: Ints
    pool: Ints
    """Of a segment or a failed request; 0 for any other event."""
    time_us: Ints
    """0 where it was not recorded."""
    stack: Ints


class SegmentColumns(NamedTuple):
    """What the allocator holds of the device."""

    address: Ints
    nbytes: Ints
    stream: Ints
    pool: Ints
    """An index into `SnapshotHeader.pools`."""
    is_expandable: Ints


class BlockColumns(NamedTuple):
    """The parts of the segments that are in use."""

    address: Ints
    nbytes: Ints
    """As requested."""
    held: Ints
    """As rounded."""
    is_awaiting_free: Ints
    stack: Ints


class DeviceSnapshot(NamedTuple):
    events: AllocatorEvents
    segments: SegmentColumns
    blocks: BlockColumns


TABLES: dict[str, type[AllocatorEvents | SegmentColumns | BlockColumns]] = {
    "events": AllocatorEvents,
    "segments": SegmentColumns,
    "blocks": BlockColumns,
}


class SnapshotHeader(msgspec.Struct):
    devices: list[int]
    pools: list[str]
    """The default pool comes first."""
    expandable_segments: bool
    optimizer_steps: list[tuple[str, int, int]]
    """Each one's annotation, and its start and end in microseconds."""


def column_key(device: int, table: str, column: str) -> str:
    return f"{device}.{table}.{column}"
