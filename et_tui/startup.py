"""Import the slow libraries at the least cost. On a cached trace, imports are most of the wait."""

import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def import_numpy() -> None:
    """Without the thread on every core that OpenBLAS would start, and that would spin unused."""
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        try:
            importlib.import_module("numpy")
        finally:
            del os.environ[_BLAS_THREADS]  # Or a replay's torch would inherit it.


@contextmanager
def importing(*modules: str) -> Iterator[None]:
    """Import in a thread while the block runs."""
    thread = threading.Thread(target=lambda: [*map(importlib.import_module, modules)])
    thread.start()
    try:
        yield
    finally:
        thread.join()
