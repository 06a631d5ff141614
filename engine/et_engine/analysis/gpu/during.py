"""The GPUs' time over a scope's whole window, for the app's header."""

import numpy as np

from et_engine.analysis.gpu.device import DeviceTime, time_by_device
from et_engine.analysis.gpu.missing import missing_records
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
    times = time_by_device(trace, np.concatenate(streams), scope.window(trace))
    whole = DeviceTime.sum(times.values())
    return whole if whole.span_ns or not missing_records(trace) else None
