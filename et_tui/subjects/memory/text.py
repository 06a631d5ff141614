"""The columns and sentences that the Memory pane and the `memory` command share."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from et_engine.base import units
from et_engine.base.words import other_ranks, spell
from et_engine.model.frames import short_line
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.memory.usage import MemoryUse, Usage

_NUMBER = re.compile(r"[_:]\d{1,9}$")


def signed(nbytes: int | None) -> str:
    return f"+{units.size(nbytes)}" if nbytes is not None and nbytes > 0 else units.size(nbytes)


def _numbered(key: str, width: int, shorten: Callable[[str], str] = str) -> Column:
    """A column of names that end in a number. A long one is cut before it, as `Attent…_13`."""

    def text(value: str | None) -> str:
        whole = columns.plain(value and shorten(value))
        if len(whole) <= width:
            return whole
        number = found[0] if (found := _NUMBER.search(whole)) else ""
        return f"{whole[: width - len(number) - 1]}…{number}"

    return Column(key, key, text, "left", width)


def live_columns(by: str, brief: bool = False) -> list[Column]:
    """Of what is live. A narrow pane drops the last ones first; `brief` ones are for a pane."""
    name = replace(columns.NAME, title="op" if by == "site" else by, width=12)
    if by != "site":
        site = []
    elif brief:
        site = [_numbered("module", 15), _numbered("source", 18, short_line)]
    else:
        site = [replace(columns.NAME, key=key, title=key) for key in ("module", "source")]
    blocks = columns.number("blocks", "blocks")
    return [name, replace(columns.BYTES, keep=True), *site, columns.SHARE, blocks]


STEP_COLUMNS = (
    columns.STEP,
    columns.nbytes("start_bytes", "at start"),
    columns.nbytes("peak_bytes", "peak"),
    columns.nbytes("end_bytes", "at end"),
    Column("growth_bytes", "growth", signed, width=10),
)


def growth(found: "MemoryUse") -> str:
    """Whether memory grows from step to step; empty with fewer than two steps."""
    if found.growth_bytes is None:
        return ""
    return f"{signed(found.growth_bytes)} a step" if found.growth_bytes else "steady across steps"


def earlier(found: "MemoryUse") -> str:
    """What the listed blocks leave of the total; empty if nothing."""
    if found.earlier_bytes < 0:
        return f"{units.size(-found.earlier_bytes)} of those listed was freed unrecorded"
    return f"{units.size(found.earlier_bytes)} from before the trace" if found.earlier_bytes else ""


def failures(usage: "Usage") -> str:
    """The requests that ran out of memory; empty if none did."""
    if not (sizes := usage.failed_bytes):
        return ""
    if len(sizes) == 1:
        return f"out of memory, asking for {units.size(sizes[0])}"
    return f"out of memory {len(sizes):,} times, asking for up to {units.size(max(sizes))}"


def among_ranks(peaks: "pl.DataFrame", rank: int) -> str:
    """Why this rank is shown, and how the others in `peaks_by_rank` compare with it."""
    others = peaks.filter(peaks["rank"] != rank)
    failed = peaks.filter(peaks["failures"] > 0)["rank"].to_list()
    why = "has the highest peak"
    if rank in failed:
        why = "ran out of memory" + (f" (in all, {spell('rank', failed)})" if failed[1:] else "")
    sizes = units.extent(others["peak_bytes"].to_list(), units.size)
    return f"Rank {rank} {why}; {other_ranks(len(others))}: {sizes}. Pass --rank for another."
