"""Sort Kineto's events into ranks, processes, threads and streams, and give those their names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from et_engine.build.events import Label
from et_engine.build.layout import Naming, TrackKey
from et_engine.build.tree import TrackLabel
from et_engine.model.tracks import OVERHEAD_PID

# Tools that merge the ranks of a job into one file mark each pid, as in "[TP01-DP00] 4211".
_MERGED_PID = re.compile(r"\[([A-Za-z]+[-_ ]?\d{1,9}(?:-[A-Za-z]+\d{1,9})*)\] *(.*)")
_NUMBER = re.compile(r"\d{1,20}")

Titles = dict[tuple[str, str, str], str]
"""The text of each metadata event, by (its name, pid, tid); the tid is "" for a process."""


def merged_ranks(labels: list[Label]) -> list[int | None]:
    """The rank that each label's pid is marked with, if any."""
    marks = {pid: _MERGED_PID.fullmatch(pid) for pid in {label.pid for label in labels}}
    numbers = {pid: _numbers(found[1]) for pid, found in marks.items() if found}
    distinct = sorted(set(numbers.values()))
    # With several axes, such as TP and DP, no one number is the rank: count them in order.
    rank = {key: key[0] if len(key) == 1 else place for place, key in enumerate(distinct)}
    return [rank[numbers[label.pid]] if label.pid in numbers else None for label in labels]


def titles_of(metadata: Iterable[tuple[Label, dict[str, Any]]]) -> Titles:
    """Collect the names given by metadata events."""
    titles: Titles = {}
    for label, event in metadata:
        args = event.get("args")
        text = args.get("name", args.get("labels")) if isinstance(args, dict) else None
        if isinstance(text, str):
            tid = label.tid if label.name.startswith("thread") else ""
            titles[label.name, label.pid, tid] = text.strip()
    return titles


@dataclass
class ChromeNaming(Naming):
    """By the file's metadata events, and by what Kineto's pids and tids mean."""

    titles: Titles

    def order(self, key: TrackKey) -> tuple[Any, ...]:
        is_stream, pid, tid = key
        # Pid 0 holds the threads of unknown origin, and the main thread's tid is the pid.
        is_stray = unmarked(pid) == (OVERHEAD_PID if is_stream else "0")
        is_main = not is_stream and tid == unmarked(pid)
        process = is_stream, is_stray, _numbers(pid), pid
        return *process, not is_main, tid[:1] == "-", _numbers(tid), tid

    def track(self, key: TrackKey) -> TrackLabel:
        is_stream, pid, tid = key
        if is_stream and unmarked(pid) == OVERHEAD_PID:
            return TrackLabel(OVERHEAD_PID, tid, "overhead")
        number, title = tid.removeprefix("stream "), self.titles.get(("thread_name", pid, tid))
        # Threads of unknown origin get pid 0 and tid 0, which can be a GPU's stream too.
        if not title or (not is_stream and title.startswith("stream")):
            title = f"stream {number}" if is_stream else f"thread {tid}"
        return TrackLabel(unmarked(pid), number, title)

    def process(self, is_device: bool, pid: str) -> str:
        label = self.titles.get(("process_labels", pid, ""), "")
        if is_device and unmarked(pid) == OVERHEAD_PID:
            return "profiler"
        if is_device:
            return label if label and label != "CPU" else f"device {unmarked(pid)}"
        program = "" if label.startswith("GPU") else self.titles.get(("process_name", pid, ""))
        return f"process {unmarked(pid)}" + (f" ({program})" if program else "")


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER.findall(text)))


def unmarked(pid: str) -> str:
    """A pid without the rank that a merging tool put before it."""
    found = _MERGED_PID.fullmatch(pid)
    return found[2] if found else pid
