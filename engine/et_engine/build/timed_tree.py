"""Build the `nodes` table of a tree whose nodes name their parents and have times as well.

ET+ and Chakra files are such trees. Neither records launch calls, so a device event lies directly
under its op.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.intervals import union_length
from et_engine.arrays.types import NONE, Ints
from et_engine.build import steps
from et_engine.formats.et.tree import NodeTree
from et_engine.formats.kineto.tree import Put
from et_engine.model.categories import ANNOTATION_CATEGORY, KERNEL_CATEGORY, OP_CATEGORY
from et_engine.model.schema import DEVICE, DEVICE_WORK, GPU_WORK, Kind, among
from et_engine.model.tracks import Step, Track
from et_engine.store.index import Part

_CATEGORIES = {
    **dict.fromkeys((Kind.STEP, Kind.ANNOTATION), ANNOTATION_CATEGORY),
    **dict.fromkeys((Kind.KERNEL, Kind.COMM), KERNEL_CATEGORY),
    Kind.OP: OP_CATEGORY,
    Kind.MEMCPY: "gpu_memcpy",
    Kind.MEMSET: "gpu_memset",
    Kind.ACCEL: "mtia_ccp_events",
    Kind.RANGE: "cuda_profiler_range",
}


@dataclass
class Times:
    """Nanoseconds for each row of a `NodeTree`. Those of roots are ignored."""

    start: Ints
    dur: Ints
    self_time: Ints


def place_devices(tree: NodeTree, streams: dict[int, str]) -> Ints:
    """Connect the tree, and give the row of each row's thread or stream.

    `streams` names the stream of each row that is a device event. One with no op goes under it.
    """
    on_device = np.fromiter(streams, np.int64, len(streams))
    tree.connect()
    is_device = among(tree.kind, DEVICE)
    above = forest.nearest(tree.parent, ~is_device, tree.parent)
    has_op = (above != NONE) & (tree.kind[above] > Kind.STREAM)
    tree.parent = above
    tree.adopt(np.flatnonzero((tree.kind > Kind.STREAM) & ~is_device & (above == NONE)))
    roots: dict[str, int] = {}
    device = tree.add_root(Kind.PROCESS, NONE, "device") if streams else NONE
    for stream in sorted(set(streams.values()), key=lambda text: (len(text), text)):
        roots[stream] = tree.add_root(Kind.STREAM, device, f"stream {stream}")
        tree.tid[roots[stream]] = stream
    root_of = np.array([roots[stream] for stream in streams.values()], np.int64)
    tree.parent[on_device] = np.where(has_op[on_device], tree.parent[on_device], root_of)
    lane = forest.nearest(tree.parent, tree.kind <= Kind.STREAM, np.arange(len(tree.kind)))
    lane[on_device] = root_of
    return lane


def store(
    tree: NodeTree,
    lane: Ints,
    times: Times | None,
    header: dict[str, Any],
    kind_of_file: str,
    put: Put,
) -> Part:
    """Store the columns, and return the table's description."""
    has_times, count = times is not None, len(tree.kind)
    times = times or Times(*(np.zeros(count, np.int64) for _ in range(3)))
    by_start = np.argsort(np.where(tree.kind <= Kind.STREAM, -1, times.start), kind="stable")
    order = by_start[forest.preorder(_inverse(by_start)[tree.parent[by_start]])]
    node_of = _inverse(order)
    parent, kind, lane = node_of[tree.parent[order]], tree.kind[order], node_of[lane[order]]
    start, dur, self_time = times.start[order], times.dur[order], times.self_time[order]
    size, name, source_id = (
        forest.sizes_in_preorder(parent),
        tree.name[order],
        tree.source_id[order],
    )

    roots = np.flatnonzero(among(kind, (Kind.THREAD, Kind.STREAM)))
    track = np.where(kind == Kind.PROCESS, NONE, np.searchsorted(roots, lane)).astype(np.int32)
    events = np.flatnonzero(kind > Kind.STREAM)
    by_track = events[np.lexsort((start[events], track[events]))]
    bounds = np.searchsorted(track[by_track], np.arange(len(roots) + 1))
    span = (int(start[events].min()), int((start + dur)[events].max())) if len(events) else (0, 0)
    start[kind <= Kind.STREAM], dur[kind <= Kind.STREAM], self_time[kind <= Kind.STREAM] = (
        span[0],
        0,
        0,
    )
    tracks = []
    for number, root in enumerate(roots.tolist()):
        ids, is_stream = by_track[bounds[number] : bounds[number + 1]], kind[root] == Kind.STREAM
        _stretch(root, ids, start, dur)
        self_time[root] = 0 if is_stream else max(0, dur[root] - self_time[ids].sum())
        work = ids[among(kind[ids], DEVICE_WORK | {Kind.OP})]
        busy = union_length(start[work], start[work] + dur[work]) if has_times else None
        tid, own_id = tree.tid[int(order[root])], int(source_id[root])
        pid = "0" if is_stream else str(header.get("pid", 0))
        title = f"{Kind(kind[root]).label} {tid}"
        place = (bool(is_stream), root, int(parent[root]), None if own_id == NONE else own_id)
        tracks.append(Track(pid, tid, title, *place, len(ids), busy))
    for process in np.flatnonzero(kind == Kind.PROCESS).tolist():
        _stretch(process, roots[parent[roots] == process], start, dur)

    marks = np.flatnonzero(kind == Kind.STEP)
    marks = marks[np.argsort(start[marks], kind="stable")]
    numbers = [steps.step_number(tree.names[code]) for code in name[marks]]
    found = [
        Step(number, mark, *((int(start[mark]), int(dur[mark])) if has_times else (None, None)))
        for number, mark in zip(numbers, marks.tolist(), strict=True)
    ]
    step = np.full(count, NONE, np.int32)
    if found:
        step = steps.steps_at(start, np.array(numbers), start[marks], start[marks] + dur[marks])
        for number, mark in zip(numbers, marks.tolist(), strict=True):
            step[mark : mark + size[mark]] = number
        launched = events[among(kind[events], DEVICE) & (kind[parent[events]] > Kind.STREAM)]
        step[launched], step[kind <= Kind.STREAM] = step[parent[launched]], NONE

    categories = list(dict.fromkeys(["", *_CATEGORIES.values()]))
    category = np.array([categories.index(_CATEGORIES.get(each, "")) for each in Kind], np.int8)
    columns = {"parent": parent, "size": size, "track": track, "kind": kind, "name": name}
    columns |= {"depth": forest.depths_in_preorder(size), "category": category[kind], "step": step}
    columns |= {"source_id": source_id, "et_event": tree.position[order]}
    columns["by_stream"] = by_track[among(kind[by_track], DEVICE)].astype(np.int32)
    if has_times:
        columns |= {"start": start, "dur": dur, "self_time": self_time}
        columns["device"] = _device_time(parent, kind, dur)
        columns["device_total"] = forest.subtree_sums(dur * among(kind, DEVICE_WORK), size)
    for key, values in columns.items():
        put(key, values)
    return Part(
        kind=kind_of_file,
        has_times=has_times,
        size=count,
        entries=int((tree.position != NONE).sum()),
        span=span if has_times else None,
        tracks=tracks,
        steps=found,
        categories=categories,
    )


def _inverse(order: Ints) -> Ints:
    """Where each row went. NONE stays NONE."""
    place = np.empty(len(order) + 1, np.int32)
    place[order], place[NONE] = np.arange(len(order)), NONE
    return place


def _stretch(root: int, ids: Ints, start: Ints, dur: Ints) -> None:
    if len(ids):
        start[root] = start[ids].min()
        dur[root] = (start[ids] + dur[ids]).max() - start[root]


def _device_time(parent: Ints, kind: Ints, dur: Ints) -> Ints:
    work = np.flatnonzero(among(kind, GPU_WORK))
    device = np.zeros(len(parent), np.int64)
    device[work] = dur[work]
    op = forest.nearest(parent, kind == Kind.OP, parent[work])
    np.add.at(device, op[op != NONE], dur[work[op != NONE]])
    return device
