"""Import numpy at the least cost."""

import importlib
import os

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def import_numpy() -> None:
    """Without the thread on every core that OpenBLAS would start, and that would spin unused."""
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        try:
            importlib.import_module("numpy")
        finally:
            del os.environ[_BLAS_THREADS]  # Or a replay's torch would inherit it.
