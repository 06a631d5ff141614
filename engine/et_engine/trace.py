"""An open trace: its tables, and the way from a node to its neighbours and its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import numpy as np

from et_engine.api import Analyses
from et_engine.index.results import remembered
from et_engine.index.store import Step
from et_engine.index.table import File, Table, step_frame, track_frame
from et_engine.lazy import pl
from et_engine.readers.et_values import EtNode, et_node
from et_engine.schema import NONE, Ints, Kind

T = TypeVar("T")
Ids = Ints | Sequence[int]


class Trace(Analyses):
    """One or more ranks as a single table of nodes. Make one with `et_engine.load`.

    The members listed in docs/api.md are stable. The others serve the engine and the app.
    """

    def __init__(self, table: Table, label: str, warnings: list[str]) -> None:
        self.table = table
        self.label = label
        self.warnings = warnings
        self.kind = table.kind
        self.has_times = table.has_times
        self.identity = table.identity
        self.ranks = sorted({file.rank for file in table.files})
        self.col = table.col
        self.names = table.names
        self.categories = table.categories
        self._kept: dict[object, Any] = {}
        self._file_starts = np.array([file.ids.start for file in table.files])

    def __len__(self) -> int:
        return len(self.col.kind)

    def __repr__(self) -> str:
        return f"<Trace {self.label!r}: {self.kind}, {len(self):,} nodes>"

    @property
    def link_share(self) -> float | None:
        """The share of the ET's nodes that found their Kineto event; None unless linked."""
        counts = self.table.link_counts
        return counts[0] / counts[1] if counts else None

    @cached_property
    def tracks(self) -> pl.DataFrame:
        """One row for each thread and stream."""
        return track_frame(self.table.tracks, self.ranks_of([t.id for t in self.table.tracks]))

    @cached_property
    def steps(self) -> pl.DataFrame:
        """One row for each step of each rank."""
        return step_frame(self.table.steps, self.ranks_of([s.id for s in self.table.steps]))

    def steps_of(self, rank: int | None) -> list[Step]:
        """The rows of `steps` that belong to a rank, or to any."""
        ids = self.rank_ids(rank)
        return [step for step in self.table.steps if step.id in ids]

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
                "rank": self.ranks_of(rows),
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

    def header(self, rank: int | None = None) -> dict[str, Any]:
        """The top-level keys of a rank's file, by default the lowest rank's."""
        header: dict[str, Any] = msgspec.json.decode(self.files(rank)[0].header)
        return header

    def files(self, rank: int | None = None) -> list[File]:
        """The files behind one rank, or behind all."""
        return [file for file in self.table.files if rank in (None, file.rank)]

    def rank_ids(self, rank: int | None) -> range:
        """The ids of one rank, or of all."""
        files = self.files(rank)
        return range(files[0].ids.start, files[-1].ids.stop)

    def name(self, node: int) -> str:
        return self.names[int(self.col.name[node])]

    def kind_of(self, node: int) -> Kind:
        return Kind(self.col.kind[node])

    def rank_of(self, node: int) -> int:
        return int(self.ranks_of([node])[0])

    def ranks_of(self, ids: Ids) -> Ints:
        ranks = np.array([file.rank for file in self.table.files], np.int64)
        return ranks[np.searchsorted(self._file_starts, ids, side="right") - 1]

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
        first, stop = self.kept("stream bounds", self._stream_bounds)[track : track + 2]
        return self.table.by_stream[first:stop]

    def _stream_bounds(self) -> Ints:
        return np.cumsum([0, *(track.events * track.is_stream for track in self.table.tracks)])

    def kineto_args(self, ids: Ids) -> list[dict[str, Any]]:
        """The `args` of each node's Kineto event; empty where it has none."""
        events = self.table.kineto_text.fields(self.col.event[np.asarray(ids, np.int64)])
        return [args if isinstance(args := event.get("args"), dict) else {} for event in events]

    def et_nodes(self, ids: Ids) -> list[EtNode | None]:
        """Each node's entry in the Execution Trace, or None if none has its arguments."""
        entries = self.table.et_text.fields(self.col.et_event[np.asarray(ids, np.int64)])
        return [et_node(entry) if entry else None for entry in entries]

    def execution_traces(self) -> list[Trace]:
        """The ETs that were linked in, each on its own: with its own tree and unlinked nodes."""
        return [Trace(table, table.files[0].label, []) for table in self.table.unlinked]

    def kept(self, key: object, compute: Callable[[], T]) -> T:
        """The result of `compute`, held in memory for as long as this trace is open."""
        if key not in self._kept:
            self._kept[key] = compute()
        result: T = self._kept[key]
        return result

    def memo(self, key: str, compute: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        """As `kept`, and also stored beside the index, so that the next run need not compute it."""
        ets = [et.identity for et in self.table.unlinked]
        stored_key = f"{self.identity} {self.ranks} {ets} {key}"
        return self.kept(
            ("memo", key), lambda: remembered(self.table.location, stored_key, compute)
        )
