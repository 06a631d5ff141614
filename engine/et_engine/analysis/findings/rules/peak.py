"""The GPU work on the path, held against the device's roofline."""

from collections.abc import Iterator

import polars as pl

from et_engine.analysis.findings.case import HEAVY_SHARE, Case
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.roofline import bounds, op_work
from et_engine.analysis.roofline.costs import MATRIX_FAMILIES
from et_engine.analysis.roofline.peaks import peaks_of
from et_engine.base.units import duration, share
from et_engine.base.words import counted

MOST_OPS = 2_000
"""Reading shapes is slow. Of more ops than this, one stretch stands for all, and says so."""
POOR_SHARE = 0.5
"""Of the peak. Well-tuned kernels reach more."""
_ON_PATH_SHARE = 0.9
_LEAST_GAIN_SHARE = 0.05


def against_roofline(case: Case) -> Iterator[Finding]:
    peaks = peaks_of(case.trace)
    if peaks.tb_per_s is None or case.running.total < max(1, HEAVY_SHARE * case.length):
        return
    ops = op_work.ops_in(case.trace, case.scope, modelled=True)
    ops = ops[case.col.device_total[ops] > 0]
    outer = case.beneath(case.outermost(ops), case.running)
    outer = outer.only(outer.ns >= _ON_PATH_SHARE * case.col.device_total[outer.ids])
    ops = ops[case.is_within(ops, outer.ids)]
    if not len(ops):
        return
    read, scale, note = ops, 1.0, ""
    if len(ops) > MOST_OPS:
        middle = (len(ops) - MOST_OPS) // 2
        read = ops[middle : middle + MOST_OPS]
        scale = outer.total / max(1, case.beneath(case.outermost(read), case.running).total)
        note = f" The cost is estimated from {len(read):,} of {len(ops):,} ops."
    held = [row for row in bounds.place(case.trace, read, peaks) if "bound" in row]
    if not held:
        return
    rows = pl.DataFrame(held, infer_schema_length=None).filter(~pl.col("small"))
    is_matrix = pl.col("family").is_in(list(MATRIX_FAMILIES))
    for found in (
        *_far_from_peak(case, rows.filter(pl.col("peak_share") < POOR_SHARE), peaks.name, scale),
        *_memory_bound(case, rows.filter(~is_matrix), scale),
    ):
        yield found._replace(evidence=found.evidence + note)


def _far_from_peak(case: Case, rows: pl.DataFrame, device: str, scale: float) -> Iterator[Finding]:
    """The cost is the time above what the peak allows."""
    cost = round(scale * int(rows["gain_ns"].sum()))
    if cost < max(1, _LEAST_GAIN_SHARE * case.length):
        return
    worst, time = rows.row(0, named=True), scale * int(rows["time_ns"].sum())
    yield Finding(
        "below_roofline",
        f"Ops run at under {share(POOR_SHARE)} of the GPU's peak",
        cost,
        worst["node"],
        f"{counted(len(rows), 'shape')} on the path, {duration(time)} in all; the cost is what the "
        f"peak would save. The most is in {worst['op']} on {worst['shapes']}, at "
        f"{share(worst['peak_share'])} of the {device}'s {_roof(worst)}.",
        f"`et-tui roofline` lists them. {_remedy(worst)}",
    )


def _memory_bound(case: Case, rows: pl.DataFrame, scale: float) -> Iterator[Finding]:
    """The cost is all their time: fused into a neighbour, such an op is nearly free."""
    cost = round(scale * int(rows["time_ns"].sum()))
    if cost < max(1, HEAVY_SHARE * case.length):
        return
    by_op = rows.group_by("op").agg(pl.sum("time_ns"), pl.col("node").sort_by("time_ns").last())
    top = by_op.sort("time_ns", "op", descending=[True, False]).head(3).rows()
    yield Finding(
        "memory_bound",
        "Unfused ops spend their time moving memory",
        cost,
        top[0][2],
        "Each reads and writes whole tensors for a few FLOPs: "
        + ", ".join(f"{duration(scale * ns)} in {op}" for op, ns, _ in top)
        + ".",
        "Fuse them with torch.compile, or keep the tensors in a narrower type.",
    )


def against_peak(case: Case, kernel: int) -> tuple[str, str]:
    """A sentence on how near its peak a kernel's op runs, if that is known; and a suggestion."""
    row = bounds.place_node(case.trace, kernel)
    if not row or "bound" not in row or row["small"]:
        return "", "Run it less often, on less data, or in a lower precision."
    rate = f" That op reaches {share(row['peak_share'])} of the {_roof(row)}."
    if row["peak_share"] < POOR_SHARE:
        return rate, _remedy(row)
    return rate, "It is well tuned, so only less work or a lower precision will help."


def _roof(row: bounds.Row) -> str:
    return f"{row['precision']} peak" if row["bound"] == "compute" else "memory bandwidth"


def _remedy(row: bounds.Row) -> str:
    if row["family"] == "convolution":
        return "Try channels_last and torch.backends.cudnn.benchmark = True."
    if row["family"] == "attention":
        return "Try another attention backend (torch.nn.attention.sdpa_kernel)."
    if row["family"] == "product":
        return "Use larger sizes that are multiples of 64, or torch.compile's max-autotune."
    return "Make its inputs contiguous and of one type, or fuse it with torch.compile."
