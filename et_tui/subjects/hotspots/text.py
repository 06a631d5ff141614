"""The columns that the pane and the command share."""

import polars as pl

from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column


def filled(frame: pl.DataFrame, ranked: str | None) -> list[Column]:
    """The `ranked` column and those that say something: not all 0, nor self time over again."""

    def says_something(key: str) -> bool:
        values = frame[key].drop_nulls()
        if key == "critical_ns" and _is_all_on_path(frame):
            return False
        return bool((values != 0).any()) if values.dtype.is_numeric() else len(values) > 0

    present = columns.present(columns.HOTSPOTS, frame.columns)
    return [column for column in present if column.key == ranked or says_something(column.key)]


def _is_all_on_path(frame: pl.DataFrame) -> bool:
    return "self_ns" in frame and frame["critical_ns"].equals(frame["self_ns"])
