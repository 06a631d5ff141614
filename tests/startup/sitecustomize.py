"""Runs first in each Python that a test starts, since `conftest.py` puts it on PYTHONPATH.

Collecting garbage is a third of what torch and Dask cost to import and to leave.
"""

import atexit
import gc

gc.set_threshold(500_000)
atexit.register(gc.freeze)
