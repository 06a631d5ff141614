"""What a `Trace` is made of, and how it is opened from an index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from et_engine.arrays.types import Ints
from et_engine.base.lazy import pl
from et_engine.base.problems import ProblemKind
from et_engine.model.details import SideTables
from et_engine.model.entries import Entries
from et_engine.model.metadata import Metadata
from et_engine.model.schema import Columns
from et_engine.model.tracks import Step, Track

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
class TraceFile:
    """One file's share of a table."""

    rank: int
    ids: range
    label: str
    header: msgspec.Raw
    """As the file has it, only for showing and exporting."""
    metadata: Metadata
    entries: int | None
    """Nodes in its Execution Trace, if it has one."""
    shift_ns: int = 0
    """Added to its times, to put files with different base times on one clock."""
    is_capture: bool = False
    """It shows the run's CUDA graphs being captured. A scope reaches it only through a node."""
    problems: tuple[ProblemKind, ...] = ()
    """What reading found wrong. Of a file with several ranks, the first has the file's own."""


@dataclass(frozen=True)
class RankTables:
    kind: str
    has_times: bool
    identity: str
    files: list[TraceFile]
    col: Columns
    names: list[str]
    categories: list[str]
    tracks: list[Track]
    steps: list[Step]
    by_stream: Ints
    """The ids of all device events, by track and then by start."""
    instants: Instants
    event_details: SideTables
    """For the positions in `col.event` and `instants.event`."""
    et_details: SideTables
    """For those in `col.et_event` and `col.et_match`."""
    location: Path | None
    """The index beside which results are kept."""
    unlinked: tuple[RankTables, ...] = ()
    """The Execution Traces that were linked in, each as a table of its own."""
    link_counts: tuple[int, int] | None = None
    """ET nodes that found their Kineto event, and ET nodes in all, roots not counted.

    The ops that an ET missed by stopping in mid-step count among the second.
    """
    link_notes: tuple[str, ...] = ()
    """Why not all timed ops have an ET node."""

    @cached_property
    def et_text(self) -> Entries:
        """The nodes as their files have them, for checking and exporting."""
        return Entries.joined([file.text for file in self.et_details.files])


def track_frame(tracks: Sequence[Track], rank: int) -> pl.DataFrame:
    """Threads and streams, in the form of `Trace.tracks`."""
    frame = _frame(tracks, rank, Track, pid=str, tid=str, name=str, is_stream=bool)
    return frame.insert_column(0, pl.Series("track", range(len(tracks)), pl.Int64))


def step_frame(steps: Sequence[Step], rank: int) -> pl.DataFrame:
    """Steps, in the form of `Trace.steps`."""
    return _frame(steps, rank, Step, is_finished=bool, found_by=str)


def _frame(rows: Sequence[Row], rank: int, row: type[Row], **not_int: type) -> pl.DataFrame:
    schema = {key: not_int.get(key, int) for key in row.__struct_fields__}
    frame = pl.DataFrame([msgspec.structs.astuple(each) for each in rows], schema, orient="row")
    return frame.insert_column(0, pl.Series("rank", [rank] * len(rows), pl.Int64))
