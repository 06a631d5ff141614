"""Count the places where a path rests on a guess, or on times that cannot all be right."""

from collections import Counter

import numpy as np

from et_engine.analysis.critical_path import pieces
from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.critical_path.walk import DeviceChains, HostIntervals, Walk
from et_engine.analysis.gpu.missing import missing_records
from et_engine.arrays.types import NONE
from et_engine.arrays.vectors import joined, ranges
from et_engine.base import units
from et_engine.model.schema import Kind

LONG_DELAY_NS = 1_000_000


def doubts(*walks: Walk) -> list[str]:
    """A sentence for each kind of doubt that the path has, in all the ranks that it is in."""
    counts: Counter[str] = Counter()
    for each in walks:
        counts.update(_counts(*each))
    found = [text.format(f"{count:,} on the path") for text, count in counts.items() if count]
    delays = joined(
        (some.end - some.start)[some.are_delays()]
        for each in walks
        for some in pieces.of_runs(each.schedule, each.runs)
    )
    if len(long := delays[delays >= LONG_DELAY_NS]):
        found.append(
            f"Delays of {units.duration(LONG_DELAY_NS)} or more before a device event that the "
            f"trace does not explain ({len(long):,} on the path): "
            f"{units.duration(int(long.sum()))} in all, "
            f"the longest {units.duration(int(np.max(long)))}."
        )
    schedules = [each.schedule for each in walks]
    if any((each.trace.col.kind[each.work.id] == Kind.ACCEL).any() for each in schedules):
        found.append(
            "An MTIA runtime waits for its device on threads of its own. A wait for one of those "
            "counts as cpu or untraced time, so the device's share can be too low."
        )
    if unknown_ns := max(missing_records(s.trace).within(*s.window).length for s in schedules):
        found.append(
            f"The device's records are missing for {units.duration(unknown_ns)} of this window. "
            "The path stays on the host there, though the host may have been waiting."
        )
    if any(each.trace.has_unread_device_work for each in schedules):
        found.append("The device's work is of a kind that cannot be read, so the path lacks it.")
    between_ns = max(each.unrecorded.length for each in schedules)
    if between_ns and not schedules[0].is_phase:
        whose = "this rank's" if len(walks) == 1 else "a rank's"
        found.append(
            f"{units.duration(between_ns)} between {whose} files was not "
            "recorded. It counts as untraced, and what-if leaves it as it is."
        )
    return found


def _counts(schedule: Schedule, stays: HostIntervals, runs: DeviceChains) -> dict[str, int]:
    work = schedule.work
    by_launch = runs.first[schedule.releases.cause[runs.first] == NONE]
    early = work.start[by_launch] < work.call_start[by_launch]
    cut_short = (work.end[runs.last] > runs.end) & (runs.end > schedule.start)
    followed, _ = ranges(runs.first, runs.last)
    followed = followed[work.start[followed + 1] > schedule.start]
    overlaps = (work.end[followed] > work.start[followed + 1]).sum()
    waits = schedule.waits
    held = np.isin(runs.last[runs.by_wait == 1], waits.awaited[waits.blocks & waits.for_room]).sum()
    return {
        "Links inferred from timing, as the trace has no usable sync record for them ({}). The "
        "profiler's enable_cuda_sync_events option records them.": runs.inferred.sum(),
        "Launches held by a full queue ({}): the time counts for the work that made room.": held,
        "Waits for a collective on a host thread, inferred from timing as no trace records them "
        "({}).": stays.inferred[stays.end > stays.start].sum(),
        "Device events that began before their launch ({}): the clocks disagree, so the path "
        "joins the thread at the event's start.": early.sum(),
        "Syncs that returned before their work ended ({}): the clocks disagree, so the path "
        "enters the work where the sync returned.": (cut_short & (runs.by_wait == 1)).sum(),
        "Device events that overlap the one that waited for them ({}): the overlap counts for "
        "the later one.": overlaps + (cut_short & (runs.by_wait == 0)).sum(),
    }
