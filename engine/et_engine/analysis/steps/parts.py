"""Divide each step's period among its parts, on the host and on the device."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from et_engine.analysis.blocking.blocked import blocked
from et_engine.analysis.gpu.device import by_device
from et_engine.analysis.gpu.missing import missing_records
from et_engine.analysis.steps import names
from et_engine.analysis.steps.training import covering, is_during, training_times
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import Ints
from et_engine.model.phases import TRAIN, work_of_steps
from et_engine.model.schema import DEVICE_WORK, Kind, among
from et_engine.model.scope import WHOLE
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace

PARTS = ("data", "forward", "backward", "recompute", "optimizer", "communication", "other")
ON_HOST = {part: f"{part}_ns" for part in PARTS}
ON_DEVICE = {part: f"device_{part}_ns" for part in (*PARTS, "idle")}
"""Each part's column. Those of either side add up to the period."""


def step_parts(trace: RankTrace) -> pl.DataFrame:
    """For each row of `trace.steps`: `micro_batches`, and the columns of both sides.

    The host's are null outside training, and the device's where there is none.
    """
    steps, work = trace.steps, work_of_steps(trace)
    keys = ["micro_batches", *ON_HOST.values(), *ON_DEVICE.values()]
    frame = pl.DataFrame(schema=dict.fromkeys(keys, pl.Int64)).clear(len(steps))
    if not (trace.has_times and len(steps)):
        return frame
    trains = pl.Series([work[number].phase == TRAIN for number in steps["step"]])
    parts = training_times(trace).parts if trains.any() else {}
    if parts:
        frame = frame.with_columns(
            pl.when(trains).then(pl.Series(values, dtype=pl.Int64)).alias(key)
            for key, values in _on_host(trace, parts).items()
        )
    if parts and not parts["data"].length:  # No loader was seen, which is not to say there is none.
        frame = frame.with_columns(data_ns=pl.lit(None, pl.Int64))
    return frame.with_columns(
        pl.Series(key, values, pl.Int64) for key, values in _on_device(trace, parts).items()
    )


def _on_host(trace: RankTrace, parts: dict[str, Coverage]) -> dict[str, Ints]:
    """Of a host's time that is longer than the period, the step before hid the beginning."""
    start, dur, period = (trace.steps[k].to_numpy() for k in ("start_ns", "dur_ns", "period_ns"))
    end, passes = start + dur, training_times(trace).passes
    layers = {"communication": blocked(trace).coverage(), **parts}
    times = _layered(layers.items(), np.maximum(start, end - period), end)
    times["other"] = period - sum(times.values())
    count = np.searchsorted(passes, end) - np.searchsorted(passes, start)
    return {"micro_batches": count} | {ON_HOST[part]: ns for part, ns in times.items()}


def _on_device(trace: RankTrace, parts: dict[str, Coverage]) -> dict[str, Ints]:
    """Several devices are each divided alone, and give their mean."""
    devices = by_device(trace, of_kinds(trace, WHOLE, DEVICE_WORK)).values()
    if not devices:
        return {}
    start, period = (trace.steps[key].to_numpy() for key in ("period_start_ns", "period_ns"))
    end = start + period
    missing = missing_records(trace).within(int(start.min()), int(end.max()))
    each = [
        _layered([*_device_layers(trace, ids, parts), ("other", missing)], start, end)
        for ids in devices
    ]
    times = {part: np.sum([own[part] for own in each], axis=0) // len(each) for part in PARTS}
    times["idle"] = period - sum(times.values())
    return {ON_DEVICE[part]: ns for part, ns in times.items()}


def _device_layers(
    trace: RankTrace, ids: Ints, parts: dict[str, Coverage]
) -> list[tuple[str, Coverage]]:
    """Work belongs to the part that launched it. Compute hides communication, and both copies."""
    col, code = trace.col, np.full(len(ids), PARTS.index("other"))
    serving = [number for number, work in work_of_steps(trace).items() if work.is_serving]
    code[np.isin(col.step[ids], serving)] = PARTS.index("forward")
    call = col.parent[ids]
    has_call = col.kind[call] != Kind.STREAM
    for part, stretches in reversed(parts.items()):
        code[has_call & is_during(col.start[call], stretches)] = PARTS.index(part)
    is_copy = among(col.kind[ids], {Kind.MEMCPY, Kind.MEMSET})
    is_upload = is_copy & trace.name_series.str.contains(names.UPLOAD).to_numpy()[col.name[ids]]
    code[is_upload & (code == PARTS.index("other"))] = PARTS.index("data")
    is_comm = col.kind[ids] == Kind.COMM

    def by_part(own: Ints, codes: Ints) -> list[tuple[str, Coverage]]:
        return [(part, covering(trace, own[codes == at])) for at, part in enumerate(PARTS)]

    computes = ~(is_copy | is_comm)
    return [
        *by_part(ids[computes], code[computes]),
        ("communication", covering(trace, ids[is_comm]) | blocked(trace).coverage()),
        *by_part(ids[is_copy], code[is_copy]),
    ]


def _layered(layers: Iterable[tuple[str, Coverage]], starts: Ints, ends: Ints) -> dict[str, Ints]:
    """The time of each part within each stretch, where no earlier layer covers it."""
    times: dict[str, Ints] = {}
    so_far, before = Coverage(starts[:0], ends[:0]), np.zeros(len(starts), np.int64)
    for part, layer in layers:
        so_far |= layer
        covered = so_far.during(starts, ends)
        times[part], before = times.get(part, 0) + covered - before, covered
    return times
