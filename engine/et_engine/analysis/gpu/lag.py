"""Whether the GPU runs so far behind the host that a step's time depends on whose it is."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.gpu.work import DeviceWork, has_device, work_during
from et_engine.model.schema import DEVICE_WORK
from et_engine.model.scope import Scope
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace

_NOTABLE = 0.05


class Lag(NamedTuple):
    """The stretches that a step, an annotation or a node can be said to take."""

    host_ns: int
    window_ns: int
    """From its start to the end of the work that it launched."""
    own_ns: int
    """GPU time of that work."""
    other_ns: int
    """The rest of the GPU's busy time in the window."""


def lag_of(trace: RankTrace, scope: Scope) -> Lag | None:
    """None for a whole rank, and where the host's time and the window are all but the same."""
    if scope.is_whole or not has_device(trace):
        return None
    anchor, own = scope.anchor(trace), _launched(trace, scope)
    if anchor is None or not len(own):
        return None
    start, end = scope.window(trace)
    own_ns, busy_ns = (
        int(work.coverage().during(np.array([start]), np.array([end]))[0])
        for work in (own, work_during(trace, scope))
    )
    lag = Lag(int(trace.col.dur[anchor]), end - start, own_ns, max(0, busy_ns - own_ns))
    is_notable = max(lag.window_ns - lag.host_ns, lag.other_ns) > _NOTABLE * lag.window_ns
    return lag if is_notable else None


def outlasts_steps(trace: RankTrace, scope: Scope) -> bool:
    """Whether much of a rank's GPU work runs after the step that launched it has ended."""
    if not has_device(trace):
        return False
    steps, work = trace.steps.sort("start_ns"), _launched(trace, scope)
    if steps.is_empty():
        return False
    starts, lengths = steps["start_ns"].to_numpy(), steps["dur_ns"].to_numpy()
    at = np.searchsorted(starts, work.launched, "right") - 1
    ends = (starts + lengths)[at]
    after = (work.end - np.maximum(work.start, ends)).clip(min=0)
    in_a_step = (at >= 0) & (work.launched < ends)
    return bool(after[in_a_step].sum() > _NOTABLE * (work.end - work.start).sum())


def _launched(trace: RankTrace, scope: Scope) -> DeviceWork:
    return DeviceWork.by_start(trace, of_kinds(trace, scope, DEVICE_WORK))
