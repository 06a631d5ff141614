"""Every dependency in a window, taken or not, as weighted edges between moments."""

from dataclasses import dataclass
from enum import IntEnum

import polars as pl


class Edge(IntEnum):
    THREAD = 0  # a thread at work
    IDLE = 1  # a thread waiting for the device or for another thread; weighs nothing
    RUN = 2  # a device event, from its start to its end
    LAUNCH = 3
    STREAM = 4  # stream order
    STREAM_WAIT = 5
    SYNC = 6
    HAND_OVER = 7
    WINDOW = 8  # from the window's start, or to its end
    TRANSFER = 9  # a collective, once the last of its ranks has come
    MEETING = 10  # from a rank's call to the moment when all have come, or from that to a rank


EDGE_DTYPE = pl.Enum([edge.name.lower() for edge in Edge])


@dataclass(frozen=True)
class Graph:
    """Four tables, which refer to each other by row number. They need no trace."""

    points: pl.DataFrame
    """`time_ns` from the window's start, in dependency order: that start first, its end last."""
    edges: pl.DataFrame
    """`source`, `target`, `kind`, `weight_ns`, by target: a point is at least that long after."""
    events: pl.DataFrame
    """`node`, `parent` (a row, or -1), `name`, `on_device`, by node; and what finds the node
    again: `start_ns` from the window's start, `dur_ns` and `thread`."""
    shares: pl.DataFrame
    """`edge`, `event`, `weight_ns`: how much of an edge's weight is that event's own time."""


LANDMARKS: dict[str, pl.DataType] = {
    "start_ns": pl.Int64(),
    "dur_ns": pl.Int64(),
    "thread": pl.String(),
}
SCHEMAS = {
    "points": pl.Schema({"time_ns": pl.Int64()}),
    "edges": pl.Schema(
        {"source": pl.Int32(), "target": pl.Int32(), "kind": EDGE_DTYPE, "weight_ns": pl.Int64()}
    ),
    "events": pl.Schema(
        {"node": pl.Int64(), "parent": pl.Int32(), "name": pl.String(), "on_device": pl.Boolean()}
        | LANDMARKS
    ),
    "shares": pl.Schema({"edge": pl.Int32(), "event": pl.Int32(), "weight_ns": pl.Int64()}),
}
