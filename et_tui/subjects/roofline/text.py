"""The roofline's columns and sentences, and how peaks are typed."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.base.text import short_shapes
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.roofline.bounds import Roofline

NOTHING = "No op in this scope has both a FLOP model and a time."


def label(name: str | None) -> str:
    return short_shapes(columns.plain(name))


_COLUMNS = (
    Column("name", "op and shapes", label, "left", width=24, flex=1, keep=True),
    columns.time("gain_ns", "to gain"),
    columns.time("time_ns", "time"),
    columns.fraction("peak_share", "of peak"),
    columns.text("bound", "bound", 7),
    columns.TFLOPS,
    columns.TBS,
    columns.CALLS,
    columns.INTENSITY,
)


def columns_of(rows: "pl.DataFrame") -> list[Column]:
    """The columns that have something in them."""
    return [column for column in _COLUMNS if rows[column.key].is_not_null().any()]


def headline(result: "Roofline") -> list[str]:
    """The device and its peaks, then what the rows add up to."""
    peaks = result.peaks
    figures = [f"{peak:g} TFLOP/s in {precision}" for precision, peak in result.roofs.items()]
    figures += [f"{peaks.tb_per_s:g} TB/s"] if peaks.tb_per_s else []
    lines = [f"{peaks.name}: {', '.join(figures) or 'peaks unknown'}"]
    if result.time_ns:
        whole = max(result.whole_ns, result.time_ns)
        lines.append(
            f"{amount(result.flops)} in {units.duration(result.time_ns)}; "
            f"{units.share(result.time_ns / whole)} of the time is modelled"
        )
    return lines


def amount(flops: int) -> str:
    """`74.0 MFLOP`."""
    text = units.flops(flops)
    return f"{text}FLOP" if " " in text else f"{text} FLOP"


def work(row: Mapping[str, Any]) -> str:
    """What one call has to do."""
    if not row["flops"]:
        return units.size(row["bytes"])
    intensity = units.figure(row.get("intensity"))
    return f"{amount(row['flops'])}, {units.size(row['bytes'])}, {intensity} FLOP/B"


def rate(row: Mapping[str, Any]) -> str:
    """How fast it did it: in FLOPs for a matrix op, unless memory is what bounds it."""
    in_bytes = row.get("bound") == "memory" or row["family"] in ("elementwise", "normalisation")
    key, unit = ("tb_per_s", "TB/s") if in_bytes else ("tflops_per_s", "TFLOP/s")
    text = f"{units.figure(row[key])} {unit}"
    if row.get("peak_share") is None:
        return text
    peak = "memory" if in_bytes else row["precision"]
    small = ", too small to fill the device" * row["small"]
    return f"{text}, {units.share(row['peak_share'])} of the {peak} peak{small}"


def parse_tflops(texts: Iterable[str]) -> dict[str, float]:
    """Read `800` or `bf16=800`, as `Peaks.overridden` takes them."""
    from et_engine.analysis.roofline.peaks import PRECISIONS

    found = {}
    for text in texts:
        precision, _, figure = text.rpartition("=")
        if precision and precision not in PRECISIONS:
            raise TraceError(f"{precision!r} is no precision.", f"Use {', '.join(PRECISIONS)}.")
        found[precision or "all"] = parse_peak(figure)
    return found


def parse_peak(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 1e-6 <= value <= 1e9:
        raise TraceError(f"{text!r} cannot be a peak.", "Give a positive number, such as 3.35.")
    return value
