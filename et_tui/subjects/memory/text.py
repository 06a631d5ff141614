"""The columns and sentences that the Memory pane and the `memory` command share."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from et_engine.base import units
from et_engine.base.words import other_ranks, spell
from et_engine.model.frames import short_line
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.memory.purposes import PurposeSplit
    from et_engine.analysis.memory.usage import MemoryUse, Usage
    from et_tui.console.output import Output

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


def live_columns(by: str, brief: bool = False, wider: int = 0) -> list[Column]:
    """Of what is live. A narrow pane drops the last ones first; `brief` ones are for a pane.

    A roomy pane makes the module and the source `wider` by some cells.
    """
    name = replace(columns.NAME, title="op" if by == "site" else by, width=12)
    if by != "site":
        site = []
    elif brief:
        site = [_numbered("module", 15 + wider), _numbered("source", 18 + wider, short_line)]
    else:
        site = [replace(columns.NAME, key=key, title=key) for key in ("module", "source")]
    if not brief:
        site.append(columns.text("likely_line", "likely line"))
    blocks = columns.number("blocks", "blocks")
    return [name, replace(columns.BYTES, keep=True), *site, columns.SHARE, blocks]


STEP_COLUMNS = (
    columns.STEP,
    columns.nbytes("start_bytes", "at start"),
    columns.nbytes("peak_bytes", "peak"),
    columns.nbytes("end_bytes", "at end"),
    Column("growth_bytes", "growth", signed, width=10),
    Column("is_finished", "", lambda whole: "" if whole else "cut short", "left", 9),
)


def growth(found: "MemoryUse") -> str:
    """Whether memory grows from step to step; empty with fewer than two steps."""
    if found.growth_bytes is None:
        return ""
    is_steady = abs(found.growth_bytes) <= found.usage.peak_bytes // 100_000
    return "steady across steps" if is_steady else f"{signed(found.growth_bytes)} a step"


def earlier(found: "MemoryUse") -> str:
    """What the listed blocks leave of the total; empty if nothing."""
    if found.earlier_bytes < 0:
        return f"{units.size(-found.earlier_bytes)} of those listed was freed unrecorded"
    older = f"{units.size(found.earlier_bytes)} from before the trace"
    if found.usage.device != "cpu":
        return older if found.earlier_bytes else ""
    if found.earlier_bytes:
        return f"{older}, and an unknown amount more"
    return "memory from before the trace is unknown"


def purpose_name(key: str) -> str:
    return key.replace("_", " ")


def split_line(split: "PurposeSplit") -> str:
    """The split in brief. A size that is judged, and not seen, is marked as `about`."""
    parts = [
        f"{purpose_name(key)} {'about ' if key in split.inferred else ''}{units.size(nbytes)}"
        for key, nbytes in split.sizes.items()
        if nbytes
    ]
    return " · ".join(parts)


def uncounted(split: "PurposeSplit") -> str:
    sizes = [f"{units.size(n)} of {purpose_name(key)}" for key, n in split.uncounted.items()]
    return f"Left out, going by the gradients' size: {' and '.join(sizes)}." if sizes else ""


def split_keys(split: "PurposeSplit") -> dict[str, Any]:
    return {"split": split.sizes, "inferred": split.inferred, "uncounted": split.uncounted}


def print_split(out: "Output", split: "PurposeSplit", when: str) -> None:
    total = sum(split.sizes.values())
    out.line(f"What the {units.size(total)} at {when} is for:")
    for key, nbytes in split.sizes.items():
        if nbytes:
            note = "  going by the gradients' size" if key in split.inferred else ""
            figures = f"{units.size(nbytes):>9} {units.share(nbytes / total):>5}"
            out.line(f"  {purpose_name(key):<16}{figures}{note}")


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
