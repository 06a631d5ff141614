"""Derive from a tree what every table has: steps, tracks, the times of roots, and device time.

Each column is handed over as soon as it is final, so that few are in memory at once.
"""

from collections.abc import Callable, Iterator

import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.blocks import blocks, gather, rows_where
from et_engine.arrays.intervals import merge, union_length
from et_engine.arrays.mapped import release_pages
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import joined
from et_engine.build import launches, steps
from et_engine.build.tree import ArrangedTree, BuiltPart, Put, Times
from et_engine.model.categories import OP_CATEGORY
from et_engine.model.schema import CALLS, DEVICE, DEVICE_WORK, Kind, among
from et_engine.model.tracks import Track
from et_engine.store.index import Part
from et_engine.workers.threads import in_background

# Frames and steps cover a thread even while it sleeps, so they are not being busy.
_BUSY = DEVICE_WORK | CALLS | {Kind.OP, Kind.OTHER}


def finish(tree: ArrangedTree, put: Put) -> BuiltPart:
    """Store the columns, and describe the table. Uses up `tree`."""
    with in_background(put.store, len(tree.kind)) as store:
        return _finish(tree, store)


def _finish(tree: ArrangedTree, put: Callable[[str, Ints], None]) -> BuiltPart:
    """A column is written while the next is worked out, so none may change once it is put."""
    spans = steps.find_steps(tree)
    is_op = gather(np.array([text == OP_CATEGORY for text in tree.categories]), tree.category)
    put("name", tree.name)
    put("category", tree.category)
    del tree.category

    times, kind, span = tree.times, tree.kind, None
    by_stream = _by_stream(tree)
    put("by_stream", by_stream)
    for key in ("kind", "parent"):
        put(key, getattr(tree, key))
    tracks = list(_tracks(tree, by_stream))
    if times:
        span = _measure_processes(times, kind, tracks)
        put("self_time", times.self_time)
        del times.self_time
    found, step = steps.measure(tree, spans, by_stream)
    put("step", step)
    del step, tree.name
    if times:
        put("start", times.start)
        del times.start
        put("device", launches.own_device_time(tree.parent, kind, times.dur, is_op))
        put("device_total", forest.subtree_sums(times.dur, tree.size, among(kind, DEVICE_WORK)))
        put("dur", times.dur)
    put("depth", forest.depths_in_preorder(tree.size))
    for key in ("size", "track"):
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


def _by_stream(tree: ArrangedTree) -> Ints:
    """The ids of all device events, by track and then by start."""
    ids = rows_where(among(tree.kind, DEVICE))
    starts = gather(tree.times.start, ids) if tree.times else ids
    return ids[np.lexsort((starts, gather(tree.track, ids)))]


def _tracks(tree: ArrangedTree, by_stream: Ints) -> Iterator[Track]:
    roots = np.flatnonzero(among(tree.kind, (Kind.THREAD, Kind.STREAM)))
    bounds = np.searchsorted(gather(tree.track, by_stream), np.arange(len(roots) + 1))
    for number, root in enumerate(roots.tolist()):
        if tree.kind[root] == Kind.STREAM:
            ids = by_stream[bounds[number] : bounds[number + 1]]
        else:
            ids = rows_where(tree.track[root + 1 : root + tree.size[root]] == number)
            ids += root + 1
        yield _track(tree, root, ids)
        release_pages()


def _track(tree: ArrangedTree, root: int, ids: Ints) -> Track:
    """Describe a thread or stream, and stretch its root over its events."""
    is_stream, busy = bool(tree.kind[root] == Kind.STREAM), None
    if times := tree.times:
        _stretch(times, root, ids)
        if not is_stream:
            used = sum(times.self_time.take(ids[block]).sum() for block in blocks(0, len(ids)))
            times.self_time[root] = max(0, times.dur[root] - used)
        busy = _busy_time(times, ids[among(gather(tree.kind, ids), _BUSY)])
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
    if bounds := [(starts.min(), ends.max()) for starts, ends in _intervals(times, ids)]:
        firsts, lasts = zip(*bounds, strict=True)
        times.start[root], times.dur[root] = min(firsts), max(lasts) - min(firsts)


def _busy_time(times: Times, ids: Ints) -> int:
    merged = [merge(starts, ends) for starts, ends in _intervals(times, ids)]
    return union_length(joined(starts for starts, _ in merged), joined(ends for _, ends in merged))


def _intervals(times: Times, ids: Ints) -> Iterator[tuple[Ints, Ints]]:
    """When these nodes start and end, a block at a time."""
    for block in blocks(0, len(ids)):
        own = ids[block].astype(np.intp)
        starts = times.start[own]
        yield starts, starts + times.dur[own]
