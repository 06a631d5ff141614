"""The GPUs' time over a scope's whole window, for the app's header."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.gpu.device import DeviceTime, time_by_device
from et_engine.analysis.gpu.missing import missing_records
from et_engine.arrays.types import Ints
from et_engine.browse.window import work_on_streams
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


def device_during(trace: RankTrace, scope: Scope) -> DeviceTime | None:
    """How the GPUs spent a scope's window, whoever launched the work. None if there is no GPU.

    Unlike `device_time`, each one's span is the whole window, so waiting for a kernel is idle.
    """
    streams = [ids for _, ids in work_on_streams(trace, scope)]
    if not streams:
        return None
    ids = np.concatenate(streams)
    ids = ids[np.argsort(trace.col.start[ids], kind="stable")] if scope.runs(trace) else ids
    whole = DeviceTime.sum(
        each
        for own, window in _by_run(trace, scope, ids)
        for each in time_by_device(trace, own, window).values()
    )
    return whole if whole.span_ns or not missing_records(trace) else None


def _by_run(trace: RankTrace, scope: Scope, ids: Ints) -> Iterator[tuple[Ints, tuple[int, int]]]:
    """The scope's window with all of these events, or each of a phase's runs with those near."""
    if not (runs := scope.runs(trace)):
        yield ids, scope.window(trace)
        return
    starts = trace.col.start[ids]
    reach = np.maximum.accumulate(starts + trace.col.dur[ids])
    for start, end, *_ in runs:
        yield ids[np.searchsorted(reach, start) : np.searchsorted(starts, end)], (start, end)
