"""Print results as a table, as JSON or as CSV. Text from a trace stays text in each."""

import json
import math
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from et_engine.base.text import inert
from et_tui.toolkit.columns import Column, present

if TYPE_CHECKING:
    import polars as pl

_PIPED_WIDTH = 140
_WIDEST_PARAGRAPH = 100
_ENOUGH_FOR_A_NAME = 50
_FORMULA = r"^[=+\-@\t\r]"


def warn(text: str) -> None:
    click.echo(f"et-tui: warning: {inert(text)}", err=True)


@dataclass(frozen=True)
class Output:
    """The form in which the user asked for results."""

    as_json: bool = False
    as_csv: bool = False
    ascii_only: bool = False

    @property
    def as_text(self) -> bool:
        return not (self.as_json or self.as_csv)

    def rows(
        self, frame: "pl.DataFrame", columns: Iterable[Column], if_empty: str = "", **keys: Any
    ) -> None:
        """Print a frame in the form asked for. JSON has all its columns as `rows`, and `keys`."""
        if self.as_json:
            self.json({**keys, "rows": frame})
        elif self.as_csv:
            self.csv(frame)
        elif frame.is_empty():
            self.line(if_empty or "Nothing in this scope.")
        else:
            self.table(frame, columns)

    def json(self, value: Any) -> None:
        """Print JSON, in which a frame becomes a list of objects. All but ASCII is escaped."""
        click.echo(json.dumps(value, default=_jsonable))

    def csv(self, frame: "pl.DataFrame") -> None:
        import polars as pl

        def harmless(column: pl.Series) -> pl.Series:
            if column.dtype.is_nested():
                cells = [json.dumps(cell, default=_jsonable) for cell in column.to_list()]
                return pl.Series(column.name, cells, pl.String)
            if column.dtype == pl.Duration:  # Polars writes none to CSV.
                return column.dt.to_string()
            if column.dtype != pl.String:
                return column
            texts = column.drop_nulls().unique().to_list()
            column = column.replace(texts, [inert(text) for text in texts]) if texts else column
            return column.str.replace(_FORMULA, "'$0")  # A spreadsheet would run it.

        click.echo(pl.DataFrame([harmless(column) for column in frame]).write_csv(), nl=False)

    def line(self, text: str = "", *, bold: bool = False) -> None:
        """Print a line of plain text, which may hold text from a trace."""
        text = inert(text)
        if self.ascii_only or "utf" not in (sys.stdout.encoding or "").lower():
            from et_tui.toolkit.widgets.glyphs import to_ascii

            text = to_ascii(text)
        click.secho(text, bold=bold or None)

    def paragraph(self, text: str, lead: str = "", *, bold: bool = False) -> None:
        """Print wrapped text. Its first line follows `lead`, and the rest are indented as far."""
        from et_tui.toolkit.widgets.lines import wrap

        width = min(shutil.get_terminal_size((_WIDEST_PARAGRAPH, 0)).columns, _WIDEST_PARAGRAPH)
        for line in wrap(text, width - len(lead)):
            self.line(lead + line, bold=bold)
            lead = " " * len(lead)

    def table(self, frame: "pl.DataFrame", columns: Iterable[Column]) -> None:
        """Print those of `columns` that the frame has. The flexible ones are cut to fit."""
        from rich.cells import cell_len

        from et_tui.toolkit.widgets.lines import cut

        shown = present(columns, frame.columns)
        cells = [[c.title, *map(c.format, frame[c.key].to_list())] for c in shown]
        widths = [max(map(cell_len, column)) for column in cells]
        room = shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns
        for at in reversed([at for at, column in enumerate(shown) if column.spare]):
            needs = [
                min(width, _ENOUGH_FOR_A_NAME) if column.flex else width
                for column, width in zip(shown, widths, strict=True)
            ]
            if sum(needs) + 2 * (len(needs) - 1) > room:
                del shown[at], cells[at], widths[at]
        for at in sorted(range(len(shown)), key=lambda at: -widths[at]):
            if shown[at].flex:
                excess = sum(widths) + 2 * (len(widths) - 1) - room
                widths[at] = max(min(widths[at], shown[at].width), widths[at] - max(0, excess))

        def fitted(cell: str, column: Column, width: int) -> str:
            spare = width - cell_len(cell)
            if spare < 0:
                return cut(cell, width)
            return cell + " " * spare if column.align == "left" else " " * spare + cell

        for number, row in enumerate(zip(*cells, strict=True)):
            self.line("  ".join(map(fitted, row, shown, widths)).rstrip(), bold=number == 0)


def _finite(value: Any) -> Any:
    """With null for each NaN and infinity, which JSON lacks."""
    if isinstance(value, list):
        return [_finite(item) for item in value]
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _jsonable(value: Any) -> Any:
    from decimal import Decimal

    import polars as pl

    if isinstance(value, pl.DataFrame):
        floats = pl.selectors.float()
        rows = value.with_columns(pl.when(floats.is_finite()).then(floats)).to_dicts()
        nested = [key for key, dtype in value.schema.items() if dtype.is_nested()]
        return (
            [row | {key: _finite(row[key]) for key in nested} for row in rows] if nested else rows
        )
    if isinstance(value, Decimal):  # As SQL gives for `dur_ns / 1000.0`.
        return float(value)
    return value.item() if hasattr(value, "item") else str(value)
