"""How a frame's columns are shown. Panes and printed tables share these definitions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from et_engine.base import units
from et_engine.base.text import inert, short_name


def plain(value: Any) -> str:
    """Any value as inert text; a null is a dash."""
    return units.UNKNOWN if value is None else inert(str(value))


def name(value: str | None) -> str:
    """A name from a trace, shortened to what tells it apart."""
    return units.UNKNOWN if value is None else short_name(value)


@dataclass(frozen=True)
class Column:
    """One column of a table.

    `key` names the frame's column, and `format` turns each of its values, null included, into
    inert text. On screen a column is `width` cells wide, and one with `flex` also takes that many
    shares of the room left over. When room is short, columns go from the right, except those
    with `keep`. With `bar`, each value also gets a bar against the column's largest. A printed
    table has every column, but gives up those with `spare` before it cuts a name short.
    """

    key: str
    title: str
    format: Callable[[Any], str] = plain
    align: Literal["left", "right"] = "right"
    width: int = 8
    flex: int = 0
    keep: bool = False
    bar: bool = False
    spare: bool = False


def text(key: str, title: str, width: int = 12, flex: int = 0) -> Column:
    """A column of words, aligned left."""
    return Column(key, title, plain, "left", width, flex)


def time(key: str, title: str) -> Column:
    """A column of nanoseconds."""
    return Column(key, title, units.duration, width=max(8, len(title)))


def number(key: str, title: str, width: int = 6) -> Column:
    """A column of counts."""
    return Column(key, title, units.count, width=max(width, len(title)))


def nbytes(key: str, title: str) -> Column:
    """A column of bytes."""
    return Column(key, title, units.size, width=max(9, len(title)))


def fraction(key: str, title: str) -> Column:
    """A column of fractions, shown as percentages."""
    return Column(key, title, units.share, width=max(5, len(title)))


NAME = Column("name", "name", name, "left", width=18, flex=1, keep=True)
KIND = text("kind", "kind", 10)
ID = Column("id", "id")
RANK = Column("rank", "rank", width=4)
STEP = Column("step", "step", width=4)
PID = text("pid", "pid", 8)
TID = text("tid", "tid", 8)
CALLS = number("calls", "calls")
EVENTS = number("events", "events", 9)
DURATION = time("dur_ns", "time")
BUSY = time("busy_ns", "busy")
SELF = time("self_ns", "self")
TOTAL = time("total_ns", "total")
LONGEST = time("longest_ns", "longest")
DEVICE = time("device_ns", "GPU")
CRITICAL = time("critical_ns", "on path")
DEVICE_TOTAL = time("device_total_ns", "GPU total")
PATH = text("path", "path", 24, flex=1)
REPLAYED = time("replayed_ns", "replayed")
BYTES = nbytes("bytes", "bytes")
FLOPS = Column("flops", "FLOPs", units.flops, width=7, spare=True)
TFLOPS = Column("tflops_per_s", "TFLOP/s", units.figure, width=7)
TBS = Column("tb_per_s", "TB/s", units.figure, width=6, spare=True)
INTENSITY = Column("intensity", "FLOP/B", units.figure, width=6, spare=True)
SCORE = Column("score", "score", units.figure, width=6)
IDLE_SHARE = fraction("idle_share", "GPU idle")
QUEUE_DEPTH = number("queue_depth", "queue")
SHARE = fraction("share", "share")

HOTSPOTS = (
    *(NAME, SCORE, LONGEST, IDLE_SHARE, CALLS, SELF, QUEUE_DEPTH, TOTAL, DEVICE, DEVICE_TOTAL),
    *(CRITICAL, REPLAYED, TFLOPS, TBS, FLOPS, replace(BYTES, spare=True), INTENSITY, PATH),
)
"""Every column that a frame of hotspots can have, in the order shown."""


def present(columns: Iterable[Column], keys: Iterable[str]) -> list[Column]:
    """Those of `columns` that a frame with these `keys` has."""
    have = set(keys)
    return [column for column in columns if column.key in have]
