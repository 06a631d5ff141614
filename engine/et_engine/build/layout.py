"""Sort events into processes, threads and streams."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.build.events import Label
from et_engine.build.tree import TrackLabel
from et_engine.model.schema import DEVICE, Kind

TrackKey = tuple[bool, str, str]
"""Whether it is a stream, its pid and its tid."""


class Naming:
    """How tracks are ordered and named. A format that knows better overrides these."""

    def order(self, key: TrackKey) -> tuple[Any, ...]:
        """Hosts before devices, each in numeric order. A process's tracks must stay together."""
        is_stream, pid, tid = key
        return is_stream, len(pid), pid, len(tid), tid

    def track(self, key: TrackKey) -> TrackLabel:
        is_stream, pid, tid = key
        return TrackLabel(pid, tid, f"stream {tid}" if is_stream else f"thread {tid}")

    def process(self, is_device: bool, pid: str) -> str:
        return f"device {pid}" if is_device else f"process {pid}"


class TrackLayout(NamedTuple):
    """A thread or a stream, before it has a place in the tree."""

    label: TrackLabel
    is_stream: bool
    process: int
    """Index into `Layout.processes`."""


class Layout(msgspec.Struct):
    """What each of the reader's labels means in one rank. The arrays are indexed by label."""

    kind: Ints
    name: Ints
    category: Ints
    track: Ints
    names: list[str]
    categories: list[str]
    tracks: list[TrackLayout]
    processes: list[str]


def lay_out(
    labels: list[Label],
    used: Iterable[int],
    classify: Callable[[Label], tuple[str, Kind]],
    naming: Naming,
) -> Layout:
    """Lay out the `used` labels. `classify` gives the category and the kind of each."""
    kind, name, category = ([0] * len(labels) for _ in range(3))
    track = np.full(len(labels), NONE, np.int32)
    names: dict[str, int] = {}
    categories: dict[str, int] = {}
    codes_on: dict[TrackKey, list[int]] = {}
    for code in used:
        label = labels[code]
        spelling, what = classify(label)
        kind[code] = what.value
        name[code] = names.setdefault(label.name, len(names))
        category[code] = categories.setdefault(spelling, len(categories))
        codes_on.setdefault((what in DEVICE, label.pid, label.tid), []).append(code)

    lanes: list[TrackLayout] = []
    processes: dict[tuple[bool, str], int] = {}
    for key in sorted(codes_on, key=naming.order):
        is_stream, pid, _ = key
        track[codes_on[key]] = len(lanes)
        process = processes.setdefault((is_stream, pid), len(processes))
        lanes.append(TrackLayout(naming.track(key), is_stream, process))
    process_names = [naming.process(*key) for key in processes]
    narrowest = np.min_scalar_type(-len(categories) - 1)
    columns = np.array(kind, np.int8), np.array(name, np.int32), np.array(category, narrowest)
    return Layout(*columns, track, list(names), list(categories), lanes, process_names)
