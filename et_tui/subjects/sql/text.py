"""Columns for a frame that a user's query made, of which only names and types are known."""

from typing import TYPE_CHECKING, Any

from et_engine.base import units
from et_engine.base.text import inert
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

if TYPE_CHECKING:
    import polars as pl

_SAMPLED = 200  # Rows from which widths are judged.
_NARROWEST = 16  # Cells that long text is cut to when room is short.


def columns_for(frame: "pl.DataFrame") -> list[Column]:
    """A column named `*_ns` shows as a time, unless it is a moment, whose every digit counts."""
    return [_column(values) for values in frame.head(_SAMPLED)]


def _column(values: "pl.Series") -> Column:
    key, title = values.name, inert(values.name)
    if values.dtype.is_numeric():
        is_moment = key in ("start_ns", "end_ns", "time_ns")
        if key.endswith("_ns") and not is_moment and not values.dtype.is_decimal():
            return columns.time(key, title)
        return Column(key, title, _figure if values.dtype.is_float() else columns.plain, width=2)
    shown = columns.name if key == "name" and values.dtype.to_python() is str else columns.plain
    longest = max(len(text) for text in [title, *map(shown, values.to_list())])
    return Column(key, title, shown, "left", min(longest, _NARROWEST), longest // _NARROWEST)


def _figure(value: Any) -> str:
    return (
        units.UNKNOWN
        if value is None
        else f"{value:.0f}"
        if 1e5 < abs(value) < 1e15
        else f"{value:g}"
    )
