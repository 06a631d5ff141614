"""Put in pre-order the nodes of a file that names their parents."""

from collections.abc import Mapping

import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.types import NONE, Ints
from et_engine.build import communication
from et_engine.build.tree import CATEGORY_OF, ArrangedTree, Put, StepRule, Times, TrackLabel
from et_engine.model.schema import Kind, among


class ParentedRows:
    """Nodes in the order that they began, with their roots: all events lie under a track.

    No launch calls are recorded, so a device event lies directly under its op.
    """

    parent: Ints
    kind: Ints
    name: Ints
    names: list[str]
    source_id: Ints
    position: Ints
    """In the stored text; NONE for a root that the file lacks."""
    tid: dict[int, str]
    """Of each thread and stream, by its row."""


def arrange(
    rows: ParentedRows,
    pid: str,
    put: Put,
    *,
    lane: Ints | None = None,
    times: Times | None = None,
    step_rule: StepRule = StepRule.START_OR_ANCESTOR,
    category_of: Mapping[Kind, str] = CATEGORY_OF,
) -> ArrangedTree:
    """`lane` has the row of each row's thread or stream, if not all lie under their own."""
    if times:
        by_start = np.argsort(np.where(rows.kind <= Kind.STREAM, -1, times.start), kind="stable")
        order = by_start[forest.preorder(_inverse(by_start)[rows.parent[by_start]])]
        times = Times(times.start[order], times.dur[order], times.self_time[order])
    else:
        order = forest.preorder(rows.parent)
    node_of = _inverse(order)
    parent, kind = node_of[rows.parent[order]], rows.kind[order]
    is_track = among(kind, (Kind.THREAD, Kind.STREAM))
    track = np.cumsum(is_track, dtype=np.int32) - 1
    if lane is not None:
        track = track[node_of[lane[order]]]
    track[kind == Kind.PROCESS] = NONE
    tracks = []
    for row in order[is_track].tolist():
        tid, what = rows.tid[row], Kind(rows.kind[row])
        tracks.append(TrackLabel("0" if what is Kind.STREAM else pid, tid, f"{what.label} {tid}"))
    categories = list(dict.fromkeys(["", *category_of.values()]))
    category = np.array([categories.index(category_of.get(each, "")) for each in Kind], np.int8)
    put("et_event", rows.position[order])
    tree = ArrangedTree(
        parent=parent,
        size=forest.sizes_in_preorder(parent),
        track=track,
        kind=kind,
        name=rows.name[order],
        category=category[kind],
        names=rows.names,
        categories=categories,
        tracks=tracks,
        times=times,
        step_rule=step_rule,
        source_id=rows.source_id[order],
        entries=int((rows.position != NONE).sum()),
        options=put.options,
    )
    return communication.mark(tree, put)


def _inverse(order: Ints) -> Ints:
    """Where each row went. NONE stays NONE."""
    place = np.empty(len(order) + 1, np.int32)
    place[order], place[NONE] = np.arange(len(order)), NONE
    return place
