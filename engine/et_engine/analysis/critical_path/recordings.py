"""The stretches of a window that a rank's files recorded. Nothing is known of the time between."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.threads import Thread
from et_engine.arrays.intervals import merge
from et_engine.model.trace import RankTrace


class RecordedSpan(NamedTuple):
    start: int
    end: int
    threads: list[int]
    host_end: int | None = None
    """For a run of a phase's steps, when the last ends on the host."""


def find_recordings(
    trace: RankTrace, threads: list[Thread], window: tuple[int, int]
) -> list[RecordedSpan]:
    """In time order, from the window's start to its end. Files that overlap make one."""
    whole = [RecordedSpan(*window, list(range(len(threads))))]
    if len(trace.files) == 1:
        return whole
    tracks = trace.tracks
    roots = tracks["id"].filter(tracks["events"] > 0).to_numpy()
    start, end = trace.col.start[roots], trace.col.start[roots] + trace.col.dur[roots]
    by_file = [(roots >= file.ids.start) & (roots < file.ids.stop) for file in trace.files]
    extents = np.array([(start[own].min(), end[own].max()) for own in by_file if own.any()])
    starts, ends = merge(*extents.reshape(-1, 2).T)
    inside = (ends > window[0]) & (starts < window[1])
    if inside.sum() < 2:
        return whole
    found = []
    for first, last in zip(starts[inside].tolist(), ends[inside].tolist(), strict=True):
        own = [at for at, t in enumerate(threads) if first <= trace.col.start[t.root] <= last]
        found.append(RecordedSpan(first, last, own))
    found[0], found[-1] = found[0]._replace(start=window[0]), found[-1]._replace(end=window[1])
    return found
