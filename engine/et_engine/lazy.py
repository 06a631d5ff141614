"""Polars, imported when it is first used.

Indexing a file and summing up a rank need only numpy. The modules on that path take `pl` from here,
so that reading starts sooner and the processes that read many ranks never load Polars.
"""

import importlib
import sys
import threading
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
        modules = "polars", "numpy.ma"  # Polars imports the second at its first numpy array.
        threading.Thread(target=lambda: [*map(importlib.import_module, modules)]).start()
