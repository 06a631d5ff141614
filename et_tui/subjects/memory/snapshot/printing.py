"""What `memory` prints of snapshots."""

import numpy as np

from et_engine.analysis.snapshot.figures import failed_requests, figures
from et_engine.analysis.snapshot.history import SITE_KEYS, DeviceHistory
from et_engine.analysis.snapshot.ranks import Snapshots
from et_engine.analysis.snapshot.segments import segment_map
from et_engine.base import units
from et_engine.base.errors import NotRecorded
from et_engine.base.words import counted
from et_tui.console.output import Output, warn
from et_tui.subjects.memory import text as memory_text
from et_tui.subjects.memory.snapshot import text
from et_tui.toolkit.widgets import bars

_SPARKLINE = 60  # Cells.


def print_snapshots(
    snapshots: Snapshots,
    out: Output,
    rank: int | None = None,
    device: str | None = None,
    by: str = "site",
    at: str | None = None,
    top: int = 20,
) -> None:
    if by not in SITE_KEYS:
        raise NotRecorded("A snapshot does not name modules.", "Use --by source.")
    fullest = snapshots.fullest(rank, device)
    rank, device = fullest["rank", "device"].row(0)
    history = snapshots.history(rank, device)
    at = at or ("failure" if len(history.failures) else "peak")
    moment = _moment(history, at)
    for warning in snapshots.warnings + ([] if history.is_consistent else [text.INCONSISTENT]):
        warn(warning)
    live, split, failed = history.live(moment, by), history.split(moment), failed_requests(history)
    live = live.drop("stack")
    rows, end = live.head(top) if top else live, segment_map(history, history.count)
    if not out.as_text:
        failures = [
            {"index": each.moment - 1, "op": each.op, "source": each.source}
            | each.state._asdict()
            | {"largest_free_bytes": each.largest_free_bytes}
            | each.shortage._asdict()
            for each in failed
        ]
        out.rows(
            rows,
            (),
            kind="snapshot",
            rank=rank,
            **figures(history),
            at=at if history.has_history or at != "peak" else "end",
            at_bytes=history.allocated.item(moment),
            earlier_bytes=history.earlier_bytes(moment),
            **memory_text.split_keys(split),
            failures=failures,
            pools=end.pools(),
            devices=snapshots.peaks.filter(rank=rank).drop("rank", "file"),
            ranks=fullest.sort("rank"),
        )
        return
    out.line(f"{snapshots.label(rank)}: {counted(history.count, 'event')}", bold=True)
    if len(fullest) > 1:
        out.paragraph(f"{text.among_ranks(fullest)} Pass --rank for another.")
    if failed:
        out.line()
        out.paragraph(text.failure(failed[-1], len(history.failures)), bold=True)
        out.paragraph(f"{failed[-1].shortage.reason} {failed[-1].shortage.advice}")
    out.line()
    for each in snapshots.devices(rank):
        out.paragraph(text.headline(each))
    if history.has_history:
        edges = np.arange(_SPARKLINE) * (history.count + 1) // _SPARKLINE
        for name, levels in (("allocated", history.allocated), ("reserved", history.reserved)):
            highs = np.maximum.reduceat(levels, edges).tolist()
            out.line(f"{name:<10}{bars.sparkline(highs, int(history.reserved.max()))}")
    else:
        out.paragraph(text.NO_HISTORY)
    when = text.moment_name(history, moment)
    out.line()
    memory_text.print_split(out, split, when)
    out.line()
    out.line(f"Live on {device} at {when}:")
    out.rows(rows, text.live_columns(by), "Nothing.")
    if len(rest := live[len(rows) :]):
        out.line(f"and {len(rest):,} more, {units.size(rest['bytes'].to_numpy().sum())}")
    out.line()
    out.line("Pools at the end:")
    out.table(end.pools(), text.POOL_COLUMNS)


def _moment(history: DeviceHistory, at: str) -> int:
    if at == "failure":
        if not len(history.failures):
            raise NotRecorded(f"No request failed on {history.device}.", "Use --at peak.")
        return int(history.failures[-1]) + 1
    if at.isdecimal():
        if int(at) >= history.count:
            events = counted(history.count, "event")
            raise NotRecorded(f"There is no event {at}.", f"The history has {events}, from 0.")
        return int(at) + 1
    return history.peak if at == "peak" else history.count
