"""Polars, imported when it is first used.

Indexing a file and summing up a rank need only numpy. The modules on that path take `pl` from here,
so that reading starts sooner and the processes that read many ranks never load Polars.
"""

import importlib
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

__all__ = ["pl", "preload"]

if TYPE_CHECKING:
    import polars as pl
else:

    class _Polars:
        def __getattr__(self, name: str) -> object:
            return getattr(importlib.import_module("polars"), name)

    pl = _Polars()


def preload() -> None:
    """Import Polars in a thread, for a caller that is about to wait for other processes."""
    if "polars" not in sys.modules:
        with suppress(RuntimeError):  # No thread could start.
            threading.Thread(target=_import_polars).start()


def _import_polars() -> None:
    with suppress(Exception):  # Whoever needs it will meet the error again, and report it.
        importlib.import_module("polars")
        importlib.import_module("numpy.ma")  # Polars imports it at its first numpy array.
