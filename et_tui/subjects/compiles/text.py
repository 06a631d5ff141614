"""The columns and notes that the command and the pane share."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from et_engine.base import units
from et_engine.base.words import spell
from et_tui.toolkit import columns

if TYPE_CHECKING:
    import polars as pl

NOTHING = "Nothing was compiled, and no compiled code ran, in this scope."


def _steps(numbers: Iterable[int] | None) -> str:
    steps = [] if numbers is None else list(numbers)
    return spell("step", steps).partition(" ")[2] if steps else units.UNKNOWN


COLUMNS = (
    replace(columns.text("name", "function", 14, flex=1), keep=True),
    columns.number("compiles", "compiles"),
    columns.number("recompiles", "again", 5),
    replace(columns.time("compile_ns", "time"), keep=True),
    columns.Column("steps", "in steps", _steps, "left", width=9),
    columns.number("breaks", "breaks"),
    columns.number("runs", "runs", 5),
    columns.Column("frame", "frame", width=5),
)


def lacks_lines(frames: "pl.DataFrame") -> bool:
    return not frames.is_empty() and frames["function"].is_null().all()
