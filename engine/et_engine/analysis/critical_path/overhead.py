"""The stalls that the GPU's profiling interface reports about itself and about the driver."""

import re

import numpy as np

from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints
from et_engine.model.nodes import named
from et_engine.model.trace import RankTrace

FULL_QUEUE = re.compile("Command Buffer Full")
PROFILER = re.compile("Activity Buffer Request|Buffer Flush|Instrumentation|Resource")
"""The others, such as the loading of a kernel, happen with no profiler too."""


def overheads(trace: RankTrace, names: re.Pattern[str]) -> Ints:
    """The ids of the rank's records with one of these names."""
    if (code := trace.category_code("overhead")) == NONE:
        return np.zeros(0, np.int64)
    ids = trace.cached("overheads", lambda: np.flatnonzero(trace.col.category == code))
    return ids[named(trace, ids, names.fullmatch)]


def time_in(trace: RankTrace, ids: Ints) -> Coverage:
    start = trace.col.start[ids]
    return Coverage(start, start + trace.col.dur[ids])
