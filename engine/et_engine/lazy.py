"""Polars, imported when it is first used.

Indexing a file and summing up a rank need only numpy. The modules on that path take `pl` from here,
so that reading starts sooner and the processes that read many ranks never load Polars.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["pl"]

if TYPE_CHECKING:
    import polars as pl
else:

    class _Polars:
        def __getattr__(self, name: str) -> object:
            return getattr(importlib.import_module("polars"), name)

    pl = _Polars()
