"""Split each of a rank's steps into compute, communication, copies and idle time."""

from typing import Any

import numpy as np

from et_engine.analysis.blocking.blocked import blocked
from et_engine.analysis.gpu.device import by_device, gpu_work
from et_engine.analysis.gpu.missing import missing_records
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import joined, runs_of
from et_engine.model.schema import Kind
from et_engine.model.scope import WHOLE
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace

PARTS = ("compute_ns", "comm_ns", "memory_ns", "idle_ns")
STEP_COLUMNS = {"rank": int, "step": int, "is_finished": bool, "step_ns": int}
STEP_COLUMNS |= dict.fromkeys(PARTS, int)


def step_rows(trace: RankTrace) -> list[tuple[Any, ...]]:
    """The `STEP_COLUMNS` of each step: `step_ns` is its period, and the `PARTS` add up to that.

    The parts are the GPU's time: communication counts where no compute hides it, and copies where
    neither does. Several GPUs are split each alone, and give their mean. With no GPU, ops are the
    compute, except while they are blocked. A trace that marks no steps is one row with a null
    `step`; one with no times has null times. A step that lost device records has null parts.
    """
    steps = trace.table.steps
    heads: list[tuple[int, int | None, bool]]
    heads = [(trace.rank, s.step, s.is_finished) for s in steps] or [(trace.rank, None, True)]
    if not trace.has_times:
        return [(*head, *[None] * 5) for head in heads]
    periods = [(s.period_start_ns, s.period_ns) for s in steps]
    start, length = np.array(periods or [WHOLE.window(trace)]).T
    if not steps:
        length -= start
    devices = _on_devices(trace) or [_on_host(trace)]
    covered = [[layer.during(start, start + length) for layer in layers] for layers in devices]
    mean = np.sum(covered, axis=0) // len(devices)
    times = np.vstack((length, np.diff([*mean, length], axis=0, prepend=0))).T.tolist()
    for at in np.flatnonzero(~missing_records(trace).are_whole(start, start + length)).tolist():
        times[at][1:] = [None] * len(PARTS)
    return [(*head, *row) for head, row in zip(heads, times, strict=True)]


def layers_of(trace: RankTrace) -> list[Coverage]:
    """When any device of a rank computes; does that or communicates; is busy at all."""
    devices = _on_devices(trace) or [_on_host(trace)]
    return [_either(list(layer)) for layer in zip(*devices, strict=True)]


def _on_devices(trace: RankTrace) -> list[list[Coverage]]:
    """For each device: when it computes; when it does that or communicates; when it is busy."""
    col, waits, found = trace.col, blocked(trace).coverage(), []
    for ids in by_device(trace, gpu_work(trace, WHOLE)).values():
        compute = _covered(trace, ids[col.kind[ids] == Kind.KERNEL])
        both = _either([compute, _covered(trace, ids[col.kind[ids] == Kind.COMM]), waits])
        found.append([compute, both, _either([both, _covered(trace, ids)])])
    return found


def _on_host(trace: RankTrace) -> list[Coverage]:
    """The same for a rank with no device."""
    col, rows, waits = trace.col, WHOLE.rows(trace), blocked(trace)
    ops = where(rows, col.kind[rows] == Kind.OP)
    ops = ops[col.kind[col.parent[ops]] != Kind.OP]
    compute = _either(
        [
            _without(_covered(trace, own), waits.coverage(int(col.track[own[0]])))
            for own in runs_of(ops, col.track[ops])
        ]
    )
    both = _either([compute, waits.coverage()])
    return [compute, both, both]


def _covered(trace: RankTrace, ids: Ints) -> Coverage:
    return Coverage(trace.col.start[ids], trace.col.start[ids] + trace.col.dur[ids])


def _either(parts: list[Coverage]) -> Coverage:
    return Coverage(joined(part.starts for part in parts), joined(part.ends for part in parts))


def _without(whole: Coverage, holes: Coverage) -> Coverage:
    if not holes.length:
        return whole
    cuts = np.unique(np.concatenate((whole.starts, whole.ends, holes.starts, holes.ends)))
    starts, ends = cuts[:-1], cuts[1:]
    kept = whole.during(starts, ends) > holes.during(starts, ends)
    return Coverage(starts[kept], ends[kept])
