"""Long arrays that lie in files, so that only the pages in use count toward a process's memory."""

import mmap
import resource
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from et_engine.arrays.types import Ints
from et_engine.base.files import cache_dir

LARGE_BYTES = 1 << 27
"""An index smaller than this keeps the pages that it has touched."""
SPILL_ROWS = 1 << 23
"""A column longer than this waits in a scratch file while its table is built."""
ASIDE_BYTES = 1 << 23
"""What an analysis keeps for later goes to a scratch file if it is larger than this."""
_ALIGNMENT = 64
_FAULTS_BETWEEN_RELEASES = 32  # One fault can map 2 MB.

_faults_at_release = 0
_releasable: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_lock = threading.Lock()


def map_file(file: IO[bytes], *, is_scratch: bool = False) -> mmap.mmap:
    """All of `file`. Only a scratch file can be written through its mapping."""
    access = mmap.ACCESS_WRITE if is_scratch else mmap.ACCESS_READ
    mapping = mmap.mmap(file.fileno(), 0, access=access)
    if is_scratch or len(mapping) >= LARGE_BYTES:
        with _lock:
            _releasable.add(mapping)
    return mapping


def release_pages() -> None:
    """Hand the pages of large mappings back to the system's file cache. No array changes.

    Call it freely between passes over columns, since it does nothing until pages have been touched.
    Touching such a page again costs no reading, unless the system has needed its room meanwhile.
    """
    global _faults_at_release
    if not _releasable:
        return
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    if faults < _faults_at_release + _FAULTS_BETWEEN_RELEASES:
        return
    _faults_at_release = faults
    with _lock:
        mappings = list(_releasable)
    for mapping in mappings:
        with suppress(OSError):  # A program may have locked its memory.
            mapping.madvise(mmap.MADV_DONTNEED)


class GrowingColumn:
    """Grows in memory and then in a scratch file, or in memory again if the disk has no room."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._held = bytearray()
        self._file: IO[bytes] | None = None
        self._written = 0
        self._may_spill = True

    def append(self, values: Ints) -> None:
        data = np.ascontiguousarray(values, self._dtype).view(np.uint8).data
        is_long = len(self._held) + len(data) > SPILL_ROWS * self._dtype.itemsize
        if self._may_spill and (self._file or is_long):
            try:
                self._write(self._held)
                self._held = bytearray()
                self._write(data)
                return
            except OSError:
                self._take_back()
        self._held += data

    def finish(self) -> Ints:
        """The whole column, which can be changed in place. Its file goes when it does."""
        if self._file is None:
            return np.frombuffer(self._held, self._dtype)
        with self._file:
            return np.frombuffer(map_file(self._file, is_scratch=True), self._dtype)

    def _write(self, data: bytearray | memoryview) -> None:
        self._file = self._file or _scratch_file()
        _write_all(self._file, data)
        self._written += len(data)

    def _take_back(self) -> None:
        file, self._file, self._may_spill = self._file, None, False
        if file:
            with file:
                file.seek(0)
                self._held[:0] = file.read()[: self._written]


def spilled(values: Ints) -> Ints:
    """`values` itself or, if it is long, a copy in a scratch file."""
    return values if len(values) <= SPILL_ROWS else _in_scratch_file(values)[0]


def set_aside(*arrays: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """These flat arrays themselves or, if together they are large, copies in one scratch file.

    It is for what is kept long and read now and then, such as the facts of a whole trace's path.
    """
    is_large = sum(each.nbytes for each in arrays) > ASIDE_BYTES
    return _in_scratch_file(*arrays) if is_large else arrays


def _in_scratch_file(*arrays: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Copies that can be changed in place; the arrays themselves if the disk has no room."""
    offsets = []
    try:
        with _scratch_file() as file:
            for each in arrays:
                _write_all(file, bytes(-file.tell() % _ALIGNMENT))
                offsets.append(file.tell())
                _write_all(file, np.ascontiguousarray(each).view(np.uint8).data)
            mapping = map_file(file, is_scratch=True)
    except OSError:
        return arrays
    places = zip(arrays, offsets, strict=True)
    return tuple(np.frombuffer(mapping, each.dtype, len(each), at) for each, at in places)


def _scratch_file() -> IO[bytes]:
    """Beside the index, since the system's folder for such files is often memory."""
    return tempfile.TemporaryFile(buffering=0, dir=cache_dir())


def _write_all(file: IO[bytes], data: bytes | bytearray | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
