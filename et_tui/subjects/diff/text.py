"""How a diff is worded, by the command and the screen alike."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from et_engine.analysis.diff import Side, step_change, unlike
from et_engine.analysis.diff.batches import PhaseChange, gap_change, part_changes, phase_changes
from et_engine.analysis.diff.paths import SEPARATOR
from et_engine.base import units
from et_engine.base.text import inert, short_name
from et_engine.model.phases import TRAIN
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

_LONGEST_PATH = 60


def signed(ns: int | None) -> str:
    return ("+" if ns and ns > 0 else "") + units.duration(ns)


def short_path(path: str) -> str:
    """Its end, which is what tells it apart."""
    names = [short_name(name) for name in path.split(SEPARATOR)]
    while len(names) > 2 and len(SEPARATOR.join(names)) > _LONGEST_PATH:
        names[:2] = ["…"] if names[0] == "…" else ["…", names[1]]
    return SEPARATOR.join(names)


def _change(key: str, title: str) -> Column:
    return Column(key, title, signed, width=9)


STATUS = columns.text("status", "", 7)
CALLS = (columns.number("calls_a", "calls A"), columns.number("calls_b", "calls B"))
CHANGE = replace(_change("change_ns", "change"), keep=True)
_TIMES = (columns.time("step_a_ns", "A"), columns.time("step_b_ns", "B"))
_PLACES = (_change("host_change_ns", "on host"), _change("device_change_ns", "on GPU"))
PAIRS = (
    *((a.key, b.key) for a, b in (CALLS, _TIMES, _PLACES)),
    ("tree_a_ns", "tree_b_ns"),
)
"""Columns of which one misleads without the other."""
TREE = (
    replace(_change("tree_change_ns", "change"), keep=True),
    replace(STATUS, key="tree_status"),
    replace(CHANGE, title="its own"),
    columns.time("tree_a_ns", "A"),
    columns.time("tree_b_ns", "B"),
)


def row_columns(by: str, rows: pl.DataFrame, width: int = 34) -> list[Column]:
    """`width` is the least that a name is cut to."""
    name = replace(
        columns.NAME, title=by, width=width, format=short_path if by == "path" else columns.name
    )
    if rows["change_ns"].is_null().all():
        return [name, STATUS, *CALLS]
    on_both = all(rows[column.key].abs().sum() for column in _PLACES)
    return [name, CHANGE, STATUS, *_TIMES, *CALLS, *(_PLACES if on_both else ())]


def facts(row: Mapping[str, Any]) -> str:
    """What a row has that its columns may not show."""
    calls = f"{row['calls_a']:,} → {row['calls_b']:,} calls"
    if row["change_ns"] is None:
        return calls
    totals = " → ".join(units.duration(row[f"total_{side}_ns"]) for side in "ab")
    own = [f"{signed(row[c.key])} {c.title}" for c in _PLACES if row[c.key]]
    noise = [f"noise ±{units.duration(row['noise_ns'])}"] if row["noise_ns"] else []
    return "   ".join([f"in all {calls}, {totals}", *own, *noise])


def caution(a: Side, b: Side) -> str:
    """Why the two may not be comparable; empty if nothing says so."""
    found = "; ".join(f"{each['what']} {each['a']} → {each['b']}" for each in unlike(a, b))
    unalike = found and f"The runs are not alike, so the change may not be the code's: {found}."
    doubts = [
        f"{name} {doubt}, so its times are in doubt."
        for name, side in (("A", a), ("B", b))
        for doubt in side.doubts
        if side.has_times
    ]
    return " ".join([*doubts, unalike]).strip()


def headline(a: Side, b: Side) -> str:
    """What became of the step, and of the gap between steps if that changed too."""
    change, gap = step_change(a, b), gap_change(a, b)
    if not (change and gap and gap.is_notable):
        return _of_step(a, b)
    moved = (
        f"the gap between steps goes from {units.duration(gap.a_ns)} to "
        f"{units.duration(gap.b_ns)}, and a step with its gap from "
        f"{units.duration(gap.with_step_a_ns)} to {units.duration(gap.with_step_b_ns)} "
        f"({gap.percent:+.1f}%)."
    )
    in_gaps = gap.with_step_b_ns - gap.with_step_a_ns - change.change_ns
    if abs(in_gaps) <= max(abs(change.change_ns), change.noise_ns or 0):
        return f"{_of_step(a, b)} Also, {moved}"
    return f"{'Slower' if in_gaps > 0 else 'Faster'}: {moved}"


def _of_step(a: Side, b: Side) -> str:
    change = step_change(a, b)
    if change is None:
        return "An Execution Trace has no times, so only calls are compared."
    what = "step" if a.steady_steps and b.steady_steps else "span"
    if len(phases := phase_changes(a, b)) == 1 and phases[0].phase != TRAIN:
        what = f"{phases[0].phase} step"
    step = what.replace("span", "step")
    if not change.change_ns:
        return f"No change: the {what} takes {units.duration(change.a_ns)} in both."
    percent = "" if change.percent is None else f" ({change.percent:+.1f}%)"
    moved = f"from {units.duration(change.a_ns)} to {units.duration(change.b_ns)}{percent}"
    noise = units.duration(change.noise_ns)
    if change.within_noise:
        return f"Within noise: the {step} goes {moved}, ±{noise} by chance."
    word = "Slower" if change.change_ns > 0 else "Faster"
    if change.noise_ns is None:
        return f"{word}: the {what} goes {moved}. One {what} is too few to show the noise."
    if change.too_few_steps:
        return (
            f"Too few steps to tell: the {step} goes {moved}, over {len(a.steady_steps)} steps of "
            f"A and {len(b.steady_steps)} of B. Record more."
        )
    return f"{word}: the {step} goes {moved}, beyond the noise of ±{noise}."


def where_changed(a: Side, b: Side) -> list[str]:
    """Which phase of serving, or which parts of a training step, changed."""
    phases, found = phase_changes(a, b), []
    if len(phases) > 1:
        found.append("By phase: " + "; ".join(map(_of_phase, phases)) + ".")
    for side in ("host", "device"):
        parts = [each for each in part_changes(a, b) if each.side == side and each.is_notable]
        if parts:
            moves = ", ".join(f"{each.part} {signed(each.change_ns)}" for each in parts)
            found.append(f"By part, on the {side}: {moves}.")
    return found


def _of_phase(change: PhaseChange) -> str:
    times = f"{units.duration(change.a_ns)} to {units.duration(change.b_ns)}"
    percent = f" ({change.change_ns / change.a_ns:+.1%})" if change.a_ns else ""
    return f"{change.phase} goes from {times}{percent}"


def markdown_text(text: str) -> str:
    """Text that stays text in Markdown, with no mention or link made of it."""
    return re.sub(
        r"[\\`*_\[\]<>|&#@~$!]|:(?=/)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", inert(text)
    )


def markdown_table(rows: pl.DataFrame, shown: list[Column]) -> list[str]:
    def cell(column: Column, value: object) -> str:
        text = column.format(value)
        # In a code span nothing is markup, and only these two could end it or the cell.
        code = text[:200].replace("`", "'").replace("\\", "/").replace("|", "\\|")
        return f"`{code}`" if column.flex else text

    lines = [
        [column.title for column in shown],
        [":--" if column.align == "left" else "--:" for column in shown],
        *([cell(column, row[column.key]) for column in shown] for row in rows.to_dicts()),
    ]
    return ["| " + " | ".join(line) + " |" for line in lines]
