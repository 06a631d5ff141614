"""Build the `nodes` table of a Chakra file, whose nodes have dependencies and their own times."""

import heapq
import itertools
from collections import defaultdict

import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.problems import Problems, damage, oddity
from et_engine.build import by_parent
from et_engine.build.finish import finish
from et_engine.build.tree import BuiltPart, Put, Times
from et_engine.formats.chakra.kinds import NodeType
from et_engine.formats.chakra.reader import ChakraFile, ChakraRecord
from et_engine.formats.et.reader import NodeColumns
from et_engine.formats.et.tree import NO_PARENT, NO_ROOT, ROOT_NAME, NodeTree
from et_engine.formats.kineto.kinds import classify
from et_engine.model.categories import KERNEL_CATEGORY
from et_engine.model.collective_names import ON_HOST
from et_engine.model.entries import Entries
from et_engine.model.schema import DEVICE_WORK, Kind

NO_STARTS = oddity(
    "no-starts",
    "The file has durations but no start times. Starts, spans, idle time and the critical path "
    "are not measured: they come from running each node as early as its dependencies allow",
)
NO_DEPENDENCY = damage(
    "no-data-dependency", "A data dependency names a node that is not in the file"
)
NO_CONTROLLER = oddity(
    "no-control-dependency", "A control dependency names a node that is not in the file"
)
DEPENDENCY_CYCLE = damage(
    "dependency-cycle",
    "The dependencies have a cycle, so a node was run before those that it needs",
)
ABSURD_TIME = damage("bad-time", "A node's start or duration is impossible, and was ignored")

_LONGEST_US = 10**10  # Three hours.
_LATEST_US = 1 << 52
_EXACT = ("start_ns", "inclusive_ns")
_COMMUNICATION = (NodeType.SEND, NodeType.RECEIVE, NodeType.COLLECTIVE)


def build(file: ChakraFile, text: Entries, problems: Problems, put: Put) -> BuiltPart:
    # Chakra's converter drops the roots and parents that no dependency needs.
    tree = NodeTree(_nodes(file.records), text, problems, expected=(NO_PARENT, NO_ROOT))
    records = [file.records[position] for position in tree.position.tolist()]
    streams = {}
    for row, record in enumerate(records):
        if tree.kind[row] > Kind.STREAM and _is_on_device(record):
            tree.kind[row] = _device_kind(record)
            unnamed = "communication" if record.type in _COMMUNICATION else "compute"
            streams[row] = str(record.attrs.get("stream", record.attrs.get("tid", unnamed)))
        elif record.type == NodeType.METADATA and tree.kind[row] == Kind.OP:
            tree.kind[row] = Kind.ANNOTATION
    lane = tree.place_devices(streams)
    times = _times(tree, lane, records, _dependencies(tree, records, file.is_whole))
    pid = str(file.header.get("pid", 0))
    built = finish(by_parent.arrange(tree, pid, put, lane=lane, times=times), put)
    built.part.conversions = 2  # From an ET+, which is from an ET.
    return built


def _is_on_device(record: ChakraRecord) -> bool:
    """Gloo runs on host threads, though simulators want its collectives marked otherwise."""
    is_host = record.type == NodeType.METADATA or record.name.startswith(ON_HOST)
    return not (is_host or record.attrs.get("is_cpu_op"))


def _device_kind(record: ChakraRecord) -> Kind:
    if record.type in _COMMUNICATION:
        return Kind.COMM
    if record.type in (NodeType.LOAD, NodeType.STORE) or record.name.startswith("Memcpy"):
        return Kind.MEMCPY
    if record.name.startswith("Memset"):
        return Kind.MEMSET
    kind = classify(str(record.attrs.get("cat", KERNEL_CATEGORY)), record.name)[1]
    return kind if kind in DEVICE_WORK else Kind.KERNEL


def _nodes(records: list[ChakraRecord]) -> NodeColumns:
    """Control dependencies are callers only in a file that kept PyTorch's thread roots.

    In others, a device event's op is the host node just before it, if it depends on that.
    """
    codes: dict[str, int] = {}
    names = [codes.setdefault(record.name, len(codes)) for record in records]
    if any(ROOT_NAME.fullmatch(name) for name in codes):
        parents = [record.ctrl_deps[0] if record.ctrl_deps else NONE for record in records]
    else:
        parents, host = [], NONE
        for record in records:
            is_launched = _is_on_device(record) and host in record.data_deps
            parents.append(host if is_launched else NONE)
            host = host if _is_on_device(record) else record.id
    ids = np.array([record.id for record in records], np.int64)
    parent_ids = np.array([each if each < 1 << 63 else NONE for each in parents], np.int64)
    return NodeColumns(list(codes), np.array(names, np.int32), ids, parent_ids)


def _dependencies(tree: NodeTree, records: list[ChakraRecord], is_whole: bool) -> list[list[int]]:
    """For each row of the tree, the rows that must end before it starts."""
    row_of = {record.id: row for row, record in reversed(list(enumerate(records)))}
    needs = [[row_of[each] for each in r.data_deps if each in row_of] for r in records]
    for row, record in enumerate(records if is_whole else ()):
        where = f"at node {record.id}"
        tree.problems.add(NO_DEPENDENCY, where, len(record.data_deps) - len(needs[row]))
        absent = sum(each not in row_of for each in record.ctrl_deps)
        if tree.kind[row] > Kind.STREAM:
            tree.problems.add(NO_CONTROLLER, where, absent)
    return needs + [[] for _ in range(len(tree.kind) - len(records))]


def _times(
    tree: NodeTree, lane: Ints, records: list[ChakraRecord], needs: list[list[int]]
) -> Times | None:
    is_event = tree.kind > Kind.STREAM
    absurd = [r for r in records if r.duration > _LONGEST_US or r.start > _LATEST_US]
    if absurd:
        tree.problems.add(ABSURD_TIME, f"at node {absurd[0].id}", len(absurd))

    def column(values: list[int]) -> Ints:
        padded = np.array(values + [0] * (len(is_event) - len(values)), np.int64)
        return np.where(is_event, padded, 0)

    own = column([r.duration * 1000 if r.duration <= _LONGEST_US else 0 for r in records])
    start = column([r.start * 1000 if r.start <= _LATEST_US else 0 for r in records])
    order = forest.preorder(tree.parent)
    nested = order[is_event[order] & is_event[tree.parent[order]]]
    nested = nested[lane[nested] == lane[tree.parent[nested]]]
    if len(nested):  # A call tree fixes the order within each thread.
        hosts = order[is_event[order] & (tree.kind[lane[order]] == Kind.THREAD)].tolist()
        for before, row in itertools.pairwise(hosts):
            if lane[before] == lane[row]:
                needs[row].append(before)
    earliest = _earliest_starts(tree, lane.tolist(), own.tolist(), needs)
    if exact := _exact_times(records, is_event):
        start, dur = map(column, exact)
        own = dur.copy()
        np.subtract.at(own, tree.parent[nested], dur[nested])
        return Times(start, dur, own.clip(min=0))
    if not start.any():
        if not own.any():
            return None
        start = earliest
        tree.problems.add(NO_STARTS, "for all nodes")
    elif np.median(start[is_event]) > _LONGEST_US * 1000 and (is_event & (start == 0)).any():
        # On a clock that far along, 0 is a start that was left out.
        tree.note(ABSURD_TIME, np.flatnonzero(is_event & (start == 0)))
        start[start == 0] = start[start > 0].min()
    dur = own.copy()  # A host node's duration leaves out its children.
    for row in reversed(nested.tolist()):
        dur[tree.parent[row]] += dur[row]
    for row in reversed(nested.tolist()):
        above = tree.parent[row]
        dur[above] = max(dur[above], start[row] + dur[row] - start[above])
    return Times(start, dur, own)


def _exact_times(records: list[ChakraRecord], is_event: Mask) -> tuple[list[int], list[int]] | None:
    """The starts and lengths in nanoseconds that our own files carry, if every node has them."""
    starts, lengths = [], []
    for record, is_needed in zip(records, is_event.tolist(), strict=False):
        start, length = (record.attrs.get(key, None if is_needed else 0) for key in _EXACT)
        if not (type(start) is int and type(length) is int):
            return None
        if not (abs(start) < _LATEST_US * 1000 and 0 <= length < _LONGEST_US * 1000):
            return None
        starts.append(start)
        lengths.append(length)
    return starts, lengths


def _earliest_starts(
    tree: NodeTree, lane: list[int], dur: list[int], needs: list[list[int]]
) -> Ints:
    """Run each node once its dependencies have ended and its thread or stream is free."""
    waiting, followers = [len(rows) for rows in needs], defaultdict(list)
    for row, rows in enumerate(needs):
        for needed in rows:
            followers[needed].append(row)
    ready_at, free_at = [0] * len(needs), defaultdict[int, int](int)
    start: dict[int, int] = {}
    ready = [(0, row) for row, count in enumerate(waiting) if not count]
    unstarted = (row for row in range(len(needs)) if row not in start)
    while len(start) < len(needs):
        if not ready:
            row = next(unstarted)
            tree.note(DEPENDENCY_CYCLE, np.array([row]))
            ready, waiting[row] = [(ready_at[row], row)], 0
        moment, row = heapq.heappop(ready)
        start[row] = min(max(moment, free_at[lane[row]]), _LATEST_US * 1000)
        end = free_at[lane[row]] = start[row] + dur[row]
        for follower in followers[row]:
            ready_at[follower] = max(ready_at[follower], end)
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, (ready_at[follower], follower))
    return np.array([start[row] for row in range(len(needs))], np.int64)
