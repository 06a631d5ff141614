"""The time of each step that goes to the compiler or the profiler, and not to the program."""

import numpy as np
import polars as pl

from et_engine.analysis.compiler_spans import compiler_spans
from et_engine.analysis.critical_path.overhead import PROFILER, overheads, time_in
from et_engine.model.schema import DEVICE_WORK
from et_engine.model.scope import WHOLE
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace


def holdups(trace: RankTrace) -> pl.DataFrame:
    """For each row of `trace.steps`: `compile_ns` and `profiler_ns`, within its period.

    Neither costs anything while the device is at work, so that time is left out.
    """
    steps, schema = trace.steps, dict.fromkeys(("compile_ns", "profiler_ns"), pl.Int64)
    if not trace.has_times:
        return pl.DataFrame(schema=schema).clear(len(steps))
    start = steps["period_start_ns"].to_numpy()
    end = start + steps["period_ns"].to_numpy()
    compiling = time_in(trace, compiler_spans(trace))
    stalled = time_in(trace, overheads(trace, PROFILER)) - compiling
    if not (compiling.length or stalled.length):
        return pl.DataFrame(np.zeros((len(steps), 2), np.int64), schema, orient="row")
    busy = time_in(trace, of_kinds(trace, WHOLE, DEVICE_WORK))
    times = [(each - busy).during(start, end) for each in (compiling, stalled)]
    return pl.DataFrame(times, schema, orient="col")
