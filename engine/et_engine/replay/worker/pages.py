"""Whether freed memory stays with the process, or goes back to the system and is faulted in again.

Left alone, glibc decides by the heap's history, and the same pass can take twice as long in one
process as in the next. With another C library, nothing here has any effect.
"""

from __future__ import annotations

import ctypes
import platform
import resource
from collections.abc import Iterator
from contextlib import contextmanager

IS_GLIBC = platform.libc_ver()[0] == "glibc"

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
_NEVER = -1
_LEAST_THRESHOLD = 128 << 10
_MOST_THRESHOLD = 32 << 20  # glibc maps anything larger afresh, in the recorded program too.


def keep() -> None:
    _set(_NEVER, _MOST_THRESHOLD)


@contextmanager
def handed_back() -> Iterator[None]:
    _set(_LEAST_THRESHOLD, _LEAST_THRESHOLD)
    try:
        yield
    finally:
        keep()


def trim() -> None:
    """Hand back all that is free now."""
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def faults() -> int:
    """How many this process has taken so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _set(trim_above: int, map_above: int) -> None:
    if IS_GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, trim_above)
        libc.mallopt(_M_MMAP_THRESHOLD, map_above)
