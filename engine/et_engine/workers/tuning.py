"""How we set up a process of our own: the collector, threads and the allocators.

A program that uses the API keeps its own settings. Those of a command are in its environment only
while the library that reads them is imported, so that a recorded program or a replay inherits none.
"""

import atexit
import gc
import importlib
import os
import resource
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

_ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
_FEW_PROCESSES = 1024
_BYTES_A_THREAD = 1 << 30
_MOST_CAPPED_THREADS = 8
_STACK_BYTES = 8 << 20
_SPARE_BYTES = 32 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def tune_command() -> None:
    gc.set_threshold(500_000)  # More than the imports make, or a tenth of starting goes on these.
    sys.setswitchinterval(0.001)  # Neither a key nor a reader must wait long for another thread.
    atexit.register(gc.freeze)  # Or leaving spends a tenth of a second on last collections.
    _give_back_blocks_of(8 << 20)
    if is_capped():
        _spare_address_space()
        affordable = (memory_cap() or sys.maxsize) // _BYTES_A_THREAD
        asked = os.environ.get("POLARS_MAX_THREADS", "")
        wanted = int(asked) if asked.isdecimal() else os.cpu_count() or 1
        threads = max(1, min(wanted, affordable, _MOST_CAPPED_THREADS))
        with environment(_few_threads(threads)), warnings.catch_warnings(action="ignore"):
            importlib.import_module("numpy")
            try:
                importlib.import_module("polars").thread_pool_size()
            except NameError:  # Polars hides that there was no room to load its library.
                raise MemoryError from None


def tune_worker() -> None:
    """One thread for each library, since there is a worker for each core."""
    gc.set_threshold(200_000)  # Imports alone would set off hundreds of collections.
    _keep_pages()
    os.environ.update(_few_threads(1))
    if is_capped():
        _spare_address_space()


def tune_loaded_app() -> None:
    gc.freeze()  # Or a full collection, over all those modules, would stall a key now and then.
    gc.set_threshold(50_000)
    _give_back_blocks_of(4 << 20)  # From here numpy asks for huge pages, which come cheap.


def import_numpy() -> None:
    """Without the thread on every core that OpenBLAS would start, and that would spin unused."""
    with environment({} if _ONE_BLAS_THREAD.keys() & os.environ.keys() else _ONE_BLAS_THREAD):
        importlib.import_module("numpy")


def memory_cap() -> int | None:
    """The bytes that `ulimit -v` or `ulimit -d` allows a process."""
    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((cap for cap in caps if cap != resource.RLIM_INFINITY), default=None)


def is_capped() -> bool:
    """Whether memory or threads are rationed, as on a login node."""
    processes = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    return memory_cap() is not None or 0 <= processes < _FEW_PROCESSES


@contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the block."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)


def _few_threads(count: int) -> dict[str, str]:
    settings = _ONE_BLAS_THREAD | {"POLARS_MAX_THREADS": str(count)}
    if is_capped():  # Polars' jemalloc would keep four arenas a core, and never unmap a page.
        settings["_RJEM_MALLOC_CONF"] = "narenas:1,retain:false,background_thread:false"
    return settings


def _spare_address_space() -> None:
    """glibc reserves 64 MB of arena and a stack of `ulimit -s` for each thread. Call it first."""
    import ctypes

    threading.stack_size(_STACK_BYTES)
    with suppress(AttributeError):  # Other C libraries have neither arenas nor `mallopt`.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _give_back_blocks_of(size: int) -> None:
    """Have glibc return a freed block this large at once, and now whatever else is free.

    Left alone it keeps blocks of up to 32 MB, in each thread's arena, where few are used again.
    """
    import ctypes

    with suppress(AttributeError):  # Only glibc has both.
        library = ctypes.CDLL(None)
        library.malloc_trim(0)
        library.mallopt(_M_MMAP_THRESHOLD, size)
        library.mallopt(_M_TRIM_THRESHOLD, _SPARE_BYTES)


def _keep_pages() -> None:
    """Once it has freed a block this large, glibc keeps freed pages instead of faulting in more."""
    bytes(1 << 24)
