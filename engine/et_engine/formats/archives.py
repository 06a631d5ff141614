"""Unwrap gzip, zstd, tar and zip, told apart by content, into streams of plain bytes."""

import io
import itertools
import lzma
import os
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

import msgspec
import zstandard
from isal import igzip_lib, isal_zlib

from et_engine.base import limits
from et_engine.base.errors import exhaustion

CHUNK = 1 << 20
HEAD = 4096
GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
CHECKPOINT = rb"PK.{28}[^/]*/data\.pkl"
"""How `torch.save` begins its zip, which is large and holds no trace."""
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # A frame, or a skippable one.
_BROKEN: tuple[type[Exception], ...] = (
    *(EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError),
    cast(type[Exception], isal_zlib.error),  # Its stub says that it is an instance.
    *(tarfile.TarError, zipfile.BadZipFile, NotImplementedError, RuntimeError, ValueError),
)
_Members = Iterator[tuple[str, Iterator[bytes]]]


class ByteStream(msgspec.Struct):
    """The bytes of one file, which may lie in an archive."""

    member: str
    """Its name within the archive; empty for the input itself."""
    head: bytes
    """Its first bytes, which `chunks` yields too."""
    chunks: Iterator[bytes]
    path: Path | None = None
    """The file that holds just these bytes, if there is one."""


class Unwrapper(msgspec.Struct):
    """Yields the streams within one input, each of which must be used before the next is asked."""

    file: IO[bytes]
    on_read: Callable[[int], None]
    """Told how many bytes of `file` have been read."""
    _faults: list[Exception] = msgspec.field(default_factory=list)
    _read: int = 0
    _members: int = 0

    def __iter__(self) -> Iterator[ByteStream]:
        return self._unwrap("", self._file_chunks(), limits.WRAPPINGS)

    def take_fault(self) -> Exception | None:
        """Why a wrapping ended early, if one has since the last call. A cut is an `EOFError`.

        The bytes before that point were still yielded.
        """
        faults, self._faults = self._faults, []
        return faults[0] if faults else None

    def _path(self) -> Path | None:
        name = getattr(self.file, "name", None)  # A number, for standard input.
        return Path(name).absolute() if isinstance(name, str) and self.file.seekable() else None

    def _advance(self, size: int) -> None:
        self._read += size
        self.on_read(self._read)

    def _file_chunks(self) -> Iterator[bytes]:
        for chunk in _chunks_of(self.file, CHUNK // 4):
            self._advance(len(chunk))
            yield chunk

    def _unwrap(self, member: str, chunks: Iterator[bytes], layers: int) -> Iterator[ByteStream]:
        if layers < 0:
            raise limits.OverLimit(f"is packed in more than {limits.WRAPPINGS} layers.")
        head, chunks = _peek(self._guarded(chunks))
        if head.startswith(GZIP):
            yield from self._unwrap(member, _gunzip(chunks), layers - 1)
        elif _ZSTD.match(head):
            reader = zstandard.ZstdDecompressor().stream_reader(
                _as_file(chunks), read_across_frames=True
            )
            yield from self._unwrap(member, _chunks_of(reader), layers - 1)
        elif head[257:262] == b"ustar":
            yield from self._unpack(_tar_members(chunks), layers)
        elif not head.startswith(ZIP) or re.match(CHECKPOINT, head, re.DOTALL):
            yield ByteStream(
                member, head, chunks, self._path() if layers == limits.WRAPPINGS else None
            )
        elif layers == limits.WRAPPINGS and self.file.seekable():
            yield from self._unpack(_zip_members(self.file, self._advance), layers)
        else:  # A zip is read from its end, which a pipe or another archive does not offer.
            with tempfile.TemporaryFile() as copy:
                copy.writelines(chunks)
                yield from self._unpack(_zip_members(copy, lambda _: None), layers)

    def _unpack(self, members: _Members, layers: int) -> Iterator[ByteStream]:
        try:
            for name, chunks in members:
                self._members += 1
                if self._members > limits.MEMBERS:
                    raise limits.OverLimit(f"holds more than {limits.MEMBERS:,} files.")
                if not PurePosixPath(name).name.startswith("._"):  # macOS's resource forks
                    yield from self._unwrap(readable(name), chunks, layers - 1)
        except _BROKEN as error:
            self._faults.append(error)

    def _guarded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Stop at damage instead of raising, and refuse a stream that swells without end."""
        total = 0
        try:
            for chunk in chunks:
                total += len(chunk)
                if total > limits.TEXT_BYTES:
                    raise limits.OverLimit(f"unpacks to over {limits.TEXT_BYTES >> 30} GiB.")
                if total > limits.EXPANSION_GRACE + limits.EXPANSION * self._read:
                    raise limits.OverLimit(f"unpacks to over {limits.EXPANSION} times its size.")
                yield chunk
        except _BROKEN as error:
            if exhausted := exhaustion(error):  # Or a sound file would be cached as damaged.
                raise exhausted from None
            self._faults.append(error)


def readable(name: str) -> str:
    """A file's name, with U+FFFD for each of its bytes that is not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _chunks_of(file: IO[bytes], size: int = CHUNK, most: int = sys.maxsize) -> Iterator[bytes]:
    while most > 0 and (chunk := file.read(min(size, most))):
        most -= len(chunk)
        yield chunk


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = b""
    for chunk in chunks:
        first += chunk
        if len(first) >= HEAD:
            break
    return first[:HEAD], itertools.chain([first], chunks)


def _gunzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unlike `gzip.open`, hands over every byte before a cut, and only then raises."""
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    # A call that meets a wrong checksum returns nothing, so what may be the trailer goes in alone.
    for data in (part for chunk in chunks for part in (chunk[:-8], chunk[-8:])):
        while data:
            if inflater.eof:  # Another member, or the zeros that pad a tape block.
                if not (data := data.lstrip(b"\0")):
                    break
                inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
            while text := inflater.decompress(data, CHUNK):
                yield text
                data = b""
                if inflater.eof or inflater.needs_input:
                    break
            data = inflater.unused_data
    while not inflater.eof and (rest := inflater.decompress(b"", CHUNK)):
        yield rest
    if not inflater.eof:
        raise EOFError("the gzip stream is cut off")


def _tar_members(chunks: Iterator[bytes]) -> _Members:
    with tarfile.open(fileobj=_as_file(chunks), mode="r|", bufsize=1 << 16) as archive:
        file = cast(IO[bytes], archive.fileobj)
        for info in archive:
            if info.isfile():  # Not through `extractfile`, which drops the bytes just before a cut.
                yield info.name, _chunks_of(file, most=info.size)
        # `tarfile` takes a header that is missing or unreadable for the end.
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("the tar stops before its end")
    deque(chunks, maxlen=0)  # The compression's checksum comes last.


def _zip_members(file: IO[bytes], advance: Callable[[int], None]) -> _Members:
    if not zipfile.is_zipfile(file):
        raise zipfile.BadZipFile("the zip has lost its end, which lists its files")
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            advance(info.compress_size)
            if info.filename and not info.is_dir():
                yield info.filename, _zip_chunks(archive, info)


def _zip_chunks(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    try:
        yield from _chunks_of(archive.open(info))
    except OSError as error:  # From a wrong offset, or from bzip2.
        raise zipfile.BadZipFile(error) from error


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(target), len(self._rest))
        target[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _as_file(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_ChunkReader(chunks))
