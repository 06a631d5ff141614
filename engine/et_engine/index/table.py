"""What a `Trace` is made of, and how it is opened from an index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from et_engine.index.store import Part, Step, Store, Track
from et_engine.index.text import Text
from et_engine.lazy import pl
from et_engine.schema import NONE, Columns, Ints

Row = TypeVar("Row", Track, Step)

TIME_COLUMNS = ("start", "dur", "self_time", "device", "device_total")


@dataclass(frozen=True)
class Instants:
    """Events with no length, such as allocations, as parallel columns in time order by rank."""

    name: Ints
    track: Ints
    """The thread, or NONE if it has no spans."""
    time: Ints
    event: Ints


@dataclass(frozen=True)
class File:
    """One file's share of a table."""

    rank: int
    ids: range
    label: str
    header: msgspec.Raw
    entries: int | None
    """Nodes in its Execution Trace, if it has one."""
    shift_ns: int = 0
    """Added to its times, to put files with different `baseTimeNanoseconds` on one clock."""
    is_capture: bool = False
    """It shows the run's CUDA graphs being captured. A scope reaches it only through a node."""


@dataclass(frozen=True)
class Table:
    kind: str
    has_times: bool
    identity: str
    files: list[File]
    col: Columns
    names: list[str]
    categories: list[str]
    tracks: list[Track]
    steps: list[Step]
    by_stream: Ints
    """The ids of all device events, by track and then by start."""
    instants: Instants
    kineto_text: Text
    et_text: Text
    location: Path | None
    """The index beside which results are kept."""
    unlinked: tuple[Table, ...] = ()
    """The Execution Traces that were linked in, each as a table of its own."""
    link_counts: tuple[int, int] | None = None
    """ET nodes that found their Kineto event, and ET nodes in all, roots not counted.

    The ops that an ET missed by stopping in mid-step count among the second.
    """
    link_notes: tuple[str, ...] = ()
    """Why not all timed ops have an ET node."""


def open_table(store: Store, part: Part, rank: int, label: str, location: Path | None) -> Table:
    """Map one part of an index."""

    def column(key: str, length: int) -> Ints:
        if key in part.sections:
            return store.array(part.sections[key])
        blank = np.int64(0) if key in TIME_COLUMNS else np.int32(NONE)
        return np.broadcast_to(blank, length)

    text, is_kineto = Text.stored(store, part.sections), part.kind == "kineto"
    return Table(
        kind=part.kind,
        has_times=part.has_times,
        identity=part.identity,
        files=[File(rank, range(part.size), label, part.header, part.entries)],
        col=Columns(**{f.name: column(f.name, part.size) for f in fields(Columns)}),
        names=msgspec.json.decode(column("names", 0).tobytes()),
        categories=part.categories,
        tracks=part.tracks,
        steps=part.steps,
        by_stream=column("by_stream", 0),
        instants=Instants(**{f.name: column(f"instant_{f.name}", 0) for f in fields(Instants)}),
        kineto_text=text if is_kineto else Text(),
        et_text=Text() if is_kineto else text,
        location=location,
    )


def track_frame(tracks: Sequence[Track], ranks: Ints | Sequence[int]) -> pl.DataFrame:
    """Threads and streams, with the rank of each, in the form of `Trace.tracks`."""
    frame = _frame(tracks, ranks, Track, pid=str, tid=str, name=str, is_stream=bool)
    return frame.insert_column(0, pl.Series("track", range(len(tracks)), pl.Int64))


def step_frame(steps: Sequence[Step], ranks: Ints) -> pl.DataFrame:
    """Steps, with the rank of each, in the form of `Trace.steps`."""
    return _frame(steps, ranks, Step)


def _frame(
    rows: Sequence[Row], ranks: Ints | Sequence[int], row: type[Row], **not_int: type
) -> pl.DataFrame:
    schema = {key: not_int.get(key, int) for key in row.__struct_fields__}
    frame = pl.DataFrame([msgspec.structs.astuple(each) for each in rows], schema, orient="row")
    return frame.insert_column(0, pl.Series("rank", np.asarray(ranks).tolist(), pl.Int64))
