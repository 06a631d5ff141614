"""Sort Kineto's events into ranks, processes, threads and streams, and give those their names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.formats.kineto.kinds import classify
from et_engine.formats.kineto.reader import Label
from et_engine.model.schema import DEVICE

# Tools that merge the ranks of a job into one file mark each pid, as in "[TP01-DP00] 4211".
_MERGED_PID = re.compile(r"\[([A-Za-z]+[-_ ]?\d{1,9}(?:-[A-Za-z]+\d{1,9})*)\] *(.*)")
_NUMBER = re.compile(r"\d{1,20}")

Titles = dict[tuple[str, str, str], str]
"""The text of each metadata event, by (its name, pid, tid); the tid is "" for a process."""


class TrackLayout(NamedTuple):
    """A thread or a stream, before it has a place in the tree."""

    pid: str
    tid: str
    is_stream: bool
    name: str
    process: int
    """Index into `Layout.processes`."""


@dataclass
class Layout:
    """What each of the reader's labels means in one rank. The arrays are indexed by label."""

    kind: Ints
    name: Ints
    category: Ints
    track: Ints
    names: list[str]
    categories: list[str]
    tracks: list[TrackLayout]
    processes: list[str]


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


def lay_out(labels: list[Label], used: Iterable[int], titles: Titles) -> Layout:
    """Classify the `used` labels. Host processes come before devices, each in numeric order."""
    kind, name, category = ([0] * len(labels) for _ in range(3))
    track = np.full(len(labels), NONE, np.int32)
    names: dict[str, int] = {}
    categories: dict[str, int] = {}
    codes_on: dict[tuple[bool, str, str], list[int]] = {}
    for code in used:
        label = labels[code]
        spelling, what = classify(label.category, label.name)
        kind[code] = what.value
        name[code] = names.setdefault(label.name, len(names))
        category[code] = categories.setdefault(spelling, len(categories))
        codes_on.setdefault((what in DEVICE, label.pid, label.tid), []).append(code)

    lanes: list[TrackLayout] = []
    processes: dict[tuple[bool, str], int] = {}
    for key in sorted(codes_on, key=_track_order):
        is_stream, pid, tid = key
        track[codes_on[key]] = len(lanes)
        number = tid.removeprefix("stream ")
        title = titles.get(("thread_name", pid, tid))
        # Threads of unknown origin get pid 0 and tid 0, which can be a GPU's stream too.
        if not title or (not is_stream and title.startswith("stream")):
            title = f"stream {number}" if is_stream else f"thread {tid}"
        process = processes.setdefault((is_stream, pid), len(processes))
        lanes.append(TrackLayout(unmarked(pid), number, is_stream, title, process))
    process_names = [_process_name(*key, titles) for key in processes]
    narrowest = np.min_scalar_type(-len(categories) - 1)
    columns = np.array(kind, np.int8), np.array(name, np.int32), np.array(category, narrowest)
    return Layout(*columns, track, list(names), list(categories), lanes, process_names)


def _track_order(key: tuple[bool, str, str]) -> tuple[Any, ...]:
    is_stream, pid, tid = key
    # Pid 0 holds the threads of unknown origin, and the thread whose tid is the pid is the main.
    is_stray = not is_stream and pid == "0"
    is_main = not is_stream and tid == unmarked(pid)
    return is_stream, is_stray, _numbers(pid), pid, not is_main, tid[:1] == "-", _numbers(tid), tid


def _process_name(is_device: bool, pid: str, titles: Titles) -> str:
    label = titles.get(("process_labels", pid, ""), "")
    if is_device:
        return label if label and label != "CPU" else f"device {unmarked(pid)}"
    program = "" if label.startswith("GPU") else titles.get(("process_name", pid, ""))
    return f"process {unmarked(pid)}" + (f" ({program})" if program else "")


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER.findall(text)))


def unmarked(pid: str) -> str:
    """A pid without the rank that a merging tool put before it."""
    found = _MERGED_PID.fullmatch(pid)
    return found[2] if found else pid
