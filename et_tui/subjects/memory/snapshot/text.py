"""The columns and sentences that the snapshot screen and the `memory` command share."""

from dataclasses import replace

import polars as pl

from et_engine.analysis.snapshot.failures import FailedRequest
from et_engine.analysis.snapshot.history import DeviceHistory
from et_engine.base import units
from et_engine.base.words import counted, other_ranks, spell
from et_engine.model.frames import location, short_line
from et_tui.subjects.memory.text import purpose_name
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

NO_HISTORY = (
    "It has no history, so the peak is unknown. Call "
    "torch.cuda.memory._record_memory_history() before the part to look at."
)
INCONSISTENT = (
    "The history does not lead to the state at the end, so figures before the end are doubtful. "
    "Take the snapshot while the history is still being recorded."
)

_FREE = (
    columns.nbytes("used_bytes", "in use"),
    columns.nbytes("free_bytes", "free"),
    columns.nbytes("largest_free_bytes", "largest free"),
)
POOL_COLUMNS = (
    replace(columns.text("pool", "pool", 10), keep=True),
    columns.number("segments", "segments"),
    columns.nbytes("bytes", "reserved"),
    *_FREE,
)
RANK_COLUMNS = (
    columns.RANK,
    columns.text("device", "device", 7),
    columns.nbytes("peak_bytes", "peak"),
    columns.nbytes("end_bytes", "at end"),
    columns.nbytes("reserved_bytes", "reserved"),
    columns.number("failures", "failed"),
    columns.text("file", "file", flex=1),
)


def frame_name(name: str | None) -> str:
    """`model.py:41 forward`."""
    where = location(name or "")
    return columns.plain(f"{short_line(name)} {where.function}" if name and where else name)


def live_columns(by: str) -> list[Column]:
    name = Column("name", "op" if by == "op" else "line", frame_name, "left", 24, 1, keep=True)
    return [
        name,
        replace(columns.BYTES, keep=True),
        columns.SHARE,
        *([columns.text("op", "op", 18)] if by == "site" else []),
        Column("purpose", "mostly", purpose_name, "left", 15),
        columns.number("blocks", "blocks"),
    ]


def headline(history: DeviceHistory) -> str:
    """The peak, with what is older than the history in it."""
    end = f"{units.size(history.allocated.item(-1))} at the end"
    if not history.has_history:
        return f"{history.device}: {end}, {units.size(history.reserved.item(-1))} reserved"
    peak = f"{history.device}: peak {units.size(history.allocated.item(history.peak))}"
    if earlier := history.earlier_bytes(history.peak):
        peak += f" ({units.size(earlier)} from before the history)"
    return f"{peak}, {end}, {units.size(int(history.reserved.max()))} reserved"


def failure(request: FailedRequest, count: int) -> str:
    words = f"Out of memory, asking for {units.size(request.state.requested_bytes)}"
    words += f" in {request.op}" if request.op else ""
    words += f" at {short_line(request.source)}" if request.source else ""
    return words + (f" (one of {counted(count, 'failure')})." if count > 1 else ".")


def moment_name(history: DeviceHistory, moment: int) -> str:
    if moment - 1 in history.failures:
        return "the failure"
    if history.has_history and moment == history.peak:
        return "the peak"
    return {0: "the start", history.count: "the end"}.get(moment, f"event {moment - 1:,}")


def among_ranks(fullest: pl.DataFrame) -> str:
    """Why the first of `Snapshots.fullest` is shown, and how the others compare with it."""
    failed = sorted(fullest.filter(pl.col("failures") > 0)["rank"])
    why = "has the highest peak" if fullest["peak_bytes"][0] is not None else "holds the most"
    if failed:
        why = "ran out of memory" + (f" (in all, {spell('rank', failed)})" if failed[1:] else "")
    others = fullest[1:].select(pl.coalesce("peak_bytes", "end_bytes")).to_series().to_list()
    sizes = units.extent(others, units.size)
    return f"Rank {fullest['rank'][0]} {why}; {other_ranks(len(others))}: {sizes}."
