"""The model's FLOPs in each step, and the least time in which the device could do them."""

from contextlib import suppress

import numpy as np
import polars as pl

from et_engine.analysis.compiler_spans import compiler_spans, holder, matching
from et_engine.analysis.gpu.device import devices_in_use
from et_engine.analysis.roofline import bounds, op_work, shapes
from et_engine.analysis.roofline.costs import MATRIX_FAMILIES
from et_engine.analysis.roofline.peaks import peaks_of
from et_engine.analysis.roofline.variants import variants
from et_engine.analysis.steps.training import is_during, training_times
from et_engine.arrays.types import NONE
from et_engine.base.errors import NotRecorded
from et_engine.model.phases import TRAIN, time_by_phase
from et_engine.model.scope import WHOLE
from et_engine.model.trace import RankTrace
from et_engine.model.tracks import StepsBy

_SCHEMA = pl.Schema({"step": pl.Int64(), "flops": pl.Float64(), "at_peak_ns": pl.Float64()})
_GRAPH_LAUNCH = r"^(cuda|cu|hip)GraphLaunch"


def model_flops(trace: RankTrace) -> pl.DataFrame:
    """`step`, `flops` and `at_peak_ns`, for the steps in which the shapes tell.

    Products, convolutions and attention count, except where they are recomputed or only traced by
    the compiler. A server's own kernels and a CUDA graph's have no shapes, so such steps have no
    row.
    """
    steps = trace.table.steps
    if trace.has_times and steps and steps[0].found_by is not StepsBy.SERVER:
        with suppress(NotRecorded):
            return _counted(trace)
    return _SCHEMA.to_frame()


def _counted(trace: RankTrace) -> pl.DataFrame:
    col, ids = trace.col, op_work.ops_in(trace, WHOLE, modelled=True)
    op_work.require_shapes(trace, ids)
    codes, found = variants(trace, ids)
    facts = [shapes.facts_of(each, 0, 0) for each in found]
    is_matrix = np.array([each.get("family") in MATRIX_FAMILIES for each in facts], np.bool_)
    wanted = op_work.counted(trace, ids, codes, found) & is_matrix[codes]
    wanted &= ~np.isin(col.step[ids], col.step[matching(trace, _GRAPH_LAUNCH)])
    wanted &= holder(trace, ids, compiler_spans(trace)) == NONE
    if TRAIN in time_by_phase(trace):
        wanted &= ~is_during(col.start[ids], training_times(trace).parts["recompute"])
    ids, codes = ids[wanted], codes[wanted]
    if not len(ids):
        return _SCHEMA.to_frame()
    examples = np.sort(ids[np.unique(codes, return_index=True)[1]])
    peaks = np.full(len(found), np.nan)
    for row in bounds.place(trace, examples, peaks_of(trace)):
        peaks[codes[np.searchsorted(ids, row["node"])]] = row.get("peak_tflops_per_s") or np.nan
    flops = np.array([each.get("flops") or 0 for each in facts], np.float64)[codes]
    at_peak = flops / peaks[codes] / 1000 / max(1, len(devices_in_use(trace)))
    calls = pl.DataFrame([col.step[ids].astype(np.int64), flops, at_peak], _SCHEMA, orient="col")
    return calls.group_by("step").sum().fill_nan(None)
