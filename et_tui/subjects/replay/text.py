"""How runs read, in print and on the screen."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from et_engine.base import units
from et_engine.replay.protocol import PAGE_FAULTS
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

if TYPE_CHECKING:
    import polars as pl

    from et_engine.replay.run import RunHeading

OPS_ONLY = "Python and autograd are left out"


def times(ratio: float | None) -> str:
    return units.UNKNOWN if ratio is None else f"{units.figure(ratio)}×"


_RATIO = Column("ratio", "ratio", times, width=6)
_OPS = (
    replace(columns.NAME, flex=2),
    replace(columns.time("median_ns", "replayed"), keep=True),
    columns.time("recorded_ns", "recorded"),
    _RATIO,
    columns.number("calls", "calls", 5),
    columns.RANK,
    columns.text("status", "status", 11),
    columns.time("spread_ns", "spread"),
    columns.text("reason", "reason", 20, flex=3),
)
RUNS = (
    columns.text("id", "run", 8),
    Column("created", "when", lambda text: when(datetime.fromisoformat(text)), "left", 12),
    columns.text("trace", "trace", 12, flex=1),
    columns.text("selection", "selection", 12, flex=1),
    columns.text("device", "device", 6),
    columns.number("ran", "ran"),
    columns.number("selected", "of"),
    columns.time("median_ns", "median"),
    columns.time("spread_ns", "spread"),
    _RATIO,
)
COMPARISON = (
    replace(columns.NAME, width=14),
    replace(columns.time("a_ns", "A"), keep=True),
    replace(columns.time("b_ns", "B"), keep=True),
    replace(_RATIO, title="B/A"),
    columns.time("change_ns", "change"),
    columns.number("calls_a", "calls A"),
    columns.number("calls_b", "calls B"),
)


def op_columns(rows: "pl.DataFrame") -> Sequence[Column]:
    """Those that have something to tell about these rows of a run."""
    dull = {key for key in ("recorded_ns", "ratio", "spread_ns") if rows[key].count() == 0}
    dull |= {"rank"} if "rank" in rows and rows["rank"].n_unique() == 1 else set()
    dull |= {"status"} if (rows["status"] == "ran").all() else set()
    dull |= {"reason"} if (rows["reason"] == "").all() else set()
    return [column for column in _OPS if column.key in rows and column.key not in dull]


def when(created: datetime) -> str:
    return created.astimezone().strftime("%b %d %H:%M")


def timing(run: "RunHeading") -> str:
    """`12.3 ms ± 0.2 ms`: the median and the spread of a pass."""
    if run.median_ns is None:
        return "nothing ran"
    spread = "" if run.spread_ns is None else f" ± {units.duration(run.spread_ns)}"
    return units.duration(run.median_ns) + spread


def account(run: "RunHeading") -> str:
    """What became of the selected ops."""
    ops = run.ops
    words = [f"{ops.ran:,} of {ops.selected:,} op{'' if ops.selected == 1 else 's'} ran"]
    words[0] += f" ({ops.substituted:,} substituted)" if ops.substituted else ""
    words += [f"{n:,} {how}" for n, how in ((ops.skipped, "skipped"), (ops.failed, "failed")) if n]
    if ops.shape_mismatches:
        words.append(f"{ops.shape_mismatches:,} with other shapes than recorded")
    elif ops.shapes_checked:
        words.append("shapes match")
    return ", ".join(words)


def against_recording(run: "RunHeading") -> str:
    """The ops' own times beside the recorded ones."""
    text = f"ops alone {units.duration(run.op_sum_ns)}"
    text += f" over {len(run.ranks)} ranks" if len(run.ranks) > 1 else ""
    if run.recorded_ns is None:
        return f"{text}, no recorded time"
    recorded = units.duration(run.recorded_ns)
    if run.ratio is None:
        return f"{text}, recorded {recorded}"
    if (compared := round(run.ratio * run.recorded_ns)) != run.op_sum_ns:
        text += f", of which {units.duration(compared)} in ops with a recorded time"
    return f"{text}, recorded {recorded} ({times(run.ratio)})"


def paragraphs(run: "RunHeading") -> list[str]:
    """What became of the ops and what their time cannot know, and then each other note."""
    unknown = [note for note in run.notes if note.startswith(PAGE_FAULTS)]
    first = ". ".join([f"{account(run)}; {against_recording(run)}", *unknown])
    return [first, *(note for note in run.notes if note not in unknown)]


def machine(run: "RunHeading") -> str:
    """What it ran on."""
    facts = run.environment
    words = [f"{run.device} ({facts.device_name})", f"torch {facts.torch}"]
    if run.device == "cpu":
        words.append(f"{facts.threads} thread{'' if facts.threads == 1 else 's'}")
    else:
        uses = {"matmul": facts.tf32_matmul, "convolution": facts.tf32_convolution}
        allowed = " and ".join(use for use, is_on in uses.items() if is_on)
        words.append(f"TF32 for {allowed}" if allowed else "no TF32")
        words.append(f"cuDNN autotuning {'on' if run.settings.autotune else 'off'}")
    return ", ".join(words)


def change(a: "RunHeading", b: "RunHeading") -> str:
    """How the time of a pass went from one run to another."""
    text = f"{timing(a)} → {timing(b)}"
    return f"{text} ({times(b.median_ns / a.median_ns)})" if a.median_ns and b.median_ns else text
