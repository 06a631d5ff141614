"""Ops by shape: the work of one call, and the rate at which it was done."""

from typing import Any

import numpy as np
import polars as pl

from et_engine.analysis.groups import Groups
from et_engine.analysis.roofline.costs import OPS
from et_engine.analysis.roofline.graph_runs import graph_runs
from et_engine.analysis.roofline.op_work import counted, ops_in, require_shapes, work_time
from et_engine.analysis.roofline.variants import Variant, variants
from et_engine.arrays.types import Ints, Mask
from et_engine.model.scope import Scope
from et_engine.model.selection import recent
from et_engine.model.trace import RankTrace

FACTS = pl.Schema(
    dict.fromkeys(("op", "shapes", "family", "dtype"), pl.String)
    | dict.fromkeys(("flops", "bytes"), pl.Int64)
    | dict.fromkeys(("intensity", "tflops_per_s", "tb_per_s"), pl.Float64)
)


def by_shape(trace: RankTrace, scope: Scope) -> Groups:
    """Every op in the scope, grouped by name and input shapes.

    The columns are null where an op has no model or no time: `op`, `shapes`, `family` and `dtype`;
    `flops`, `bytes` and their ratio `intensity` for one call; `tflops_per_s` and `tb_per_s` over
    the calls that have a `work_time`; and `counted`, the number of calls that belong in a total.
    What a graph replayed has rows of its own, whose ids are kernels, so `calls` is a column too.
    """
    return recent(trace, scope, _group, 1)  # Each row's calls ask again.


def _group(trace: RankTrace, scope: Scope) -> Groups:
    ids = ops_in(trace, scope)
    graphs = graph_runs(trace, scope.ids(trace))
    if not len(graphs.kernels):
        require_shapes(trace, ids)
    codes, found = variants(trace, ids)
    wanted = counted(trace, ids, codes, found)
    own, replayed = Groups(ids, codes, [each.name for each in found]), graphs.groups
    time = work_time(trace, ids)
    columns = pl.concat(
        (
            _columns(own, found, time, wanted),
            _columns(replayed, graphs.found, graphs.time, graphs.counted),
        )
    )
    ids = np.concatenate((ids, graphs.kernels))
    codes = np.concatenate((codes, replayed.codes[graphs.run_of] + len(found)))
    order = np.argsort(ids, kind="stable")
    return Groups(ids[order], codes[order], own.names + replayed.names, columns)


def _columns(calls: Groups, found: list[Variant], time: Ints, wanted: Mask) -> pl.DataFrame:
    def count(mask: Mask | slice) -> Ints:
        return np.bincount(calls.codes[mask], minlength=len(found))

    timed, work_ns = count(time > 0), calls.sums(time)
    frame = pl.DataFrame(list(map(facts_of, found, timed.tolist(), work_ns.tolist())), FACTS)
    return frame.with_columns(
        calls=count(slice(None)), counted=count(wanted), timed_calls=timed, work_ns=work_ns
    )


def facts_of(variant: Variant, calls: int, time_ns: int) -> dict[str, Any]:
    """A row of `FACTS` for calls that took `time_ns` together. What is unknown is left out."""
    row: dict[str, Any] = {"op": variant.op, "shapes": variant.shapes}
    if work := variant.work:
        row |= {"family": OPS[variant.op].family, "dtype": work.dtype}
        row |= {"flops": work.flops, "bytes": work.nbytes}
        if work.nbytes:
            row["intensity"] = work.flops / work.nbytes
        if time_ns:
            row |= rates(work.flops, work.nbytes, calls, time_ns)
    return row


def rates(flops: int, nbytes: int, calls: int, time_ns: int) -> dict[str, float]:
    """For calls that each did this work, and took `time_ns` together."""
    return {
        "tflops_per_s": flops * calls / time_ns / 1000,
        "tb_per_s": nbytes * calls / time_ns / 1000,
    }
