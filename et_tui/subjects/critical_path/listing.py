"""A path as a table under its split and its notes. The tab and the screen both show this."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from et_engine.analysis.critical_path import CriticalPath
from et_engine.base import units
from et_tui.subjects.critical_path import text as path_text
from et_tui.toolkit import theme
from et_tui.toolkit.columns import Column
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, Span, cut, paragraph, width_of, wrap
from et_tui.toolkit.widgets.table import GridRow, Row, Table
from et_tui.toolkit.widgets.view import View

_VIEWS = {"op": "by op", "name": "by event", "time": "in time order"}
_ROOMY = 14  # Lines that the table keeps before notes get more than one.


class PathListing(NamedTuple):
    rows: pl.DataFrame
    columns: Sequence[Column]
    status: str
    kinds: list[tuple[str, int]]
    notes: list[str]


def listing_of(path: CriticalPath, by: str) -> PathListing:
    status = f"{units.duration(path.length_ns)} · {_VIEWS[by]}"
    rows, shown = path_text.listing(path, by)
    return PathListing(rows, shown, status, path_text.kinds(path), path.warnings)


def view_after(by: str) -> str:
    views = list(_VIEWS)
    return views[(views.index(by) + 1) % len(views)]


class ListingView(View):
    """`more` ends notes that were cut short."""

    def __init__(
        self,
        more: str = "",
        on_open: Callable[[Row], object] | None = None,
        on_move: Callable[[Row], object] | None = None,
    ) -> None:
        self.body = self.table = Table(on_open=on_open, on_move=on_move, look=_look)
        self.estimate = ""
        """The last what-if, in words."""
        self._more = more
        self._kinds: list[tuple[str, int]] = []
        self._notes: list[str] = []
        self._above = 0  # Lines drawn above the table.

    def show(self, listing: PathListing) -> None:
        self._kinds, self._notes = listing.kinds, listing.notes
        self.table.show(
            listing.rows,
            columns=path_text.filled(listing.columns, listing.rows),
            sorted_by="critical_ns" if "critical_ns" in listing.rows else None,
            if_empty="This scope takes no time.",
        )

    def draw(self, width: int, height: int) -> Sequence[Line]:
        above: list[Line] = []
        if self._kinds:
            if height >= _ROOMY:
                above.append(_bar(self._kinds, width))
            above.append(_legend(self._kinds, width))
        if self.estimate:
            above += paragraph(self.estimate, width, theme.ACCENT)[:2]
        notes = [line for note in self._notes for line in wrap(note, width - 2)]
        if len(notes) > (most := max(1 if self._kinds else 2, height - _ROOMY)):
            last = cut(notes[most - 1] + "…", width - 2 - len(self._more))
            notes[most - 1 :] = [last + self._more]
        above += [[" ", (line, theme.WARNING)] for line in notes]
        self._above = len(above)
        return [*above, *super().draw(width, height - len(above))]

    def click(self, x: int, y: int, double: bool) -> None:
        super().click(x, y - self._above, double)


def _look(row: Row) -> GridRow:
    kind = row.get("kind", "cpu")
    return GridRow(row, theme.PLAIN if kind == "cpu" else path_text.LOOKS[kind][1])


def _bar(kinds: list[tuple[str, int]], width: int) -> Line:
    return [" ", *bars.stacked([(ns, *path_text.LOOKS[kind]) for kind, ns in kinds], width - 2)]


def _legend(kinds: list[tuple[str, int]], width: int) -> Line:
    """As many of the kinds as fit."""
    total = sum(ns for _, ns in kinds)
    line: list[str | Span] = []
    for kind, ns in kinds:
        entry: Line = [" ", path_text.LOOKS[kind], f" {units.share(ns / total)} {kind} "]
        if width_of([*line, *entry]) > width + 1:
            break
        line += entry
    return line
