"""Quantities drawn with block characters."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.style import Style

from et_tui.toolkit.widgets.lines import Span

if TYPE_CHECKING:
    import polars as pl

_WIDTHS = " ▏▎▍▌▋▊▉"
_HEIGHTS = " ▁▂▃▄▅▆▇█"


def bar(fraction: float, width: int) -> str:
    """`width` cells, filled from the left to an eighth of a cell."""
    eighths = round(min(1.0, max(0.0, fraction)) * width * 8) if math.isfinite(fraction) else 0
    full, part = divmod(eighths, 8)
    return ("█" * full + _WIDTHS[part].strip()).ljust(width)


def full_scale(amounts: "pl.Series") -> int:
    """What fills a bar: the largest, but not so much that a rare outlier flattens the rest."""
    largest, usual = (int(amounts.quantile(share, "higher") or 0) for share in (1.0, 0.9))
    return min(largest, 2 * usual)


def level(fraction: float) -> str:
    """One cell, filled from the bottom. Anything above 0 shows."""
    return _HEIGHTS[math.ceil(min(1.0, fraction) * 8)] if fraction > 0 else " "


def sparkline(values: Iterable[float], top: float) -> str:
    """A cell for each value, full at `top`."""
    return "".join(level(value / top) if top else " " for value in values)


def stacked(parts: Sequence[tuple[float, str, Style]], width: int) -> list[Span]:
    """`width` cells shared among `(amount, fill character, style)` parts."""
    total = sum(amount for amount, _, _ in parts)
    spans: list[Span] = []
    so_far, drawn = 0.0, 0
    for amount, fill, style in parts:
        so_far += amount
        edge = round(width * so_far / total) if total else 0
        spans.append((fill * (edge - drawn), style))
        drawn = edge
    return spans
