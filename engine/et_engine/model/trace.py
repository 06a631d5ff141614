"""An open trace: its tables, and the way from a node to its neighbours and its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base.lazy import pl
from et_engine.base.problems import UNREAD_DEVICE_WORK
from et_engine.model.details import RawEvent, SideTables
from et_engine.model.et_values import EtNode
from et_engine.model.keys import RankKeys
from et_engine.model.metadata import Metadata
from et_engine.model.place import RankPlace
from et_engine.model.schema import Kind
from et_engine.model.scope import Scope
from et_engine.model.selection import Selection, recent
from et_engine.model.table import RankTables, step_frame, track_frame

T = TypeVar("T")
Ids = Ints | Sequence[int]

_MOST_SELECTIONS = 8

DiskCache = Callable[[Path | None, str, Callable[[], "pl.DataFrame"]], "pl.DataFrame"]
"""Gives the frame under a key beside an index, and computes it if it is not there."""


class RankTrace:
    """One rank as a table of nodes, whose ids count from 0. `place` gives the job's ids."""

    def __init__(
        self,
        table: RankTables,
        label: str,
        warnings: list[str],
        disk_cache: DiskCache,
        place: RankPlace | None = None,
        keys: RankKeys | None = None,
    ) -> None:
        self.table = table
        self.label = label
        self.warnings = warnings
        self.place = place or RankPlace(table.files[0].rank)
        self.rank = self.place.rank
        self.keys = keys or RankKeys(self.rank)
        self._disk_cache = disk_cache
        self.kind = table.kind
        self.has_times = table.has_times
        self.has_et = len(table.et_details) > 0
        """Whether its nodes have ids and arguments from an Execution Trace or the like."""
        self.identity = table.identity
        self.files = table.files
        self.metadata: Metadata = table.files[0].metadata
        self.col = table.col
        self.names = table.names
        self.categories = table.categories
        self._cache: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self.col.kind)

    def __repr__(self) -> str:
        return f"<RankTrace {self.label!r}: {self.kind}, {len(self):,} nodes>"

    @property
    def has_unread_device_work(self) -> bool:
        """Whether a device did work that is not among the device events. It was then not idle."""
        return any(UNREAD_DEVICE_WORK in file.problems for file in self.files)

    @property
    def link_share(self) -> float | None:
        """The share of the ET's nodes that found their Kineto event; None unless linked."""
        counts = self.table.link_counts
        return counts[0] / counts[1] if counts else None

    @cached_property
    def tracks(self) -> pl.DataFrame:
        """One row for each thread and stream."""
        return track_frame(self.table.tracks, self.rank)

    @cached_property
    def steps(self) -> pl.DataFrame:
        """One row for each step."""
        return step_frame(self.table.steps, self.rank)

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """The whole table. Prefer `frame` for a part of it."""
        return self.frame(np.arange(len(self)))

    @cached_property
    def name_series(self) -> pl.Series:
        """`names`, for gathering by code."""
        return pl.Series("name", self.names, pl.String)

    def frame(self, ids: Ids) -> pl.DataFrame:
        """These rows of `nodes`, in the order given."""
        col, rows = self.col, np.asarray(ids, np.int64)
        kinds = [kind.label for kind in Kind]

        def optional(values: Ints) -> pl.Series:
            series = pl.Series(values[rows], dtype=pl.Int64)
            return series.set(series == NONE, None)

        def time(values: Ints) -> pl.Series:
            series = pl.Series(values[rows], dtype=pl.Int64)
            return series if self.has_times else series.clear(len(rows))

        return pl.DataFrame(
            {
                "id": rows,
                "parent": optional(col.parent),
                "size": col.size[rows].astype(np.int64),
                "depth": col.depth[rows].astype(np.int64),
                "rank": np.full(len(rows), self.rank),
                "track": optional(col.track),
                "kind": pl.Series(kinds, dtype=pl.Enum(kinds)).gather(col.kind[rows]),
                "name": self.name_series.gather(col.name[rows]),
                "category": pl.Series(self.categories, dtype=pl.String).gather(col.category[rows]),
                "start_ns": time(col.start),
                "dur_ns": time(col.dur),
                "self_ns": time(col.self_time),
                "device_ns": time(col.device),
                "device_total_ns": time(col.device_total),
                "correlation": optional(col.correlation),
                "source_id": optional(col.source_id),
                "step": optional(col.step),
            }
        )

    def header(self) -> dict[str, Any]:
        """The top-level keys of its first file, to show or export. Analyses read `metadata`."""
        header: dict[str, Any] = msgspec.json.decode(self.files[0].header)
        return header

    def selection(self, scope: Scope) -> Selection:
        """What a scope covers. The last few are cached, since panes ask one after another."""
        return recent(self, scope, Selection, _MOST_SELECTIONS)

    def name(self, node: int) -> str:
        return self.names[int(self.col.name[node])]

    def kind_of(self, node: int) -> Kind:
        return Kind(self.col.kind[node])

    def category_code(self, category: str) -> int:
        """What `col.category` holds for this category; NONE if no event has it."""
        return self.categories.index(category) if category in self.categories else NONE

    def children(self, node: int) -> Ints:
        """The ids directly under `node`, in order. NONE has the processes."""
        stop = len(self) if node == NONE else node + int(self.col.size[node])
        found: list[int] = []
        child = node + 1
        while child < stop and len(found) < 1000:  # Hopping spares reading a large subtree.
            found.append(child)
            child += int(self.col.size[child])
        rest = np.flatnonzero(self.col.parent[child:stop] == node) + child
        return np.concatenate((np.array(found, np.int64), rest))

    def ancestors(self, node: int) -> list[int]:
        """The ids above `node`, outermost first."""
        chain = []
        while (node := int(self.col.parent[node])) != NONE:
            chain.append(node)
        return chain[::-1]

    def stream_events(self, track: int) -> Ints:
        """The ids of the events on a stream, by start."""
        first, stop = self.cached("stream bounds", self._stream_bounds)[track : track + 2]
        return self.table.by_stream[first:stop]

    def _stream_bounds(self) -> Ints:
        return np.cumsum([0, *(t.events if t.is_stream else 0 for t in self.table.tracks)])

    def args(self, ids: Ids, with_inputs: bool = True) -> list[dict[str, Any]]:
        """All that the files recorded about each node, under their own keys, for showing."""

        def read(tables: SideTables, positions: Ints) -> list[dict[str, Any]]:
            rows = positions[np.asarray(ids, np.int64)]
            return tables.read(lambda file, at: file.args(at, with_inputs), rows)

        nodes = read(self.table.et_details, self.col.et_event)
        events = read(self.table.event_details, self.col.event)
        return [node | event for node, event in zip(nodes, events, strict=True)]

    def raw_events(self, events: Ids) -> list[RawEvent | None]:
        """What an export copies, for values of an `event` column. It has nothing from an ET."""
        return self.table.event_details.read(lambda file, at: file.raw_events(at), events)

    def et_nodes(self, ids: Ids) -> list[EtNode | None]:
        """Each node's entry in the Execution Trace, or None if none has its arguments."""
        positions = self.col.et_event[np.asarray(ids, np.int64)]
        return self.table.et_details.read(lambda file, at: file.et_nodes(at), positions)

    def execution_traces(self) -> list[RankTrace]:
        """The ETs that were linked in, each on its own: with its own tree and unlinked nodes."""
        return [
            RankTrace(table, table.files[0].label, [], self._disk_cache)
            for table in self.table.unlinked
        ]

    def cached(self, key: object, compute: Callable[[], T]) -> T:
        """The result of `compute`, held in memory for as long as this trace is open."""
        cache = self._cache  # Another thread may clear it meanwhile.
        if key not in cache:
            cache[key] = compute()
        result: T = cache[key]
        return result

    def clear_cache(self) -> None:
        """Cached results refer back to the trace, and would hold it until a full collection."""
        self._cache = {}

    def cached_on_disk(self, key: str, compute: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        """As `cached`, and also stored beside the index for the next run."""
        ets = [et.identity for et in self.table.unlinked]
        origin = self.files[0].shift_ns, [step.step for step in self.table.steps[:1]]
        stored_key = f"{self.identity} {self.rank} {origin} {ets} {key}"
        return self.cached(
            ("on disk", key), lambda: self._disk_cache(self.table.location, stored_key, compute)
        )
