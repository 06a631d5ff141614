"""What `diff` says of memory, and its gate."""

import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import polars as pl

from et_engine.analysis.diff.memory import PeakChange, peak_of_snapshots
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.base.privacy import hosts_of, shareable
from et_engine.job.opening import open_job
from et_engine.job.treeless import NoTree
from et_engine.model.scope import Scope
from et_tui.console.output import Output, warn
from et_tui.console.progress import progress_bar
from et_tui.subjects.diff import text as diff_text
from et_tui.subjects.memory.opener import has_snapshots, snapshots_in
from et_tui.subjects.memory.text import signed
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

_COLUMNS = (
    Column("op", "live at the peak", columns.name, "left", 18, flex=1),
    Column("source", "in", columns.name, "left", 18, flex=1),
    columns.nbytes("a_bytes", "A"),
    columns.nbytes("b_bytes", "B"),
    Column("change_bytes", "change", signed),
)
_ROWS = 8


def headline(change: PeakChange) -> str:
    """Empty unless both peaks are known."""
    a, b = change.a, change.b
    if change.change_bytes is None:
        return ""
    by = "" if change.percent is None else f", {change.percent:+.1f}%"
    words = f"Peak memory: {units.size(a.peak_bytes)} → {units.size(b.peak_bytes)}"
    words += f" ({signed(change.change_bytes)}{by})"
    if a.device == "cpu":
        words += " on the CPU, which leaves out what is older than the traces"
    if max(a.ranks, b.ranks) > 1:
        words += f", in rank {a.rank} of A and rank {b.rank} of B"
    failed = " and ".join(name for name, run in (("A", a), ("B", b)) if run.ran_out)
    return f"{words}. {failed} ran out of memory." if failed else f"{words}."


def gate_line(change: PeakChange, limit: float | None) -> str:
    if limit is None:
        return ""
    if change.doubts:
        return f"Cannot judge memory: {'; '.join(change.doubts)}."
    return f"Memory {'failed' if change.exceeds(limit) else 'passed'}: the limit is {limit:+g}%."


def as_json(change: PeakChange, limit: float | None, top: int | None) -> dict[str, Any] | None:
    if change.change_bytes is None and limit is None:
        return None
    return {
        "a_bytes": change.a.peak_bytes,
        "b_bytes": change.b.peak_bytes,
        "change_bytes": change.change_bytes,
        "percent": change.percent,
        "failed": limit is not None and change.exceeds(limit),
        "cannot_judge": [] if limit is None else change.doubts,
        "rows": change.sites.head(top) if top else change.sites,
    }


def either_failed(slower: bool | None, memory: dict[str, Any] | None) -> bool | None:
    """None if either gate cannot judge."""
    larger = memory["failed"] if memory else False
    return None if slower is None or larger is None else slower or larger


def print_sites(change: PeakChange, top: int | None, markdown: bool, out: Output) -> None:
    if change.sites.is_empty():
        return
    rows = change.sites.filter(pl.col("change_bytes") != 0)
    rows = rows if top == 0 else rows.head(top or _ROWS)
    shown = [column for column in _COLUMNS if rows[column.key].is_not_null().any()]
    out.line()
    if rows.is_empty():
        out.line("The same is live at both peaks of memory.")
    elif markdown:
        for line in diff_text.markdown_table(rows, shown):
            out.line(line)
    else:
        out.table(rows, shown)


def enforce(change: PeakChange, limit: float | None) -> None:
    """Exit 1 if the peak grew past the limit, and 2 if that cannot be judged."""
    if limit is None:
        return
    if change.doubts:
        raise TraceError(
            f"--fail-memory-above cannot judge: {'; '.join(change.doubts)}.",
            "Give two whole traces recorded with profile_memory=True, or two snapshots with "
            "their history.",
        )
    if change.exceeds(limit):
        said = headline(change) or "B ran out of memory."
        click.echo(f"et-tui: {said} The limit is {limit:g}%.", err=True)
        sys.exit(1)


def change_in_snapshots(
    paths: Sequence[Path], scopes: Sequence[Scope], strict: bool, hides_home: bool
) -> PeakChange:
    peaks = []
    for letter, path, scope in zip("AB", paths, scopes, strict=True):
        try:
            with progress_bar() as progress:
                open_job([path], strict=strict, progress=progress)
        except NoTree as error:
            if not has_snapshots(error.found):
                raise
            snapshots = snapshots_in(error.found, scope, strict)
        else:
            raise TraceError(
                f"{letter} is a trace, and the other is a memory snapshot.",
                "They count memory differently: give two of one kind.",
            )
        for warning in snapshots.warnings:
            warn(f"{letter}: {_without_host(warning) if hides_home else warning}")
        label = _without_host(path.absolute().name) if hides_home else path.absolute().name
        peaks.append(peak_of_snapshots(label, snapshots, scope.rank))
    return PeakChange(*peaks)


def print_snapshots(
    change: PeakChange, limit: float | None, top: int | None, markdown: bool, out: Output
) -> None:
    summary = headline(change) or "A snapshot with no history has no peak, so its end is compared."
    if not out.as_text:
        memory = as_json(change, limit, top)
        out.rows(
            change.sites.head(top) if top else change.sites,
            (),
            summary=summary,
            a={"label": change.a.label},
            b={"label": change.b.label},
            memory=memory,
            failed=limit is not None and change.exceeds(limit),
            cannot_judge=[] if limit is None else change.doubts,
        )
        return
    for line in filter(None, (summary, gate_line(change, limit))):
        if markdown:
            out.line(f"**{diff_text.markdown_text(line)}**")
            out.line()
        else:
            out.paragraph(line, bold=True)
    for line in (f"A: {change.a.label}", f"B: {change.b.label}"):
        out.line(f"- {diff_text.markdown_text(line)}" if markdown else line)
    print_sites(change, top, markdown, out)


def _without_host(text: str) -> str:
    """A snapshot states no host, so this machine's is the only one known."""
    return shareable(text, hosts_of([("", socket.gethostname())]))
