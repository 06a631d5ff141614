"""A time axis."""

import math
from functools import lru_cache

from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Span, joined

_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"), (1, "ns"))
_APART = 14  # Cells between ticks, at least.


@lru_cache(maxsize=8)
def ruler(start: int, end: int, width: int, stressed: range = range(0)) -> list[Span]:
    """A rule from `start` to `end` nanoseconds with round times on it, heavy over `stressed`."""
    least = max(1.0, (end - start) * _APART / width)
    power = 10 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    unit, name = next((unit, name) for unit, name in _UNITS if unit <= max(abs(end), 1))
    decimals = max(0, math.ceil(math.log10(unit / step)))
    chars = ["─"] * width
    free = 0
    for tick in range(-(-start // step) * step, end, step):
        at = (tick - start) * width // (end - start)
        label = f"┬{tick / unit:.{decimals}f} {name} " if tick else "┬0 "
        if free <= at <= width - len(label):
            free = at + len(label)
            chars[at:free] = label
    return joined(
        (char.replace("─", "━").replace(" ", "━"), theme.TITLE)
        if at in stressed
        else (char, theme.DIM)
        for at, char in enumerate(chars)
    )
