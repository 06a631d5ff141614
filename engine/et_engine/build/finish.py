"""Derive from a tree what every table has: steps, tracks, the times of roots, and device time.

Each column is handed over as soon as it is final, so that few are in memory at once.
"""

from collections.abc import Iterator

import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.intervals import union_length
from et_engine.arrays.types import NONE, Ints
from et_engine.build import launches, steps
from et_engine.build.tree import ArrangedTree, BuiltPart, Put, Times
from et_engine.model.categories import OP_CATEGORY
from et_engine.model.schema import CALLS, DEVICE, DEVICE_WORK, Kind, among
from et_engine.model.tracks import Track
from et_engine.store.index import Part

# Frames and steps cover a thread even while it sleeps, so they are not being busy.
_BUSY = DEVICE_WORK | CALLS | {Kind.OP, Kind.OTHER}


def finish(tree: ArrangedTree, put: Put) -> BuiltPart:
    """Store the columns, and describe the table. Uses up `tree`."""
    spans = steps.find_steps(tree)
    is_op = np.array([text == OP_CATEGORY for text in tree.categories]).take(tree.category)
    put("name", tree.name)
    put("category", tree.category)
    del tree.category

    times, kind, span = tree.times, tree.kind, None
    on_device = np.flatnonzero(among(kind, DEVICE))
    starts = times.start[on_device] if times else on_device
    by_stream = on_device[np.lexsort((starts, tree.track[on_device]))]
    del starts
    tracks = [_track(tree, *each) for each in _track_members(tree, by_stream)]
    put("by_stream", by_stream.astype(np.int32))
    if times:
        span = _measure_processes(times, kind, tracks)
        put("self_time", times.self_time)
        del times.self_time
    found, step = steps.measure(tree, spans, by_stream)
    put("step", step)
    del step, tree.name
    if times:
        put("device", launches.own_device_time(tree.parent, kind, times.dur, is_op))
        put("device_total", forest.subtree_sums(times.dur * among(kind, DEVICE_WORK), tree.size))
        put("start", times.start)
        put("dur", times.dur)
    put("depth", forest.depths_in_preorder(tree.size))
    for key in ("kind", "parent", "size", "track"):
        put(key, getattr(tree, key))
    if tree.source_id is not None:
        put("source_id", tree.source_id)
    part = Part(
        has_times=times is not None,
        size=len(kind),
        entries=tree.entries,
        span=span,
        tracks=tracks,
        steps=found,
        categories=tree.categories,
    )
    return BuiltPart(part, tree.names)


def _track_members(tree: ArrangedTree, by_stream: Ints) -> Iterator[tuple[int, Ints]]:
    """The root of each thread or stream, and the events on it."""
    roots = np.flatnonzero(among(tree.kind, (Kind.THREAD, Kind.STREAM)))
    bounds = np.searchsorted(tree.track[by_stream], np.arange(len(roots) + 1))
    for number, root in enumerate(roots.tolist()):
        if tree.kind[root] == Kind.STREAM:
            yield root, by_stream[bounds[number] : bounds[number + 1]]
        else:
            below = tree.track[root + 1 : root + tree.size[root]]
            yield root, np.flatnonzero(below == number) + (root + 1)


def _track(tree: ArrangedTree, root: int, ids: Ints) -> Track:
    """Describe a thread or stream, and stretch its root over its events."""
    is_stream, busy = bool(tree.kind[root] == Kind.STREAM), None
    if times := tree.times:
        _stretch(times, root, ids)
        if not is_stream:
            times.self_time[root] = max(0, times.dur[root] - times.self_time[ids].sum())
        work = ids[among(tree.kind[ids], _BUSY)]
        busy = union_length(times.start[work], times.start[work] + times.dur[work])
    own_id = NONE if tree.source_id is None else int(tree.source_id[root])
    label = tree.tracks[int(tree.track[root])]
    return Track(
        pid=label.pid,
        tid=label.tid,
        name=label.name,
        is_stream=is_stream,
        id=root,
        process=int(tree.parent[root]),
        root=None if own_id == NONE else own_id,
        events=len(ids),
        busy_ns=busy,
    )


def _measure_processes(times: Times, kind: Ints, tracks: list[Track]) -> tuple[int, int]:
    """Stretch each process over its tracks. Returns the first start and the last end."""
    used = [track.id for track in tracks if track.events]
    starts, ends = times.start[used], times.start[used] + times.dur[used]
    first, last = (int(starts.min()), int(ends.max())) if used else (0, 0)
    times.start[[track.id for track in tracks if not track.events]] = first
    for process in np.flatnonzero(kind == Kind.PROCESS).tolist():
        times.start[process] = first
        _stretch(times, process, np.array([each.id for each in tracks if each.process == process]))
    return first, last


def _stretch(times: Times, root: int, ids: Ints) -> None:
    times.dur[root] = times.self_time[root] = 0
    if len(ids):
        times.start[root] = times.start[ids].min()
        times.dur[root] = (times.start[ids] + times.dur[ids]).max() - times.start[root]
