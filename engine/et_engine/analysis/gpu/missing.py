"""The stretches of a rank whose device records are missing, and so are not known to be idle.

The profiler drops records when its buffers fill or when it stops before the GPU does, and a file
that is cut off loses its device events first, since Kineto writes them after the ops.
"""

import re
from collections.abc import Set

import msgspec
import numpy as np

from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import LONG_AGO, joined
from et_engine.base.problems import CUT_OFF
from et_engine.base.units import duration
from et_engine.base.words import counted
from et_engine.model.nodes import named
from et_engine.model.schema import CALLS, DEVICE_WORK, HOST, Kind, among
from et_engine.model.selection import where
from et_engine.model.table import TraceFile
from et_engine.model.trace import RankTrace

# Copies and fills are left out: one of no bytes, or within the host, leaves no record.
_LAUNCHES_KERNEL = re.compile(r"Launch(Cooperative)?Kernel|KernelLaunch|GraphLaunch")
_CAPTURE = re.compile(r"Stream(Begin|End)Capture")
_SPOILING_SHARE = 0.1
"""With this much of a step missing, the rest of it says little about a step."""

_Stretches = tuple[Ints, Ints]


class MissingRecords(msgspec.Struct, frozen=True):
    """What a rank's device records lack. Outside `stretches` they are whole."""

    stretches: Coverage
    launches: Ints
    """The calls whose kernels have no record, by start."""
    is_cut: bool
    """Whether a file ends before the calls and device events of its last ops."""

    def __bool__(self) -> bool:
        return self.stretches.length > 0

    def within(self, start: int, end: int) -> Coverage:
        return self.stretches & Coverage(np.array([start]), np.array([end]))

    def are_whole(self, starts: Ints, ends: Ints) -> Mask:
        """Which of these spans of time, such as steps' periods, are whole enough to judge."""
        whole: Mask = self.stretches.during(starts, ends) < _SPOILING_SHARE * (ends - starts)
        return whole | (self.stretches.length == 0)

    @property
    def cause(self) -> str:
        """A clause, such as `8 launches have no kernel in the trace`."""
        lost = counted(len(self.launches), "launch has", "launches have")
        causes = {
            "the file is cut off before its last device events": self.is_cut,
            f"{lost} no kernel in the trace": len(self.launches),
        }
        return ", and ".join(cause for cause, holds in causes.items() if holds)


def missing_records(trace: RankTrace) -> MissingRecords:
    """Of the whole rank. It is false if nothing is missing."""
    return trace.cached("missing records", lambda: _find(trace))


def missing_warning(trace: RankTrace) -> str | None:
    """A sentence for the job's warnings, if any records are missing."""
    if not (missing := missing_records(trace)):
        return None
    whose = f"Rank {trace.rank}'s device" if trace.place.job_size > 1 else "Device"
    return (
        f"{whose} records are missing for {duration(missing.stretches.length)}: {missing.cause}. "
        "That time is unknown, not idle, and the verdict leaves it out."
    )


def _find(trace: RankTrace) -> MissingRecords:
    stretches: list[_Stretches] = []
    lost, is_cut = [], False
    for file in trace.files:
        if not trace.has_times or file.is_capture:
            continue
        records = _FileRecords(trace, file)
        launches, is_lost = records.launches()
        cut = records.after_cut()
        is_cut |= len(cut[0]) > 0
        if is_lost.any() or len(cut[0]):
            lost.append(launches[is_lost])
            stretches += [cut, *records.around(launches, is_lost)]
    if stretches:
        stretches.append(_spoiled_steps(trace, _union(stretches)))
    return MissingRecords(_union(stretches), joined(lost), is_cut)


def _spoiled_steps(trace: RankTrace, missing: Coverage) -> _Stretches:
    """The steps that lack much, from end to end, if others are left to judge."""
    steps = trace.steps.filter("is_finished")
    start = steps["period_start_ns"].to_numpy()
    end = start + steps["period_ns"].to_numpy()
    is_spoiled = missing.during(start, end) >= _SPOILING_SHARE * (end - start)
    if is_spoiled.all():
        return joined([]), joined([])
    return start[is_spoiled], end[is_spoiled]


def _union(stretches: list[_Stretches]) -> Coverage:
    starts, ends = joined(s for s, _ in stretches), joined(e for _, e in stretches)
    return Coverage(starts[ends > starts], ends[ends > starts])


class _FileRecords:
    """One file's runtime calls and device work."""

    def __init__(self, trace: RankTrace, file: TraceFile) -> None:
        self.trace, self.file, self.col = trace, file, trace.col
        self.rows = slice(file.ids.start, file.ids.stop)
        self.calls, self.work = self._of_kinds(CALLS), self._of_kinds(DEVICE_WORK)

    def launches(self) -> tuple[Ints, Mask]:
        """The calls that must have run a kernel, by start, and which of them have none."""
        col, calls, work = self.col, self.calls, self.work
        ids = calls[named(self.trace, calls, _LAUNCHES_KERNEL.search)]
        ids = ids[col.correlation[ids] != NONE]
        is_lost = col.device_total[ids] == 0
        # Counter ranges stand in for kernels, and name no call.
        if not is_lost.any() or (col.kind[work] == Kind.RANGE).any():
            return ids[:0], is_lost[:0]
        # A runtime call and the driver's call within it have one kernel between them.
        is_lost &= ~np.isin(col.correlation[ids], col.correlation[work])
        outer = col.parent[ids]
        is_inner = np.isin(outer, ids) & (col.device_total[outer] > 0)
        is_inner |= np.isin(outer, ids[is_lost])
        kept = np.flatnonzero(~is_inner & ~(is_lost & self._are_captured(ids)))
        kept = kept[np.argsort(col.start[ids[kept]], kind="stable")]
        return ids[kept], is_lost[kept]

    def around(self, launches: Ints, is_lost: Mask) -> list[_Stretches]:
        """When the lost kernels can have run: until the next one recorded, or in the next sync."""
        col = self.col
        edges = np.flatnonzero(np.diff(is_lost, prepend=False, append=False))
        first, last = col.start[launches[edges[::2]]], col.start[launches[edges[1::2] - 1]]
        launched, work = self._work_by_launch()
        soonest = np.minimum.accumulate(np.append(col.start[work], self._end())[::-1])[::-1]
        until = soonest[np.searchsorted(launched, last, "right")]

        syncs = self.calls[col.kind[self.calls] == Kind.SYNC]
        syncs = syncs[np.argsort(col.start[syncs], kind="stable")]
        following = np.searchsorted(col.start[syncs], last)
        syncs = syncs[following[following < len(syncs)]]
        return [
            (self._drained(first), until),
            (self._drained(col.start[syncs]), col.start[syncs] + col.dur[syncs]),
        ]

    def after_cut(self) -> _Stretches:
        """From the last call of a cut file to its end, if it had a GPU and its ops go on."""
        col, calls, work = self.col, self.calls, self.work
        had_gpu = self.file.metadata.devices or len(calls) or len(work)
        if CUT_OFF in self.file.problems and had_gpu:
            began = col.start[self._of_kinds({Kind.OP})]
            known = calls if len(calls) else work
            last = (col.start[known] + col.dur[known]).max(initial=LONG_AGO)
            if (began > last).any():
                since = np.array([max(last, col.start[self._events()].min())])
                return self._drained(since), np.array([self._end()])
        return joined([]), joined([])

    def _are_captured(self, launches: Ints) -> Mask:
        """Which only add to a graph. Any thread can, and the trace may hold one end alone."""
        col = self.col
        marks = self.calls[named(self.trace, self.calls, _CAPTURE.search)]
        marks = marks[np.argsort(col.start[marks], kind="stable")]
        begins = named(self.trace, marks, lambda name: "Begin" in name)
        is_open = np.append(False, begins) | np.append(~begins, False)
        captured: Mask = is_open[np.searchsorted(col.start[marks], col.start[launches])]
        return captured

    def _drained(self, times: Ints) -> Ints:
        """Each time, or the end of the recorded work launched before it if that is later."""
        launched, work = self._work_by_launch()
        ends = np.append(LONG_AGO, self.col.start[work] + self.col.dur[work])
        reach = np.maximum.accumulate(ends)[np.searchsorted(launched, times)]
        drained: Ints = np.maximum(times, reach)
        return drained

    def _work_by_launch(self) -> tuple[Ints, Ints]:
        col, work = self.col, self.work
        call = col.parent[work]
        launched = col.start[np.where(col.kind[call] == Kind.STREAM, work, call)]
        order = np.argsort(launched, kind="stable")
        return launched[order], work[order]

    def _end(self) -> int:
        events = self._events()
        return int((self.col.start[events] + self.col.dur[events]).max())

    def _events(self) -> Ints:
        return self._of_kinds(HOST | DEVICE_WORK)

    def _of_kinds(self, kinds: Set[Kind]) -> Ints:
        return where(self.rows, among(self.col.kind[self.rows], kinds))
