"""Store a trace's text in an index, and open a rank's tables from one."""

from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from et_engine.arrays.mapped import release_pages
from et_engine.arrays.types import NONE, Ints
from et_engine.base import limits
from et_engine.model.details import Details, SideTables
from et_engine.model.entries import Entries, FilePieces
from et_engine.model.schema import Columns
from et_engine.model.table import TIME_COLUMNS, Instants, RankTables, TraceFile
from et_engine.store.index import IndexFile, IndexWriter, Part, Section

_PIECES_A_WRITE = 32


class _ReleasedColumns(Columns):
    """Those of a large index, where an analysis of the whole would leave them all in memory.

    Turning to a column releases what was read before, so only the last few passes count.
    """

    def __getattribute__(self, name: str) -> Any:
        release_pages()
        return super().__getattribute__(name)


def open_table(
    store: IndexFile, part: Part, rank: int, label: str, location: Path | None
) -> RankTables:
    """Map one part of an index."""

    def column(key: str, length: int) -> Ints:
        if key in part.sections:
            return store.array(part.sections[key])
        blank = np.int64(0) if key in TIME_COLUMNS else np.int32(NONE)
        return np.broadcast_to(blank, length)

    details = SideTables([_details_class(part)(_stored_entries(store, part.sections))])
    columns = _ReleasedColumns if store.is_large else Columns
    has_nodes = "et_event" in part.sections
    file = TraceFile(
        rank,
        range(part.size),
        label,
        part.header,
        part.metadata,
        part.entries,
        problems=tuple(problem.kind for problem in part.problems),
    )
    return RankTables(
        kind=part.kind,
        has_times=part.has_times,
        identity=part.identity,
        files=[file],
        col=columns(**{f.name: column(f.name, part.size) for f in fields(Columns)}),
        names=msgspec.json.decode(column("names", 0).tobytes()),
        categories=part.categories,
        tracks=part.tracks,
        steps=part.steps,
        by_stream=column("by_stream", 0),
        instants=Instants(**{f.name: column(f"instant_{f.name}", 0) for f in fields(Instants)}),
        event_details=SideTables() if has_nodes else details,
        et_details=details if has_nodes else SideTables(),
        location=location,
    )


def _details_class(part: Part) -> type[Details]:
    """The `DETAILS` of the format's package. A format without one has empty side tables."""
    name = f"et_engine.formats.{part.format}.details"
    try:
        found: type[Details] = import_module(name).DETAILS
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return Details
    return found


def _stored_entries(store: IndexFile, sections: dict[str, Section]) -> Entries:
    offsets, firsts = (store.array(sections[key]) for key in ("text_offset", "text_first"))
    return Entries([FilePieces(store.read, offsets, firsts)])


class EntryWriter:
    """Stores the pieces of one trace as the reader hands them over, compressed."""

    def __init__(self, writer: IndexWriter) -> None:
        self._writer = writer
        self._offsets, self._firsts = [writer.size], [0]
        self._unwritten: list[bytes] = []

    def keep(self, text: bytes, entries: int) -> None:
        if not entries:
            return
        self._unwritten.append(text)
        if len(self._unwritten) == _PIECES_A_WRITE:
            self._write()
        self._offsets.append(self._offsets[-1] + len(text))
        self._firsts.append(self._firsts[-1] + entries)
        if self._firsts[-1] > limits.EVENTS:
            raise limits.OverLimit(f"has more than {limits.EVENTS:,} events.")

    def finish(self) -> tuple[Entries, dict[str, Section]]:
        """The text so far, and the sections through which `open_table` finds it again."""
        self._write()
        offsets, firsts = np.array(self._offsets), np.array(self._firsts)
        sections = {
            "text_offset": self._writer.array(offsets),
            "text_first": self._writer.array(firsts),
        }
        return Entries([FilePieces(self._writer.read, offsets, firsts)]), sections

    def _write(self) -> None:
        self._writer.write(b"".join(self._unwritten))
        self._unwritten.clear()
