"""Build the `nodes` table of an ET+ file: an ET with Kineto's times and device events added."""

from typing import Any

import msgspec
import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.problems import Problems, oddity
from et_engine.build import by_parent
from et_engine.build.finish import finish
from et_engine.build.tree import BuiltPart, Put, Times
from et_engine.formats.et.reader import NodeColumns
from et_engine.formats.et.tree import NodeTree
from et_engine.formats.kineto import clock
from et_engine.formats.kineto.clock import NO_TIME
from et_engine.formats.kineto.kinds import classify
from et_engine.formats.kineto.reader import nanoseconds
from et_engine.model.entries import Entries
from et_engine.model.schema import DEVICE_WORK, Kind

UNTIMED = oddity(
    "untimed-node", "A node has no usable times, so it spans the nodes within it, or has no length"
)
_LONGEST_NS = 1 << 50  # Two weeks.
_ABSENT = msgspec.Raw(b"null")


class _Added(msgspec.Struct, gc=False):
    """The times are microseconds, kept as text since a float would round them."""

    ts: msgspec.Raw = _ABSENT
    inclusive_dur: msgspec.Raw = _ABSENT
    exclusive_dur: msgspec.Raw = _ABSENT
    cat: Any = None
    stream: Any = None


def build(nodes: NodeColumns, text: Entries, pid: str, problems: Problems, put: Put) -> BuiltPart:
    """One with no usable times counts as a plain ET."""
    tree = NodeTree(nodes, text, problems)
    tree.close_transfers()
    added = [entry or _Added() for entry in text.decode(tree.position, _Added)]
    streams = {}
    for row, entry in enumerate(added):
        if entry.cat is not None and tree.kind[row] > Kind.STREAM:
            kind = classify(str(entry.cat), tree.names[tree.name[row]])[1]
            tree.kind[row] = kind if kind in DEVICE_WORK else Kind.KERNEL
            streams[row] = str(entry.stream or 0)
    lane = tree.place_devices(streams)

    def column(key: str) -> Ints:
        values = nanoseconds(msgspec.json.encode([getattr(entry, key) for entry in added]))
        return np.append(values, np.full(len(tree.kind) - len(added), NO_TIME))

    start, dur, self_time = column("ts"), column("inclusive_dur"), column("exclusive_dur")
    is_event = tree.kind > Kind.STREAM
    is_timed = is_event & (start != NO_TIME) & (dur >= 0) & (dur < _LONGEST_NS)
    if is_timed.any():
        is_timed[is_timed] = clock.believable_starts(start[is_timed])
    if not is_timed.any():
        return finish(by_parent.arrange(tree, pid, put, lane=lane), put)
    tree.note(UNTIMED, np.flatnonzero(is_event & ~is_timed))
    _fill_in(tree.parent, lane, is_timed, start, dur)
    is_stated = is_timed & (self_time >= 0) & (self_time <= dur)
    is_stated[list(streams)] = False
    self_time = np.where(is_stated, self_time, _less_children(tree.parent, lane, dur))
    times = Times(start, dur, self_time)
    built = finish(by_parent.arrange(tree, pid, put, lane=lane, times=times), put)
    built.part.kind, built.part.conversions = "linked", 1
    return built


def _fill_in(parent: Ints, lane: Ints, is_timed: Mask, start: Ints, dur: Ints) -> None:
    """Stretch each node without times over its children, or set it beside its neighbour."""
    order, has_place = forest.preorder(parent), is_timed.copy()
    for row in reversed(order[(parent[order] != NONE) & ~is_timed[parent[order]]].tolist()):
        above = parent[row]
        if has_place[row] and lane[row] == lane[above]:
            end = start[row] + dur[row]
            if has_place[above]:
                end, start[above] = max(end, start[above] + dur[above]), min(start[[above, row]])
            else:
                start[above], has_place[above] = start[row], True
            dur[above] = end - start[above]
    placed = np.flatnonzero(has_place[order])
    lacking = np.flatnonzero(~has_place[order])
    before = order[placed[(np.searchsorted(placed, lacking) - 1).clip(min=0)]]
    start[order[lacking]], dur[order[lacking]] = start[before], 0


def _less_children(parent: Ints, lane: Ints, dur: Ints) -> Ints:
    own, children = dur.copy(), np.flatnonzero((parent != NONE) & (lane == lane[parent]))
    np.subtract.at(own, parent[children], dur[children])
    return own.clip(min=0)
