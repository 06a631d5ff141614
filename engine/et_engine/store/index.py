"""The index of one input: a single file of sections, written once and then memory-mapped.

    sections ... | catalogue (JSON) | catalogue length, its CRC, the sections' CRC, magic

Columns lie in it as bare arrays, so opening a trace reads none of them and browsing a step touches
only that step's pages.
"""

import io
import struct
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from isal import isal_zlib

from et_engine.arrays import mapped
from et_engine.arrays.types import Ints
from et_engine.base.problems import Problem, ProblemKind
from et_engine.model.metadata import Metadata
from et_engine.model.tracks import Step, Track

_TRAILER = struct.Struct("<QII8s")
_MAGIC = b"et-index"
_ALIGNMENT = 64
_BYTES_A_WRITE = 1 << 21  # So few are still in the processor's cache for their checksum.


class Section(msgspec.Struct, array_like=True):
    """Where an array lies."""

    offset: int
    length: int
    dtype: str


class Role(StrEnum):
    """What a trace can be to a rank. Pairing and linking go by this, and not by its format."""

    TIMELINE = "timeline"
    """Events with their times, as a profiler recorded them."""
    GRAPH = "graph"
    """Nodes with their arguments. It is linked to the timeline of its process, or opens alone."""
    NO_TREE = "no tree"
    """Only columns of its format's own."""


class Part(msgspec.Struct, kw_only=True):
    """What is known of one rank's table in one file, without opening the table."""

    kind: str = ""
    """What users are told that it is: its format's name, or "linked" for an ET+."""
    format: str = ""
    """The name of its package in `formats`."""
    role: Role = Role.TIMELINE
    conversions: int = 0
    """How many conversions lie between it and the file as recorded."""
    has_times: bool
    size: int
    """Rows in the table."""
    entries: int | None = None
    """Nodes in the file, for an ET."""
    rank: int | None = None
    span: tuple[int, int] | None = None
    """The first start and the last end."""
    tracks: list[Track]
    steps: list[Step]
    categories: list[str]
    member: str = ""
    identity: str = ""
    """A digest of the table as built, which a better reader changes."""
    key: str = ""
    """A checksum of the file's bytes, with the rank if it holds several. No reader changes it."""
    metadata: Metadata = Metadata()
    header: msgspec.Raw = msgspec.Raw(b"{}")
    problems: list[Problem] = []
    comm_globs: list[str] = []
    """Those of the reading options that fit any of its device events."""
    has_allocations: bool = False
    has_failed_allocations: bool = False
    """These spare a job's ranks from being opened to look for memory events."""
    sections: dict[str, Section] = {}


class Catalogue(msgspec.Struct):
    """The contents of an index."""

    source: str
    parts: list[Part]
    skipped: list[tuple[str, ProblemKind]]
    """Members of an archive that are not traces, each with a reason that continues its name."""


class Damaged(Exception):
    """The index is not as it was written."""


class IndexWriter:
    """Appends sections to a file. If the disk fills, it carries on in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = 0
        self._crc = 0

    def write(self, data: bytes | memoryview) -> int:
        """Append `data`, and return its offset."""
        offset, rest = self.size, memoryview(data)
        try:
            while rest:
                rest = rest[self.file.write(rest) :]
        except OSError:
            self.file.seek(0)
            self.file = io.BytesIO(self.file.read()[:offset])
            self.file.seek(offset)
            self.file.write(data)
        self.size += len(data)
        self._crc = isal_zlib.crc32(data, self._crc)
        return offset

    def array(self, values: Ints) -> Section:
        self.write(bytes(-self.size % _ALIGNMENT))
        offset, data = self.size, np.ascontiguousarray(values).view(np.uint8).data
        for first in range(0, len(data), _BYTES_A_WRITE):
            self.write(data[first : first + _BYTES_A_WRITE])
        return Section(offset, len(values), values.dtype.str)

    def read(self, offset: int, size: int) -> bytes:
        """Bytes written earlier."""
        self.file.seek(offset)
        data = self.file.read(size)
        self.file.seek(self.size)
        return data

    def finish(self, catalogue: Catalogue) -> None:
        crc, text = self._crc, msgspec.json.encode(catalogue)
        self.write(text + _TRAILER.pack(len(text), isal_zlib.crc32(text), crc, _MAGIC))


class IndexFile:
    """A finished index. It stays readable even if another process deletes or replaces the file."""

    def __init__(self, file: IO[bytes], *, verify: bool) -> None:
        self.catalogue, size, crc = _read_trailer(file)
        self.is_large = size >= mapped.LARGE_BYTES
        if verify and _checksum(file, size) != crc:
            raise Damaged
        self._data = (
            file.getbuffer().toreadonly() if isinstance(file, io.BytesIO) else mapped.map_file(file)
        )

    def array(self, section: Section) -> Ints:
        values: Any = np.frombuffer(self._data, section.dtype, section.length, section.offset)
        return values  # type: ignore[no-any-return]

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset : offset + size])


def read_catalogue(path: Path) -> Catalogue:
    """The contents of an index, without reading its sections."""
    with path.open("rb") as file:
        return _read_trailer(file)[0]


def _read_trailer(file: IO[bytes]) -> tuple[Catalogue, int, int]:
    """The catalogue, and the length and CRC of what lies before it."""
    end = file.seek(0, io.SEEK_END) - _TRAILER.size
    if end < 0:
        raise Damaged
    file.seek(end)
    length, own_crc, crc, magic = _TRAILER.unpack(file.read())
    if magic != _MAGIC or length > end:
        raise Damaged
    file.seek(end - length)
    text = file.read(length)
    if isal_zlib.crc32(text) != own_crc:
        raise Damaged
    try:
        return msgspec.json.decode(text, type=Catalogue), end - length, crc
    except msgspec.DecodeError as error:  # Written by another version.
        raise Damaged from error


def _checksum(file: IO[bytes], size: int) -> int:
    crc = 0
    for block in _blocks(file, size):
        crc = isal_zlib.crc32(block, crc)
    return crc


def _blocks(file: Any, size: int) -> Iterator[memoryview]:
    """Read through one small buffer, so that checking an index does not bring it into memory."""
    buffer = memoryview(bytearray(1 << 18))
    file.seek(0)
    while size and (count := file.readinto(buffer[:size])):
        size -= count
        yield buffer[:count]
