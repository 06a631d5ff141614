"""The map of the segments."""

from collections.abc import Sequence

import polars as pl

from et_engine.analysis.snapshot.segments import SegmentMap
from et_engine.base import units
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.grid import Row
from et_tui.toolkit.widgets.lines import Line, joined, notice, spread
from et_tui.toolkit.widgets.rows import Rows

_ORDERS = {"free_bytes": "most free first", "bytes": "largest first", "address": "by address"}
_LEFT = 39  # Cells before the map.


class SegmentRows(Rows):
    """A row for each segment, drawn from its first byte to its last."""

    def __init__(self) -> None:
        super().__init__()
        self._map: SegmentMap | None = None
        self._rows = pl.DataFrame()
        self._order = "free_bytes"

    @property
    def count(self) -> int:
        return len(self._rows)

    def show(self, found: SegmentMap) -> None:
        self._map, descending = found, self._order != "address"
        self._rows = found.segments.sort(self._order, descending=descending, maintain_order=True)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if not self.count:
            return notice("The allocator holds no segment now.", width)
        visible = self.visible(height - 1)
        titles = f" {'pool':<8}{'size':>9}{'free':>10}{'largest':>10} █ in use ▒ some ░ free"
        lines: list[Line] = [
            spread([(titles, theme.DIM)], [(f"{_ORDERS[self._order]} ", theme.DIM)], width)
        ]
        for at, row in zip(
            visible, self._rows[visible.start : visible.stop].to_dicts(), strict=True
        ):
            lines.append(self._line(row, at == self.cursor, max(1, width - _LEFT - 1)))
        row = self._rows.row(self.cursor, named=True)
        facts = f" At {row['address']:#x} · stream {row['stream']:#x} · blocks: "
        facts += f"{row['blocks']:,} in use, {row['free_blocks']:,} free"
        return [*lines, [(facts + (" · expandable" if row["is_expandable"] else ""), theme.DIM)]]

    @key("o", "Sort another way", hint="sort", when=lambda self: self.count)
    def sort_by_next(self) -> None:
        orders = list(_ORDERS)
        self._order = orders[(orders.index(self._order) + 1) % len(orders)]
        if self._map:
            self.show(self._map)
        self.go(0)

    def _line(self, row: Row, has_cursor: bool, cells: int) -> Line:
        assert self._map
        sizes = (units.size(row[key]) for key in ("bytes", "free_bytes", "largest_free_bytes"))
        label = " {:<8}{:>9}{:>10}{:>10}".format(row["pool"], *sizes)
        pieces = [
            (theme.IDLE_FILL, theme.DIM)
            if not part
            else ("█" if part > 0.99 else "▒", theme.MEMORY)
            for part in self._map.filled(row["address"], row["bytes"], cells)
        ]
        return [(label, theme.CURSOR if has_cursor else theme.PLAIN), " ", *joined(pieces)]
