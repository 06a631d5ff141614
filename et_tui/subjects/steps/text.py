"""The bars, columns and sentences that the command, the pane and the report share."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from rich.style import Style

from et_engine.analysis.steps.parts import ON_DEVICE, ON_HOST
from et_engine.base import units
from et_engine.base.words import counted
from et_engine.model.phases import TRAIN
from et_engine.model.serving import DECODE, PREFILL
from et_tui.toolkit import columns, theme
from et_tui.toolkit.widgets.bars import stacked
from et_tui.toolkit.widgets.lines import Line, Span, flowed

Row = Mapping[str, Any]

FILLS: dict[str, Span] = {
    "data": (theme.MEMORY_FILL, theme.MEMORY),
    "forward": (theme.COMPUTE_FILL, theme.COMPUTE),
    "backward": ("▆", theme.ACCENT),
    "recompute": ("╱", theme.COMPUTE),
    "optimizer": (theme.HOST_FILL, theme.HOST),
    "communication": (theme.COMM_FILL, theme.COMM),
    "other": ("╌", theme.PLAIN),
    "idle": (theme.IDLE_FILL, theme.IDLE),
}
_NOTED = (
    "outlier",
    "is_finished",
    "accumulates",
    "micro_batches",
    "compile_ns",
    "profiler_ns",
    "period_ns",
)
_NOTABLE = 0.05  # Of a step.
_PHASE_STYLES = {PREFILL: theme.ACCENT, DECODE: theme.COMPUTE}

PHASE = columns.text("phase", "phase", 7)
_SPEED = (columns.TFLOPS, columns.fraction("peak_share", "of peak"))
PHASES = (
    PHASE,
    columns.number("steps", "steps"),
    columns.time("p50_ns", "median"),
    columns.time("p99_ns", "p99"),
    columns.Column("tokens_per_s", "tokens/s", units.figure),
    columns.time("gap_ns", "host gap"),
    columns.time("exposed_gap_ns", "exposed"),
    *_SPEED,
)


def phase_style(phase: str | None) -> Style:
    return _PHASE_STYLES.get(phase or "", theme.PLAIN)


def has_device(rows: pl.DataFrame) -> bool:
    return bool(rows[ON_DEVICE["idle"]].is_not_null().any())


def has_host(rows: pl.DataFrame) -> bool:
    return bool(rows[ON_HOST["other"]].is_not_null().any())


def parts_of(row: Row, on_device: bool) -> dict[str, int]:
    """The parts that take any time in a step or a phase."""
    keys = ON_DEVICE if on_device else ON_HOST
    return {part: row[key] for part, key in keys.items() if row[key]}


def bar(row: Row, on_device: bool, longest: int, width: int) -> list[Span]:
    """A step's period against the longest. One that is not divided is drawn whole."""
    cells = min(width, max(1, round(width * (row["period_ns"] or 0) / max(1, longest))))
    parts = [(ns, *FILLS[part]) for part, ns in parts_of(row, on_device).items()]
    return stacked(parts or [(1, theme.COMPUTE_FILL, phase_style(row["phase"]))], cells)


def legend(row: Row, on_device: bool, width: int) -> list[Line]:
    """Each part with its fill and its time."""
    entries: list[Line] = [
        [" ", FILLS[part], f" {part} {units.duration(ns)} "]
        for part, ns in parts_of(row, on_device).items()
    ]
    return flowed(entries, width)


def note(row: Row) -> str:
    """What sets a step apart."""
    words = [row["outlier"]] if row["is_finished"] else ["unfinished"]
    if row["accumulates"]:
        words.append("micro-batch")
    elif (row["micro_batches"] or 0) > 1:
        words.append(counted(row["micro_batches"], "micro-batch", "micro-batches"))
    for key, cause in (("compile_ns", "compiling"), ("profiler_ns", "profiler")):
        if row[key] and row[key] >= _NOTABLE * row["period_ns"]:
            words.append(f"{cause} {units.duration(row[key])}")
    return ", ".join(filter(None, words))


def with_notes(rows: pl.DataFrame) -> pl.DataFrame:
    facts = rows.select(_NOTED)
    return rows.with_columns(
        note=pl.Series(map(note, facts.iter_rows(named=True)), dtype=pl.String)
    )


def step_columns(rows: pl.DataFrame, on_device: bool) -> list[columns.Column]:
    """For rows `with_notes`. Those that would be blank are left out."""
    keys = ON_DEVICE if on_device else ON_HOST
    shown = [
        *([columns.RANK] if rows["rank"].n_unique() > 1 else []),
        PHASE,
        columns.number("requests", "requests"),
        columns.number("tokens", "tokens"),
        columns.time("period_ns", "period"),
        *(columns.time(key, part.replace("communication", "comm")) for part, key in keys.items()),
        *([] if TRAIN in rows["phase"] else [columns.time("gap_ns", "gap before")]),
        columns.text("note", "note"),
    ]
    return [columns.STEP, *(each for each in shown if any(rows[each.key].to_list()))]


def phase_columns(phases: pl.DataFrame) -> list[columns.Column]:
    """The gap is a server's: a training step runs on to the next."""
    hidden = {"gap_ns"} if TRAIN in phases["phase"] else set()
    if hidden or phases["gap_ns"].equals(phases["exposed_gap_ns"]):
        hidden.add("exposed_gap_ns")
    known = (c for c in PHASES[1:] if c.key not in hidden and phases[c.key].is_not_null().any())
    return [PHASE, *known]


def phase_lines(phases: pl.DataFrame) -> list[Line]:
    """The table of phases, for a pane."""
    first, *rest = phase_columns(phases)
    room = max(len(first.format(each)) for each in [first.title, *phases["phase"]])

    def line(name: str, cells: list[str]) -> str:
        return f" {name:<{room}}" + "".join(f"{cell:>10}" for cell in cells)

    return [
        [(line(first.title, [c.title for c in rest]), theme.DIM)],
        *(
            [line(first.format(row["phase"]), [c.format(row[c.key]) for c in rest])]
            for row in phases.iter_rows(named=True)
        ),
    ]
