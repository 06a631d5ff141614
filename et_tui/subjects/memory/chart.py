"""Allocated bytes, solid, under reserved ones, shaded."""

from et_engine.arrays.types import Ints
from et_engine.base import units
from et_tui.toolkit import theme
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, Span, joined

AXIS = 10
"""Cells left of the chart."""


def chart(allocated: Ints, reserved: Ints, top: int, height: int) -> list[Line]:
    """A column for each value, full at `top`."""
    used, held = allocated * height / top, reserved * height / top
    lines: list[Line] = []
    for row in reversed(range(height)):
        pieces: list[Span] = [
            (bars.level(one), theme.MEMORY)
            if one > 0 or other < 0.5
            else (theme.IDLE_FILL, theme.DIM)
            for one, other in zip((used - row).tolist(), (held - row).tolist(), strict=True)
        ]
        label = units.size(top) if row == height - 1 else "" if row else "0"
        lines.append([(f"{label:>{AXIS}} ", theme.DIM), *joined(pieces)])
    return lines
