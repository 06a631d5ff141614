"""A frame of any length as a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import polars as pl

from et_tui.toolkit import theme
from et_tui.toolkit.columns import Column, present
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.grid import Grid, GridRow, Row
from et_tui.toolkit.widgets.lines import Line, notice
from et_tui.toolkit.widgets.rows import Rows

__all__ = ["GridRow", "Row", "RowSource", "Table"]

_AHEAD = 64  # rows


class RowSource(Protocol):
    """A Polars frame, or anything else that can hand over a few of its rows as one."""

    @property
    def columns(self) -> list[str]: ...

    def __len__(self) -> int: ...

    def slice(self, offset: int, length: int) -> pl.DataFrame: ...


def by_kind(row: Row) -> GridRow:
    """The usual look of a row: its name in the colour of its `kind`, if it has one."""
    return GridRow(row, theme.of_kind(row.get("kind")))


class Table(Rows):
    """Shows those of its columns that the frame has. The callbacks get all of a row's values."""

    def __init__(
        self,
        *columns: Column,
        on_open: Callable[[Row], object] | None = None,
        on_move: Callable[[Row], object] | None = None,
        look: Callable[[Row], GridRow] = by_kind,
        sortable: bool = True,
        pairs: Sequence[tuple[str, str]] = (),
    ) -> None:
        super().__init__()
        self.columns: Sequence[Column] = columns
        self.on_open, self.on_move, self.look = on_open, on_move, look
        self._sortable, self._pairs = sortable, pairs
        self._given: RowSource = pl.DataFrame()
        self._source: RowSource = self._given
        self._grid = self._given_grid = Grid(())
        self._if_empty = ""
        self._fetched: tuple[range, list[Row]] | None = None

    def show(
        self,
        source: RowSource,
        *,
        columns: Sequence[Column] | None = None,
        sorted_by: str | None = None,
        if_empty: str = "Nothing to show.",
        cursor: int = 0,
    ) -> None:
        """Replace the rows. `sorted_by` names the column that they are already sorted by."""
        self.columns = self.columns if columns is None else columns
        shown = present(self.columns, source.columns)
        largest = {}
        if isinstance(source, pl.DataFrame):
            largest = {c.key: source.select(pl.max(c.key)).item() for c in shown if c.bar}
        self._source = self._given = source
        self._grid = self._given_grid = Grid(shown, sorted_by, largest, self._pairs)
        self._if_empty, self._fetched = if_empty, None
        self.cursor = max(0, min(cursor, len(source) - 1))

    @property
    def count(self) -> int:
        return len(self._source)

    @property
    def row(self) -> Row | None:
        """The values under the cursor."""
        return self._rows(range(self.cursor, self.cursor + 1))[0] if self.count else None

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if not self.count:
            return notice(self._if_empty, width)
        visible = self.visible(height)
        rows = [self.look(row) for row in self._rows(visible)]
        return self._grid.draw(rows, width, self.cursor - visible.start, self.focused)

    def moved(self) -> None:
        if self.on_move and (row := self.row):
            self.on_move(row)

    @key("enter", "Open this row", hint="open", when=lambda self: self.on_open and self.count)
    def activate(self) -> None:
        if self.on_open and (row := self.row):
            self.on_open(row)

    @key("o", "Sort by the next column", hint="sort", when=lambda self: self._sort_keys())
    def sort_by_next(self) -> None:
        assert isinstance(self._given, pl.DataFrame)
        keys, now = self._sort_keys(), self._grid.sorted_by
        after = keys.index(now) + 1 if now in keys and self._source is not self._given else 0
        if after == len(keys):
            self._source, self._grid = self._given, self._given_grid
        else:
            self._source = self._given.sort(
                keys[after], descending=True, nulls_last=True, maintain_order=True
            )
            self._grid = replace(self._grid, sorted_by=keys[after])
        self._fetched = None
        self.go(0)

    def copy_text(self) -> str | None:
        row = self.row
        if row is None:
            return None
        return str(row.get("name") or "\t".join(str(row[c.key]) for c in self._grid.columns))

    def _rows(self, wanted: range) -> list[Row]:
        """These rows' values. Their neighbours are fetched with them, for the next keys."""
        held, rows = self._fetched or (range(0), [])
        if wanted.start not in held or wanted.stop - 1 not in held:
            held = range(max(0, wanted.start - _AHEAD), wanted.stop + _AHEAD)
            rows = [*self._source.slice(held.start, len(held)).to_dicts()]
            self._fetched = held, rows
        return rows[wanted.start - held.start : wanted.stop - held.start]

    def _sort_keys(self) -> list[str]:
        if not (self._sortable and self.count > 1 and isinstance(self._given, pl.DataFrame)):
            return []
        schema, first = self._given.schema, self._given_grid.sorted_by
        return [c.key for c in self._grid.columns if schema[c.key].is_numeric() and c.key != first]
