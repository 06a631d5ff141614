"""Build one rank's `nodes` table from its Kineto events.

Each column is handed over as soon as it is final, so that few are in memory at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.intervals import union_length
from et_engine.arrays.types import NONE, Ints
from et_engine.base.problems import Problems, damage, oddity
from et_engine.build import launches, nesting, steps
from et_engine.formats.kineto import clock
from et_engine.formats.kineto.reader import Events
from et_engine.formats.kineto.tracks import Layout
from et_engine.model.categories import OP_CATEGORY
from et_engine.model.schema import CALLS, DEVICE, DEVICE_WORK, GPU_WORK, Kind, among
from et_engine.model.tracks import Step, Track
from et_engine.store.index import Part

Put = Callable[[str, Ints], None]
"""Stores a finished column under its name."""

CROSSING = damage(
    "crossing", "An op or annotation outlasted the one that it began in; both were kept"
)
EARLY = damage(
    "before-launch",
    "A device event began before its launch, so the clocks disagree; times were kept",
)
ORPHAN = oddity(
    "no-launch", "A device event's launch was not recorded, so it is listed under its stream"
)


@dataclass
class _Shape:
    """The tree, with the row of `Events` behind each node: NONE for a root."""

    row: Ints
    parent: Ints
    size: Ints
    track: Ints
    self_time: Ints
    track_ids: list[int]
    process_ids: list[int]


def build(events: Events, layout: Layout, problems: Problems, put: Put) -> tuple[Part, list[str]]:
    """Store the columns, and return the table's description and names. Uses up `events`."""
    shape = _arrange(events, layout, problems)
    roots = np.flatnonzero(shape.row == NONE)

    def column(source: str, at_roots: int) -> Ints:
        values: Ints = getattr(events, source)[shape.row]
        delattr(events, source)
        values[roots] = at_roots
        return values

    put("correlation", column("correlation", NONE))
    put("event", column("position", NONE))
    start, dur, label = column("start", 0), column("dur", 0), column("label", 0)
    label = label.astype(np.intp)
    kind, name, category = layout.kind[label], layout.name[label], layout.category[label]
    del label, shape.row
    names, categories = _name_roots(shape, layout, kind, name, category)
    put("name", name)
    put("category", category)
    is_op = np.array([text == OP_CATEGORY for text in categories]).take(category)
    found = [
        Step(steps.step_number(names[name[node]]), node, int(start[node]), int(dur[node]))
        for node in np.flatnonzero(kind == Kind.STEP).tolist()
    ]
    found.sort(key=lambda step: step.start_ns or 0)
    del name, category

    on_device = np.flatnonzero(among(kind, DEVICE))
    by_stream = on_device[np.lexsort((start[on_device], shape.track[on_device]))]
    tracks = _measure_roots(shape, layout, kind, start, dur, by_stream)
    put("self_time", shape.self_time)
    del shape.self_time
    put("by_stream", by_stream.astype(np.int32))
    put("step", _step_column(found, start, shape.parent, on_device, roots))
    put("device", launches.own_device_time(shape.parent, kind, dur, is_op))
    put("device_total", forest.subtree_sums(dur * among(kind, DEVICE_WORK), shape.size))
    put("depth", forest.depths_in_preorder(shape.size))
    for key, values in {"start": start, "dur": dur, "kind": kind}.items():
        put(key, values)
    for key in ("parent", "size", "track"):
        put(key, getattr(shape, key))
    part = Part(
        kind="kineto",
        has_times=True,
        size=len(kind),
        span=(int(start[roots].min()), int((start[roots] + dur[roots]).max())),
        tracks=tracks,
        steps=found,
        categories=categories,
    )
    return part, names


def _arrange(events: Events, layout: Layout, problems: Problems) -> _Shape:
    kind = layout.kind[events.label]
    launched, calls = _launched(events, kind, problems)
    device_children = np.zeros(len(kind), np.int32)
    np.add.at(device_children, calls, np.int32(1))
    track = layout.track[events.label]
    count = len(kind) + len(layout.tracks) + len(layout.processes)
    row, parent, size, on_track = (np.full(count, NONE, np.int32) for _ in range(4))
    shape = _Shape(row, parent, size, on_track, np.zeros(count, np.int64), [], [])

    has_call = np.zeros(len(kind), np.bool_)
    has_call[launched] = True
    free = np.flatnonzero(~has_call)
    bounds = np.append(0, np.cumsum(np.bincount(track[free], minlength=len(layout.tracks))))
    free = free[np.argsort(track[free], kind="stable")].astype(np.int32)
    node_of = np.empty(len(kind), np.int32)
    at = 0
    for number, lane in enumerate(layout.tracks):
        if lane.process == len(shape.process_ids):
            shape.process_ids.append(at)
            at += 1
        root, rows = at, free[bounds[number] : bounds[number + 1]].astype(np.intp)
        rows = rows[nesting.start_order(events.start[rows], events.dur[rows], kind[rows])]
        # Each event is followed by the device events that it launched.
        ids = np.cumsum(np.append(root + 1, device_children[rows] + 1))
        at, own = int(ids[-1]), ids[:-1]
        row[own], node_of[rows], on_track[root:at] = rows, own, number
        if lane.is_stream:
            parent[own], size[own], shape.self_time[own] = root, 1, events.dur[rows]
        else:
            nested = nesting.nest(events.start[rows], events.dur[rows], kind[rows])
            parent[own] = np.append(own, root).take(nested.parent)
            size[own] = ids[np.arange(len(own)) + nested.size] - own
            shape.self_time[own] = nested.self_time
            clock.note(problems, CROSSING, events, rows[nested.crossing])
            del nested
        process = shape.process_ids[-1]
        parent[root], size[root], size[process] = process, at - root, at - process
        shape.track_ids.append(root)

    place = np.arange(len(calls)) - np.searchsorted(calls, calls)
    own = node_of[calls] + 1 + place
    row[own], parent[own], size[own] = launched, node_of[calls], 1
    on_track[own], shape.self_time[own] = track[launched], events.dur[launched]
    return shape


def _launched(events: Events, kind: Ints, problems: Problems) -> tuple[Ints, Ints]:
    """The rows of device events whose call is known, and of those calls; by call, then start."""
    rows = np.flatnonzero(among(kind, DEVICE))
    calls = launches.find_calls(
        np.flatnonzero(among(kind, CALLS)), rows, events.correlation, events.start
    )
    is_work = among(kind[rows], GPU_WORK)
    clock.note(problems, ORPHAN, events, rows[is_work & (calls == NONE)])
    early = is_work & (calls != NONE) & (events.start[rows] < events.start[calls])
    clock.note(problems, EARLY, events, rows[early])
    rows, calls = rows[calls != NONE], calls[calls != NONE]
    order = np.lexsort((events.start[rows], calls))
    return rows[order], calls[order]


def _name_roots(
    shape: _Shape, layout: Layout, kind: Ints, name: Ints, category: Ints
) -> tuple[list[str], list[str]]:
    codes = {text: code for code, text in enumerate(layout.names)}
    roots = shape.process_ids + shape.track_ids
    titles = layout.processes + [lane.name for lane in layout.tracks]
    name[roots] = [codes.setdefault(title, len(codes)) for title in titles]
    category[roots] = len(layout.categories)
    kind[shape.process_ids] = Kind.PROCESS
    kind[shape.track_ids] = [Kind.STREAM if t.is_stream else Kind.THREAD for t in layout.tracks]
    return list(codes), [*layout.categories, ""]


def _measure_roots(
    shape: _Shape, layout: Layout, kind: Ints, start: Ints, dur: Ints, by_stream: Ints
) -> list[Track]:
    """Stretch each root over its events, and describe the tracks."""
    tracks = []
    bounds = np.searchsorted(shape.track[by_stream], np.arange(len(layout.tracks) + 1))
    for number, (lane, root) in enumerate(zip(layout.tracks, shape.track_ids, strict=True)):
        if lane.is_stream:
            ids = by_stream[bounds[number] : bounds[number + 1]]
            work = ids[among(kind[ids], DEVICE_WORK)]
        else:
            span = slice(root + 1, root + shape.size[root])
            ids = np.flatnonzero(shape.track[span] == number) + span.start
            # Frames and steps cover a thread even while it sleeps, so they are not being busy.
            work = ids[among(kind[ids], CALLS | {Kind.OP, Kind.OTHER})]
        start[root] = start[ids[0]]
        dur[root] = (start[ids] + dur[ids]).max() - start[root]
        if not lane.is_stream:
            shape.self_time[root] = max(0, dur[root] - shape.self_time[ids].sum())
        busy = union_length(start[work], start[work] + dur[work])
        process = shape.process_ids[lane.process]
        tracks.append(
            Track(
                lane.pid, lane.tid, lane.name, lane.is_stream, root, process, None, len(ids), busy
            )
        )
    for process in shape.process_ids:
        own = [track.id for track in tracks if track.process == process]
        start[process] = start[own].min()
        dur[process] = (start[own] + dur[own]).max() - start[process]
    return tracks


def _step_column(
    found: list[Step], start: Ints, parent: Ints, on_device: Ints, roots: Ints
) -> Ints:
    if not found:
        return np.full(len(start), NONE, np.int32)
    numbers, starts, lengths = np.array([(s.step, s.start_ns, s.dur_ns) for s in found]).T
    step = steps.steps_at(start, numbers, starts, starts + lengths)
    launched = on_device[~np.isin(parent[on_device], roots)]
    step[launched] = step[parent[launched]]
    step[roots] = NONE
    return step
