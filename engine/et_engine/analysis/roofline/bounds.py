"""Hold each shape's time against the least that its FLOPs and bytes allow on the device."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.roofline import op_work, shapes
from et_engine.analysis.roofline.costs import MATRIX_FAMILIES, OPS
from et_engine.analysis.roofline.graph_runs import GraphRuns, graph_runs
from et_engine.analysis.roofline.peaks import Peaks, peaks_of
from et_engine.analysis.roofline.variants import Variant, variants
from et_engine.analysis.source.cuda_graphs import has_captures, is_replay
from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import runs_of
from et_engine.base.errors import NotRecorded
from et_engine.model.nodes import outermost
from et_engine.model.schema import DEVICE_WORK, GPU_WORK, Kind
from et_engine.model.scope import Scope, require_times
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace

SMALL_NS = 2_000
"""A call whose ideal time is less than this is bound by the fixed cost of running a kernel."""
_TF32_KERNEL = re.compile(r"tf32|xf32|s1688|tensorop|fmha_cutlass", re.IGNORECASE)
_MOST_ABOVE = 12  # Ancestors looked at for the op that a kernel belongs to.
_ROWS = pl.Schema(
    {"name": pl.String(), **shapes.FACTS}
    | dict.fromkeys(("calls", "time_ns", "ideal_ns", "gain_ns", "node"), pl.Int64())
    | dict.fromkeys(("peak_share", "peak_tflops_per_s"), pl.Float64())
    | {"precision": pl.String(), "bound": pl.String(), "small": pl.Boolean()}
)

Row = dict[str, Any]


@dataclass(frozen=True)
class Roofline:
    peaks: Peaks
    rows: pl.DataFrame
    """See `place`."""
    flops: int
    """Of all the rows' calls."""
    time_ns: int
    """What the rows took."""
    whole_ns: int
    """What all kernels took, with a model or without; on a CPU, all ops."""

    @property
    def roofs(self) -> dict[str, float]:
        """The compute peaks that matter here, by precision: each holds 2% of the time or more."""
        held = self.rows.drop_nulls("peak_tflops_per_s").group_by("precision", "peak_tflops_per_s")
        times = held.agg(pl.sum("time_ns")).sort("precision").rows()
        found = {precision: peak for precision, peak, time in times if time * 50 >= self.time_ns}
        return found or ({"f32": peak} if (peak := self.peaks.tflops_in("f32")) else {})


class RankRoofline(NamedTuple):
    peaks: Peaks
    rows: list[Row]
    whole_ns: int


def roofline(trace: RankTrace, scope: Scope, peaks: Peaks | None = None) -> Roofline:
    """The ops that have a model and a time, each piece of work once."""
    return combined([rank_roofline(trace, scope, peaks)])


def combined(ranks: Iterable[RankRoofline]) -> Roofline:
    """Add up the calls of each shape on each kind of device. The peaks are the first rank's."""
    alike: dict[tuple[object, ...], Row] = {}
    devices, whole_ns = [], 0
    for peaks, own, time in ranks:
        devices.append(peaks)
        whole_ns += time
        for row in own:
            key = peaks, *(row[key] for key in ("name", "flops", "bytes", "precision"))
            alike[key] = _added(alike[key], row, peaks) if key in alike else row
    rows = sorted(alike.values(), key=_most_to_gain)
    return Roofline(
        devices[0],
        pl.DataFrame(rows, _ROWS),
        sum(row["flops"] * row["calls"] for row in rows),
        sum(row["time_ns"] for row in rows),
        whole_ns,
    )


def _added(first: Row, second: Row, peaks: Peaks) -> Row:
    calls, time = first["calls"] + second["calls"], first["time_ns"] + second["time_ns"]
    row = max(first, second, key=lambda row: row["longest_ns"]) | {"calls": calls, "time_ns": time}
    row |= shapes.rates(row["flops"], row["bytes"], calls, time)
    return row | _against(row, peaks)


def rank_roofline(trace: RankTrace, scope: Scope, peaks: Peaks | None = None) -> RankRoofline:
    """One rank's rows, to be `combined`."""
    require_times(trace)
    peaks = peaks or peaks_of(trace)
    ids = op_work.ops_in(trace, scope, modelled=True)
    graphs = graph_runs(trace, scope.ids(trace))
    rows = _place_runs(trace, graphs, peaks)
    if not rows:
        op_work.require_shapes(trace, ids)
    if op_work.work_time(trace, ids).any():
        rows += place(trace, ids, peaks)
    elif len(ids) and not rows:
        raise NotRecorded(
            "These ops have no kernels, so the time of their work is unknown.",
            "Profile with ProfilerActivity.CUDA.",
        )
    return RankRoofline(peaks, rows, _whole_time(trace, scope))


def place(trace: RankTrace, ids: Ints, peaks: Peaks) -> list[Row]:
    """One row for each variant of those of these ops that count, with the most to gain first.

    As in `by_shape`: `name`, `op`, `shapes`, `family`, `dtype`, `flops`, `bytes`, `intensity`,
    `tflops_per_s`, `tb_per_s`. Then `calls`, their `time_ns`, the slowest as `node`, and the
    `precision` whose peak applies. Left out if the peaks are unknown: `peak_tflops_per_s`;
    `ideal_ns`, the least time that the calls could take; `peak_share`, that over `time_ns`;
    `gain_ns`, the difference; `bound`, "compute" or "memory"; and `small`, as `SMALL_NS` defines.
    """
    codes, found = variants(trace, ids)
    wanted = op_work.counted(trace, ids, codes, found) & ~op_work.leaves_device(trace, ids)
    return _rows(trace, ids, codes, op_work.work_time(trace, ids) * wanted, found, peaks)


def place_node(trace: RankTrace, node: int, peaks: Peaks | None = None) -> Row | None:
    """An op's own row of `place`, or that of the op that a kernel or a launch is part of.

    With a model and no time, the row has only what `shapes.facts_of` gives.
    """
    kind, peaks = trace.kind_of(node), peaks or peaks_of(trace)
    if kind in GPU_WORK and len(siblings := _replayed_with(trace, node)):
        return next(iter(_place_runs(trace, graph_runs(trace, siblings), peaks)), None)
    is_part = kind in (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET, Kind.LAUNCH)
    chain = trace.ancestors(node)[-_MOST_ABOVE:] if is_part else [node]
    ids = np.array([each for each in chain if trace.name(each) in OPS], np.int64)
    if not len(ids):
        return None
    if rows := place(trace, ids, peaks):
        return rows[0]
    innermost = variants(trace, ids[-1:])[1][0]
    return shapes.facts_of(innermost, 0, 0) if innermost.work else None


def _replayed_with(trace: RankTrace, kernel: int) -> Ints:
    """The kernels of the same run, if this is a graph's kernel whose capture is known."""
    launch = int(trace.col.parent[kernel])
    if not (is_replay(trace, launch) and has_captures(trace)):
        return np.empty(0, np.int64)
    ids = np.arange(launch + 1, launch + trace.col.size[launch])
    runs = trace.cached(("graph runs", launch), lambda: graph_runs(trace, ids))
    return runs.kernels[np.isin(runs.run_of, runs.run_of[runs.kernels == kernel])]


def _place_runs(trace: RankTrace, runs: GraphRuns, peaks: Peaks) -> list[Row]:
    groups = runs.groups
    return _rows(trace, groups.ids, groups.codes, runs.time * runs.counted, runs.found, peaks)


def _rows(
    trace: RankTrace, ids: Ints, codes: Ints, time: Ints, found: list[Variant], peaks: Peaks
) -> list[Row]:
    """Calls whose `time` is 0 are left out."""
    order = np.lexsort((-time, codes))
    order = order[time[order] > 0]
    rows = []
    for calls in runs_of(order, codes[order]):
        variant, total = found[codes[calls[0]]], int(time[calls].sum())
        row = {"name": variant.name, **shapes.facts_of(variant, len(calls), total)}
        row |= {"calls": len(calls), "time_ns": total, "node": int(ids[calls[0]])}
        row["longest_ns"] = int(time[calls[0]])
        row["precision"] = _precision(trace, row, peaks)
        rows.append(row | _against(row, peaks))
    return sorted(rows, key=_most_to_gain)


def _most_to_gain(row: Row) -> tuple[int, int, str]:
    return -row.get("gain_ns", -1), -row["time_ns"], row["name"]


def _against(row: Row, peaks: Peaks) -> Row:
    peak = peaks.tflops_in(row["precision"])
    # The other families have a few FLOPs for each byte, so memory bounds them on any device.
    is_matrix = row["family"] in MATRIX_FAMILIES
    if peaks.tb_per_s is None or (is_matrix and peak is None):
        return {}
    compute = row["flops"] / peak / 1000 if is_matrix else 0
    memory = row["bytes"] / peaks.tb_per_s / 1000
    ideal = max(compute, memory) * row["calls"]
    if ideal >= 1 << 62:  # Only from damaged shapes or absurd peaks; it would overflow a column.
        return {}
    return {
        "peak_tflops_per_s": peak if is_matrix else None,
        "ideal_ns": round(ideal),
        "peak_share": ideal / row["time_ns"],
        "gain_ns": max(0, row["time_ns"] - round(ideal)),
        "bound": "compute" if compute > memory else "memory",
        "small": max(compute, memory) < SMALL_NS,
    }


def _precision(trace: RankTrace, row: Row, peaks: Peaks) -> str:
    """A trace does not say whether TF32 was allowed, but the kernel's name or its speed can."""
    node, family, dtype, rate = (row[key] for key in ("node", "family", "dtype", "tflops_per_s"))
    if family not in MATRIX_FAMILIES or dtype != "f32" or not peaks.tflops_in("tf32"):
        return str(dtype[:2] if dtype.startswith(("f8", "f4")) else dtype)
    rows = slice(node, node + int(trace.col.size[node]))
    kernels = trace.col.name[rows][trace.col.kind[rows] == Kind.KERNEL]
    if any(_TF32_KERNEL.search(trace.names[code]) for code in kernels):
        return "tf32"
    # Winograd and FFT convolutions also pass the peak, by doing fewer FLOPs than a direct one.
    return "tf32" if family == "product" and rate > (peaks.tflops_in("f32") or rate) else "f32"


def _whole_time(trace: RankTrace, scope: Scope) -> int:
    if op_work.runs_on_host(trace):
        ids = outermost(trace, op_work.ops_in(trace, scope))
    else:
        ids = of_kinds(trace, scope, DEVICE_WORK - {Kind.COMM})
    return int(trace.col.dur[ids].sum())
