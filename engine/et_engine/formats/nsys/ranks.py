"""Choose the processes that are ranks, and build a table for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from et_engine.arrays.types import NONE
from et_engine.base.problems import Problems, oddity
from et_engine.build import by_time
from et_engine.build.events import Label
from et_engine.build.finish import finish
from et_engine.build.layout import Naming, TrackKey, lay_out
from et_engine.build.tree import CATEGORY_OF, BuiltPart, Put, TrackLabel
from et_engine.formats.nsys import threads
from et_engine.formats.nsys.capture import (
    DRIVER_CALL,
    ID_BITS,
    ID_MASK,
    RUNTIME_CALL,
    SYSTEM_CALL,
    WAIT,
    Capture,
)
from et_engine.model.categories import GRAPH_CATEGORY, OVERHEAD_CATEGORY
from et_engine.model.schema import GPU_WORK, Kind
from et_engine.model.tracks import OVERHEAD_PID

NO_RANK = oddity(
    "no-rank", "A process with ranges or CUDA calls ran nothing on a GPU: it is no rank"
)
OVERLAP = oddity(
    "ranges-overlap", "An NVTX range outlasted the one that it began in, as NVTX allows"
)

_KINDS = {
    **{CATEGORY_OF[kind]: kind for kind in (Kind.OP, Kind.ANNOTATION, *GPU_WORK - {Kind.COMM})},
    GRAPH_CATEGORY: Kind.KERNEL,
    WAIT: Kind.WAIT,
    OVERHEAD_CATEGORY: Kind.OVERHEAD,
    SYSTEM_CALL: Kind.OTHER,
    RUNTIME_CALL: Kind.LAUNCH,
    DRIVER_CALL: Kind.LAUNCH,
}


def build(capture: Capture, problems: Problems, put: Put) -> Iterator[BuiltPart]:
    """Store each rank's columns, then yield its description and names. Uses up `capture`."""
    ranks = _ranks(capture, problems)
    capture.processes = {process: capture.processes[process] for process in ranks}
    for rank, process in enumerate(ranks):
        events, found = capture.processes.pop(process).take(), Problems()
        used = threads.tidy(events)
        naming = _NsightNaming(process, capture.thread_names)
        layout = lay_out(events.labels, used, _classify, naming)
        built = finish(by_time.arrange(events, layout, found, put), put)
        for problem in found.all():
            kind = OVERLAP if problem.kind == by_time.CROSSING else problem.kind
            problems.add(kind, f"at {problem.where.partition(', ')[2]}", problem.count)
        built.part.rank = rank if len(ranks) > 1 else None
        yield built


def _ranks(capture: Capture, problems: Problems) -> list[int]:
    """Those that used a GPU, by its number; else those with ranges or calls; else any."""
    first_device, active = {}, []
    for process, events in sorted(capture.processes.items()):
        kinds = [(_KINDS[label.category], label.pid) for label in events.codes]
        if devices := [int(pid) for kind, pid in kinds if kind in GPU_WORK]:
            first_device[process] = min(devices)
        elif any(kind not in (Kind.OTHER, Kind.OVERHEAD) for kind, _ in kinds):
            active.append(process)
    if not first_device:
        return active or sorted(capture.processes)
    for process in active:
        problems.add(NO_RANK, f"pid {process & ID_MASK}")
    return sorted(first_device, key=first_device.__getitem__)


def _classify(label: Label) -> tuple[str, Kind]:
    kind = _KINDS[label.category]
    return (
        label.category,
        Kind.SYNC if kind is Kind.LAUNCH and "Synchronize" in label.name else kind,
    )


@dataclass
class _NsightNaming(Naming):
    process_id: int
    thread_names: dict[int, str]

    def order(self, key: TrackKey) -> tuple[Any, ...]:
        is_stream, pid, tid = key
        is_aside = tid.startswith("-") or tid.endswith(threads.ASIDE)
        is_main = not is_stream and tid == pid
        return is_stream, pid == OVERHEAD_PID, len(pid), pid, not is_main, is_aside, len(tid), tid

    def track(self, key: TrackKey) -> TrackLabel:
        is_stream, pid, tid = key
        if is_stream:
            name = "device and event syncs" if tid == str(NONE) else f"stream {tid}"
            return TrackLabel(pid, tid, "overhead" if pid == OVERHEAD_PID else name)
        return TrackLabel(pid, tid, f"thread {tid}{self._title(tid)}")

    def process(self, is_device: bool, pid: str) -> str:
        if is_device:
            return "profiler" if pid == OVERHEAD_PID else f"GPU {pid}"
        return f"process {pid}{self._title(pid)}"

    def _title(self, tid: str) -> str:
        name = tid.isdecimal() and self.thread_names.get(self.process_id << ID_BITS | int(tid))
        return f" ({name})" if name else ""
