"""The GPU work on the path, held against the device's roofline.

The models of ops are slow to import, so they wait until there is a GPU to hold them against.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from et_engine.analysis.findings.case import HEAVY_SHARE
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.change import HALF, Change
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.practice import PRODUCT, bits_of, either
from et_engine.analysis.roofline.peaks import peaks_of
from et_engine.base.units import duration, share
from et_engine.base.words import counted
from et_engine.model.schema import DEVICE_WORK, among

if TYPE_CHECKING:
    from et_engine.analysis.roofline.bounds import Row

MOST_OPS = 2_000
"""Reading shapes is slow. Of more ops than this, one stretch stands for all, and says so."""
POOR_SHARE = 0.5
"""Of the peak. Well-tuned kernels reach more."""
TUNED_SHARE = 0.7
"""What a fix is taken to reach."""
_TILE = 64
_FEWEST_ROWS = 256  # Of a product, to fill the GPU.
_ON_PATH_SHARE = 0.9
LEAST_GAIN_SHARE = 0.05


def against_roofline(case: Causes) -> Iterator[Finding]:
    peaks = peaks_of(case.trace)
    if peaks.tb_per_s is None or case.running.total < max(1, HEAVY_SHARE * case.length):
        return
    from et_engine.analysis.roofline import bounds, op_work
    from et_engine.analysis.roofline.costs import MATRIX_FAMILIES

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


def _far_from_peak(
    case: Causes, rows: pl.DataFrame, device: str, scale: float
) -> Iterator[Finding]:
    """The cost is the time above what the peak allows."""
    cost = round(scale * int(rows["gain_ns"].sum()))
    if cost < max(1, LEAST_GAIN_SHARE * case.length):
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
        f"`et-tui roofline` lists them. {_remedy(case, worst)}",
        _saving(
            case,
            f"they reach {share(TUNED_SHARE)} of the peak",
            rows,
            time - (time - cost) / TUNED_SHARE,
        ),
    )


def _memory_bound(case: Causes, rows: pl.DataFrame, scale: float) -> Iterator[Finding]:
    """The cost is all their time: fused into a neighbour, such an op is nearly free."""
    cost = round(scale * int(rows["time_ns"].sum()))
    if cost < max(1, HEAVY_SHARE * case.length):
        return
    by_op = rows.group_by("op").agg(pl.sum("time_ns"), pl.col("node").sort_by("time_ns").last())
    top = by_op.sort("time_ns", "op", descending=[True, False]).head(3).rows()
    remedy = "Fuse them with torch.compile"
    if not case.practice.compile:
        remedy = "Bring them inside the compiled code, where they can be fused"
    if top[0][0] == "aten::copy_":
        remedy = f"Look for needless .to(), .contiguous() and .clone(). {remedy}"
    is_wide = (bits_of(rows.sort("time_ns")["dtype"][-1]) or 0) > 16
    yield Finding(
        "memory_bound",
        "Unfused ops spend their time moving memory",
        cost,
        top[0][2],
        "Each reads and writes whole tensors for a few FLOPs: "
        + ", ".join(f"{duration(scale * ns)} in {op}" for op, ns, _ in top)
        + ".",
        f"{remedy}, or keep the tensors in 16 bits." if is_wide else f"{remedy}.",
        _saving(case, "fusing them halves their time", rows, HALF * cost),
    )


def _saving(case: Causes, text: str, rows: pl.DataFrame, saved_ns: float) -> Change:
    """Not every op's shape was read, so the saving is spread over the kernels that these use."""
    ops = case.outermost(np.unique(rows["node"].to_numpy()))
    ids = np.concatenate([np.arange(op, op + case.col.size[op]) for op in ops])
    kernels = case.named_like(ids[among(case.col.kind[ids], DEVICE_WORK)])
    time = case.running.only(kernels(case.running.ids)).total
    return Change(text, events=kernels).scaled(1 - saved_ns / max(1, time))


def against_peak(case: Causes, kernel: int) -> tuple[str, str]:
    """A sentence on how near its peak a kernel's op runs, if that is known; and a suggestion."""
    from et_engine.analysis.roofline.bounds import place_node

    row = place_node(case.trace, kernel)
    is_product = case.is_named(np.array([kernel, case.caller(kernel)]), PRODUCT).any()
    lower = case.practice.lower_precision(case.practice.bits(kernel), bool(is_product))
    if not row or "bound" not in row or row["small"]:
        return "", f"Run it {either('less often', 'on less data', lower and f'in {lower}')}."
    rate = f" That op reaches {share(row['peak_share'])} of the {_roof(row)}."
    if row["peak_share"] < POOR_SHARE:
        return rate, _remedy(case, row)
    return rate, f"It is well tuned, so only {either('less work', lower)} will help."


def _roof(row: "Row") -> str:
    return f"{row['precision']} peak" if row["bound"] == "compute" else "memory bandwidth"


def _remedy(case: Causes, row: "Row") -> str:
    if row["family"] == "convolution":
        return "Try channels_last and torch.backends.cudnn.benchmark = True."
    if row["family"] == "attention":
        return "Try another attention backend (torch.nn.attention.sdpa_kernel)."
    if row["family"] == "product":
        return _for_product(row["shapes"])
    fuse = case.practice.compile and ", or fuse it with torch.compile"
    return f"Check that its inputs are contiguous and of one type{fuse or ''}."


def _for_product(shapes: str) -> str:
    """The last two sizes of each matrix are those that are tiled."""
    each = (dims.split(",") for dims in re.findall(r"\[([\d,]+,\d+)\]", shapes))
    sizes = sorted({int(size) for dims in each for size in dims[-2:]})
    if sizes and sizes[0] < _FEWEST_ROWS:
        return f"A size of {sizes[0]} is too small to fill the GPU: batch more work into each call."
    if odd := [f"{size:,}" for size in sizes if size % _TILE]:
        return f"Pad {' and '.join(odd)} to a multiple of {_TILE}, or tune it with max-autotune."
    return (
        "Its sizes suit the GPU, so look for a better kernel: PYTORCH_TUNABLEOP_ENABLED=1, or "
        "max-autotune. Check too that power or heat is not holding the clock down."
    )
