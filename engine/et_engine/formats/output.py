"""Where a format stores what it reads from one file."""

import hashlib
import json
import struct
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from isal import isal_zlib

from et_engine.arrays.mapped import release_pages
from et_engine.arrays.types import Ints
from et_engine.base.progress import Progress
from et_engine.base.reading_options import ReadingOptions
from et_engine.build.tree import BuiltPart, Put
from et_engine.model.details import ALLOCATION_EVENT, OUT_OF_MEMORY_EVENT
from et_engine.model.entries import Entries
from et_engine.model.preview import Previewer
from et_engine.store.index import IndexWriter, Part, Section
from et_engine.store.tables import EntryWriter

_IDENTIFYING = ("names", "name", "parent", "start", "dur", "source_id")


class PartWriter:
    """Takes the file's text, if any is kept, and then the columns of one table after another."""

    def __init__(self, out: IndexWriter, progress: Progress, options: ReadingOptions) -> None:
        self.put = Put(self._put_column, options)
        """Stores a column of the table in hand."""
        self.previewer = progress if isinstance(progress, Previewer) else None
        """Takes previews while the file is read, if anybody is there to see them."""
        self._out, self._progress = out, progress
        self._entries = EntryWriter(out)
        self._text: tuple[Entries, dict[str, Section]] | None = None
        self._header: dict[str, Any] = {}
        self._sections: dict[str, Section] = {}
        self._crcs: dict[str, int] = {}

    @property
    def header(self) -> dict[str, Any]:
        """What the file says of itself, less bare infinities and lone surrogates."""
        return self._header

    @header.setter
    def header(self, header: dict[str, Any]) -> None:
        text = json.dumps(header, ensure_ascii=False).encode(errors="replace")
        self._header = json.loads(text, parse_constant=str)

    def keep(self, piece: bytes, entries: int) -> None:
        """Store a JSON array of so many entries, compressed with zstd."""
        assert self._text is None, "All text comes before the first column."
        self._entries.keep(piece, entries)

    def text(self) -> Entries:
        """All the entries that were kept. No more can follow."""
        return self._finish_text()[0]

    def _put_column(self, key: str, values: Ints) -> None:
        self._put(key, values, identifies=key in _IDENTIFYING)

    def without_tree(self, columns: Mapping[str, Ints], names: list[str]) -> BuiltPart:
        """Store the whole table of a format with `Role.NO_TREE`."""
        for key, values in columns.items():
            self._put(key, values, identifies=True)
        return BuiltPart(Part(has_times=False, size=0, tracks=[], steps=[], categories=[]), names)

    def close(self, built: BuiltPart) -> Part:
        """End the table in hand. Its description gains its identity, header and sections."""
        part = built.part
        self.put("names", np.frombuffer(msgspec.json.encode(built.names), np.int8))
        digest = b"".join(struct.pack("<I", self._crcs[key]) for key in sorted(self._crcs))
        part.identity = hashlib.blake2b(digest, digest_size=12).hexdigest()
        part.comm_globs = sorted(self.put.used_globs)
        part.has_allocations = ALLOCATION_EVENT in built.names
        part.has_failed_allocations = OUT_OF_MEMORY_EVENT in built.names
        part.sections = self._sections | self._finish_text()[1]
        part.header = msgspec.Raw(json.dumps(self._header).encode())
        self._sections, self._crcs = {}, {}
        return part

    def _put(self, key: str, values: Ints, *, identifies: bool) -> None:
        self._finish_text()
        self._sections[key] = self._out.array(values)
        if identifies:
            self._crcs[key] = isal_zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data)
        release_pages()

    def _finish_text(self) -> tuple[Entries, dict[str, Section]]:
        if self._text is None:
            self._text = self._entries.finish()
            self._progress("nesting", 0, 0)
        return self._text
