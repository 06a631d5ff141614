"""Where things go on a roofline plot, whatever it is drawn with."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from et_engine.analysis.roofline.bounds import Roofline

_MOST_POINTS = 300
_MOST_DECADES = 6


class Axis(NamedTuple):
    """A logarithmic axis, from one power of ten to another."""

    low: float
    high: float

    def share(self, value: float) -> float:
        """How far along `value` lies: from 0 to 1 if it is on the axis."""
        return (math.log10(value) - self.low) / (self.high - self.low)

    def value(self, share: float) -> float:
        return float(10 ** (self.low + share * (self.high - self.low)))

    def ticks(self) -> list[tuple[float, str]]:
        """Each power of ten, as its share and its label."""
        powers = range(math.ceil(self.low), math.floor(self.high) + 1)
        return [
            (self.share(10.0**n), f"{10 ** (n - 3)}k" if n > 2 else f"{10.0**n:g}") for n in powers
        ]


class Point(NamedTuple):
    name: str
    x: float
    y: float
    """Shares of the axes. One that lies beyond them is drawn on the edge."""
    bound: str | None
    weight: float
    """Its time against the longest row's."""


@dataclass(frozen=True)
class Chart:
    """FLOP/B across, TFLOP/s up."""

    x: Axis
    y: Axis
    points: list[Point]
    """Longest first. Rows with no FLOPs, such as copies, have none."""
    tb_per_s: float | None
    roofs: dict[str, float]
    """The compute peaks that the rows are held against, by precision."""

    def roof(self, peak: float, x: float) -> float:
        """The height of one roof at a share of the width."""
        assert self.tb_per_s
        return self.y.share(min(peak, self.tb_per_s * self.x.value(x)))

    def ridge(self, peak: float) -> float:
        """The share of the width at which one roof turns flat."""
        assert self.tb_per_s
        return self.x.share(peak / self.tb_per_s)


def chart_of(result: "Roofline") -> Chart | None:
    """None if no row has both FLOPs and bytes."""
    rows = result.rows.filter(result.rows["intensity"] > 0)
    rows = rows.sort("time_ns", descending=True, maintain_order=True)
    if rows.is_empty():
        return None
    peaks, longest = result.peaks, rows["time_ns"][0]
    roofs = result.roofs if peaks.tb_per_s else {}
    main = rows.filter(rows["time_ns"] * 30 >= longest)  # The axes are fitted to these.
    ridges = [peak / (peaks.tb_per_s or 1) for peak in roofs.values()]
    x = _axis([*main["intensity"], *ridges], 0.2, 0.8)
    y = _axis([*main["tflops_per_s"], *roofs.values()], 0.3, 0.45)
    points = [
        Point(name, _inside(x.share(across)), _inside(y.share(up)), bound, time / longest)
        for name, across, up, bound, time in rows.head(_MOST_POINTS)
        .select("name", "intensity", "tflops_per_s", "bound", "time_ns")
        .rows()
    ]
    return Chart(x, y, points, peaks.tb_per_s, roofs)


def _axis(values: list[float], below: float, above: float) -> Axis:
    high = math.log10(max(values)) + above
    low = min(math.log10(min(values)) - below, high - 2)
    return Axis(max(low, high - _MOST_DECADES), high)


def _inside(share: float) -> float:
    return min(1, max(0, share))
