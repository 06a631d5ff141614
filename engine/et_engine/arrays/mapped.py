"""Long arrays that lie in files, so that only the pages in use count toward a process's memory."""

import mmap
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from et_engine.arrays.types import Ints
from et_engine.base.files import cache_dir

LARGE_BYTES = 1 << 27
"""An index smaller than this keeps the pages that it has touched."""
SPILL_ROWS = 1 << 23
"""A column longer than this waits in a scratch file while its table is built."""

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

    Call it between passes over whole columns. Touching such a page again costs no reading, unless
    the system has needed its room meanwhile.
    """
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
        # Beside the index, since the system's folder for such files is often memory.
        self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=cache_dir())  # noqa: SIM115
        done = 0
        while done < len(data):
            done += self._file.write(memoryview(data)[done:])
        self._written += done

    def _take_back(self) -> None:
        file, self._file, self._may_spill = self._file, None, False
        if file:
            with file:
                file.seek(0)
                self._held[:0] = file.read()[: self._written]


def spilled(values: Ints) -> Ints:
    """`values` itself or, if it is long, a copy in a scratch file."""
    if len(values) <= SPILL_ROWS:
        return values
    column = GrowingColumn(values.dtype)
    column.append(values)
    return column.finish()
