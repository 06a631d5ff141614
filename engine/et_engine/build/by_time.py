"""Nest events by their times, and put each device event under the call that launched it."""

from dataclasses import dataclass

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base.problems import Problems, damage, oddity
from et_engine.build import communication, launches, nesting
from et_engine.build.events import Events, note
from et_engine.build.layout import Layout
from et_engine.build.tree import ArrangedTree, Put, Times
from et_engine.model.schema import CALLS, DEVICE, GPU_WORK, Kind, among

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


def arrange(
    events: Events, layout: Layout, problems: Problems, put: Put, *, has_text: bool = True
) -> ArrangedTree:
    """Uses up `events`. With `has_text`, each has an entry at its position in the stored text."""
    shape = _shape_of(events, layout, problems)
    roots = np.flatnonzero(shape.row == NONE)

    def column(source: str, at_roots: int) -> Ints:
        values: Ints = getattr(events, source)[shape.row]
        delattr(events, source)
        values[roots] = at_roots
        return values

    put("correlation", column("correlation", NONE))
    if has_text:
        put("event", column("position", NONE))
    start, dur, label = column("start", 0), column("dur", 0), column("label", 0)
    label = label.astype(np.intp)
    kind, name, category = layout.kind[label], layout.name[label], layout.category[label]
    del label, shape.row
    names, categories = _name_roots(shape, layout, kind, name, category)
    tree = ArrangedTree(
        parent=shape.parent,
        size=shape.size,
        track=shape.track,
        kind=kind,
        name=name,
        category=category,
        names=names,
        categories=categories,
        tracks=[lane.label for lane in layout.tracks],
        times=Times(start, dur, shape.self_time),
        options=put.options,
    )
    return communication.mark(tree, put)


def _shape_of(events: Events, layout: Layout, problems: Problems) -> _Shape:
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
    manner = nesting.manners(layout.names, layout.name)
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
            own_manner = None if manner is None else manner.take(events.label[rows])
            nested = nesting.nest(events.start[rows], events.dur[rows], kind[rows], own_manner)
            parent[own] = np.append(own, root).take(nested.parent)
            size[own] = ids[np.arange(len(own)) + nested.size] - own
            shape.self_time[own] = nested.self_time
            note(problems, CROSSING, events, rows[nested.crossing])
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
    rows = np.flatnonzero(among(kind, DEVICE - {Kind.OVERHEAD}))
    calls = launches.find_calls(
        np.flatnonzero(among(kind, CALLS)), rows, events.correlation, events.start
    )
    is_work = among(kind[rows], GPU_WORK)
    note(problems, ORPHAN, events, rows[is_work & (calls == NONE)])
    early = is_work & (calls != NONE) & (events.start[rows] < events.start[calls])
    note(problems, EARLY, events, rows[early])
    rows, calls = rows[calls != NONE], calls[calls != NONE]
    order = np.lexsort((events.start[rows], calls))
    return rows[order], calls[order]


def _name_roots(
    shape: _Shape, layout: Layout, kind: Ints, name: Ints, category: Ints
) -> tuple[list[str], list[str]]:
    codes = {text: code for code, text in enumerate(layout.names)}
    roots = shape.process_ids + shape.track_ids
    titles = layout.processes + [lane.label.name for lane in layout.tracks]
    name[roots] = [codes.setdefault(title, len(codes)) for title in titles]
    category[roots] = len(layout.categories)
    kind[shape.process_ids] = Kind.PROCESS
    kind[shape.track_ids] = [Kind.STREAM if t.is_stream else Kind.THREAD for t in layout.tracks]
    return list(codes), [*layout.categories, ""]
