"""Nest events by their times, and put each device event under the call that launched it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from et_engine.arrays.blocks import blocks, gather, rows_where
from et_engine.arrays.mapped import release_pages, spilled
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import LONG_AGO, joined, ranges
from et_engine.base.problems import Problems, damage, oddity
from et_engine.build import communication, launches, nesting
from et_engine.build.events import Events, note
from et_engine.build.layout import Layout
from et_engine.build.tree import ArrangedTree, Put, Times
from et_engine.model.schema import CALLS, DEVICE, GPU_WORK, Kind, among
from et_engine.workers.threads import map_on_threads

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


class _Launched(NamedTuple):
    """The rows of device events whose call is known, and of those calls; by call, then start."""

    rows: Ints
    calls: Ints


class _Roots(NamedTuple):
    """The ids of the nodes that are no events, in the order of the layout."""

    processes: list[int]
    tracks: list[range]
    """Each with all the ids beneath it."""

    @property
    def ids(self) -> list[int]:
        return self.processes + [ids.start for ids in self.tracks]


def arrange(
    events: Events, layout: Layout, problems: Problems, put: Put, *, has_text: bool = True
) -> ArrangedTree:
    """Uses up `events`. With `has_text`, each has an entry at its position in the stored text."""
    roots = _put_in_preorder(events, layout, problems, put)
    if has_text:
        put("event", events.position)

    kind, track = gather(layout.kind, events.label), spilled(gather(layout.track, events.label))
    kind[roots.processes], track[roots.processes] = Kind.PROCESS, NONE
    for number, (lane, ids) in enumerate(zip(layout.tracks, roots.tracks, strict=True)):
        kind[ids.start], track[ids.start] = Kind.STREAM if lane.is_stream else Kind.THREAD, number
    parent, size, self_time = _nested(events, layout, roots, kind, problems)
    del events.position

    name = spilled(gather(layout.name, events.label))
    category = gather(layout.category, events.label)
    codes = {text: code for code, text in enumerate(layout.names)}
    titles = layout.processes + [lane.label.name for lane in layout.tracks]
    name[roots.ids] = [codes.setdefault(title, len(codes)) for title in titles]
    category[roots.ids] = len(layout.categories)
    tree = ArrangedTree(
        parent=parent,
        size=size,
        track=track,
        kind=kind,
        name=name,
        category=category,
        names=list(codes),
        categories=[*layout.categories, ""],
        tracks=[lane.label for lane in layout.tracks],
        times=Times(events.start, events.dur, self_time),
        options=put.options,
    )
    del events.label, events.start, events.dur
    return communication.mark(tree, put)


def _put_in_preorder(events: Events, layout: Layout, problems: Problems, put: Put) -> _Roots:
    """Give `events` a row for each node, and store their correlation ids, which it then lacks."""
    row, roots = _preorder(events, layout, problems)

    def by_node(values: Ints, at_roots: int) -> Ints:
        moved = gather(values, row)
        moved[roots.ids] = at_roots
        return moved

    put("correlation", by_node(events.correlation, NONE))
    del events.correlation
    events.position = spilled(by_node(events.position, NONE))
    events.start = spilled(by_node(events.start, 0))
    events.dur = spilled(by_node(events.dur, 0))
    events.label = spilled(by_node(events.label, 0))
    return roots


def _preorder(events: Events, layout: Layout, problems: Problems) -> tuple[Ints, _Roots]:
    """The row of `events` behind each node, which is NONE for a root."""
    kind = gather(layout.kind, events.label)
    launched = _launched(events, kind, problems)
    row = np.empty(len(kind) + len(layout.tracks) + len(layout.processes), np.int32)
    roots, at = _Roots([], []), 0
    for lane, rows in zip(layout.tracks, _by_track(events, layout, launched.rows), strict=True):
        if lane.process == len(roots.processes):
            roots.processes.append(at)
            row[at], at = NONE, at + 1
        root = at
        row[at], at = NONE, at + 1
        rows = nesting.in_start_order(rows, events.start, events.dur, kind)
        for block in blocks(0, len(rows)):
            placed = _with_launched(rows[block], kind, launched)
            row[at : at + len(placed)] = placed
            at += len(placed)
        roots.tracks.append(range(root, at))
        release_pages()
    return row, roots


def _launched(events: Events, kind: Ints, problems: Problems) -> _Launched:
    rows = rows_where(among(kind, DEVICE - {Kind.OVERHEAD}))
    calls = launches.find_calls(
        rows_where(among(kind, CALLS)), rows, events.correlation, events.start
    )
    is_work, start = among(gather(kind, rows), GPU_WORK), gather(events.start, rows)
    has_call = calls != NONE
    note(problems, ORPHAN, events, rows[is_work & ~has_call])
    note(problems, EARLY, events, rows[is_work & has_call & (start < gather(events.start, calls))])
    rows, calls = rows[has_call], calls[has_call]
    order = np.lexsort((start[has_call], calls))
    return _Launched(rows[order], calls[order])


def _by_track(events: Events, layout: Layout, launched: Ints) -> Iterator[Ints]:
    """The rows of each track in turn, ascending, without those that are `launched`."""
    count = len(layout.tracks)
    track = gather(layout.track.astype(np.min_scalar_type(-count - 1)), events.label)
    track[launched] = count
    parts: list[list[Ints]] = [[] for _ in range(count)]
    for block in blocks(0, len(track)):
        order = np.argsort(track[block], kind="stable")
        bounds = np.searchsorted(track[block][order], np.arange(count + 1))
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            own = order[bounds[number] : bounds[number + 1]]
            parts[number].append((own + block.start).astype(np.int32))
    del track
    parts.reverse()
    while parts:
        yield np.concatenate([np.zeros(0, np.int32), *parts.pop()])


def _with_launched(rows: Ints, kind: Ints, launched: _Launched) -> Ints:
    """These rows, with each call followed by the device events that it launched."""
    places = np.flatnonzero(among(kind.take(rows), CALLS))
    calls, known = rows[places], launched.calls
    picked, which = ranges(known.searchsorted(calls), known.searchsorted(calls, "right"))
    return np.insert(rows, places[which] + 1, launched.rows[picked])


def _nested(
    nodes: Events, layout: Layout, roots: _Roots, kind: Ints, problems: Problems
) -> tuple[Ints, Ints, Ints]:
    """The parent, the size and the self time of each node."""
    parent = spilled(np.full(len(kind), NONE, np.int32))
    size = spilled(np.ones(len(kind), np.int32))
    self_time = spilled(np.zeros(len(kind), np.int64))
    manner = nesting.manners(layout.names, layout.name)

    def nest(root: int, run: slice) -> Ints:
        """Fill in one run of a thread's events. Returns those that outlast their parent."""
        own = np.flatnonzero(~among(kind[run], DEVICE)) + run.start
        following = np.append(own, run.stop)
        # A device event follows its call, and takes all of its own time.
        parent[run], self_time[run] = own.repeat(np.diff(following)), nodes.dur[run]
        own_manner = None if manner is None else manner.take(nodes.label[own])
        nested = nesting.nest(nodes.start[own], nodes.dur[own], kind[own], own_manner)
        parent[own] = np.append(own, root).take(nested.parent)
        size[own] = following[np.arange(len(own)) + nested.size] - own
        self_time[own] = nested.self_time
        release_pages()
        crossing: Ints = own[nested.crossing]
        return crossing

    for lane, ids in zip(layout.tracks, roots.tracks, strict=True):
        root, process = ids.start, roots.processes[lane.process]
        parent[root], size[root], size[process] = process, len(ids), ids.stop - process
        if lane.is_stream:
            below = slice(root + 1, ids.stop)
            parent[below], self_time[below] = root, nodes.dur[below]
            continue
        runs = _runs_of_subtrees(nodes, kind, ids)
        crossing = map_on_threads(partial(nest, root), runs, len(ids))
        note(problems, CROSSING, nodes, joined(crossing))
        release_pages()
    return parent, size, self_time


def _runs_of_subtrees(nodes: Events, kind: Ints, thread: range) -> Iterator[slice]:
    """Cut a thread's events into runs of about a block, at moments when none of them is open."""
    first, reach = thread.start + 1, np.int64(LONG_AGO)
    for block in blocks(first, thread.stop):
        if block.stop == thread.stop:
            break
        own = np.flatnonzero(~among(kind[block], DEVICE)) + block.start
        start = nodes.start[own]
        reaches = np.maximum.accumulate(np.append(reach, start + nodes.dur[own]))
        cut, reach = int(own[start >= reaches[:-1]].max(initial=first)), reaches[-1]
        if cut > first:
            yield slice(first, cut)
            first = cut
    if first < thread.stop:
        yield slice(first, thread.stop)
