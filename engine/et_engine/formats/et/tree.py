"""Build the `nodes` table of an Execution Trace, whose nodes name their parents."""

import re
from typing import Any

import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.types import NONE, Ints
from et_engine.base.problems import ProblemKind, Problems, damage
from et_engine.build import steps
from et_engine.formats.et.reader import NodeColumns
from et_engine.formats.kineto.tree import Put
from et_engine.model.categories import ANNOTATION_CATEGORY, OP_CATEGORY, STEP_NAME
from et_engine.model.entries import Entries
from et_engine.model.et_values import EtNode, et_node
from et_engine.model.schema import HOST, Kind, among
from et_engine.model.tracks import Step, Track
from et_engine.store.index import Part

DUPLICATE = damage(
    "duplicate-id", "A node repeated the id of an earlier one; children go to the first"
)
NO_PARENT = damage(
    "no-parent", "A node's parent is not in the file, so it was put under its thread"
)
CYCLE = damage("parent-cycle", "A node was its own ancestor, so it was put under its thread")
NO_ROOT = damage("no-root", "A process or thread root is not in the file, so one was made")

ROOT_NAME = re.compile(
    r"\[pytorch\|profiler\|execution_(?:trace|graph)\|(process|thread)\]|__ROOT_(PROCESS|THREAD)__"
)
_ANNOTATION_SCOPE = 7
_BATCH = 4096
_CATEGORIES = ["", OP_CATEGORY, ANNOTATION_CATEGORY]


class NodeTree:
    """The file's nodes in order of id, which is the order they began in, then any roots we add."""

    def __init__(
        self,
        nodes: NodeColumns,
        text: Entries,
        problems: Problems,
        expected: tuple[ProblemKind, ...] = (),
    ) -> None:
        """`expected` has the problems that are nothing unusual in this kind of file."""
        self.text, self.problems, self.names = text, problems, nodes.names
        self._expected = expected
        self.position: Ints = np.argsort(nodes.id, kind="stable").astype(np.int32)
        self.source_id, self.name = nodes.id[self.position], nodes.name[self.position]
        firsts = np.unique(self.name, return_index=True)[1]
        self.kind = np.array([_kind(node) for node in self.decoded(firsts)], np.int8)[self.name]
        self.note(DUPLICATE, np.flatnonzero(np.diff(self.source_id) == 0))
        wanted = nodes.parent_id[self.position]
        parent = np.searchsorted(self.source_id, wanted).clip(max=len(wanted) - 1)
        self.parent = np.where(self.source_id[parent] == wanted, parent, NONE)
        threads = np.flatnonzero(self.kind == Kind.THREAD)
        self.tid = dict(zip(threads.tolist(), self.tids(threads), strict=True))

    def decoded(self, rows: Ints) -> list[EtNode]:
        return [et_node(fields) for fields in self.text.fields(self.position[rows])]

    def tids(self, rows: Ints) -> list[str]:
        batches = np.array_split(rows, len(rows) // _BATCH + 1)
        return [str(n.attrs.get("tid", 0)) for batch in batches for n in self.decoded(batch)]

    def note(self, kind: ProblemKind, rows: Ints) -> None:
        if len(rows) and kind not in self._expected:
            self.problems.add(kind, f"at node {self.source_id[rows[0]]}", len(rows))

    def add_root(self, kind: Kind, parent: int, title: str = "") -> int:
        """With no `title`, it stands in for a root that the file should have had."""
        if not title and NO_ROOT not in self._expected:
            self.problems.add(NO_ROOT, f"for a {kind.label}")
        title = title or f"[pytorch|profiler|execution_trace|{kind.label}]"
        if title not in self.names:
            self.names.append(title)
        row = {"name": self.names.index(title), "kind": kind, "parent": parent}
        for key in ("position", "source_id", "name", "kind", "parent"):
            column = getattr(self, key)
            setattr(self, key, np.append(column, column.dtype.type(row.get(key, NONE))))
        return len(self.kind) - 1

    def connect(self) -> None:
        """Put every thread under a process, and every host node under a thread."""
        processes = np.flatnonzero(self.kind == Kind.PROCESS)
        process = int(processes[0]) if len(processes) else self.add_root(Kind.PROCESS, NONE)
        self.parent[processes] = NONE
        self.parent[self.kind == Kind.THREAD] = process
        is_event = among(self.kind, HOST)
        lost = np.flatnonzero(is_event & (self.parent == NONE))
        self.note(NO_PARENT, lost)
        loose = np.flatnonzero(is_event & (self.kind[self.parent] == Kind.PROCESS))
        cyclic = self._on_cycles()
        self.note(CYCLE, cyclic)
        self.adopt(np.unique(np.concatenate((lost, loose, cyclic))))

    def adopt(self, rows: Ints) -> None:
        """Put nodes directly under the threads that they name."""
        process = int(np.flatnonzero(self.kind == Kind.PROCESS)[0])
        thread_of = {tid: row for row, tid in reversed(self.tid.items())}
        for row, tid in zip(rows.tolist(), self.tids(rows), strict=True):
            if tid not in thread_of:
                thread_of[tid] = self.add_root(Kind.THREAD, process)
                self.tid[thread_of[tid]] = tid
            self.parent[row] = thread_of[tid]

    def _on_cycles(self) -> Ints:
        """One node of each cycle."""
        _, rootless = forest.sum_to_root(self.parent, np.zeros(len(self.parent), np.int64))
        walk_of: dict[int, int] = {}
        found = []
        for walk in rootless.tolist():
            row = walk
            while row not in walk_of:
                walk_of[row], row = walk, int(self.parent[row])
            if walk_of[row] == walk:
                found.append(row)
        return np.array(found, np.int64)


def build(
    nodes: NodeColumns, text: Entries, header: dict[str, Any], problems: Problems, put: Put
) -> tuple[Part, list[str]]:
    """Store the columns, and return the table's description and names."""
    tree = NodeTree(nodes, text, problems)
    tree.connect()
    order = forest.preorder(tree.parent)
    node_of = np.empty(len(order) + 1, np.int32)
    node_of[order], node_of[NONE] = np.arange(len(order)), NONE
    parent, kind, name = node_of[tree.parent[order]], tree.kind[order], tree.name[order]
    source_id, size = tree.source_id[order], forest.sizes_in_preorder(parent)

    track, tracks = np.full(len(order), NONE, np.int32), list[Track]()
    for root in np.flatnonzero(kind == Kind.THREAD).tolist():
        track[root : root + size[root]] = len(tracks)
        tid, own_id = tree.tid[int(order[root])], int(source_id[root])
        tracks.append(
            Track(
                *(str(header.get("pid", 0)), tid, f"thread {tid}", False, root, int(parent[root])),
                root=None if own_id == NONE else own_id,
                events=int(size[root]) - 1,
                busy_ns=None,
            )
        )

    marks = np.flatnonzero(kind == Kind.STEP)
    marks = marks[np.argsort(source_id[marks], kind="stable")]
    found = [Step(steps.step_number(tree.names[name[i]]), i, None, None) for i in marks.tolist()]
    step = np.full(len(order), NONE, np.int32)
    if found:  # Ids rise with time on all threads alike, so a step is a range of them.
        lasts = np.array([source_id[i : i + size[i]].max() for i in marks])
        numbers = np.array([mark.step for mark in found])
        step = steps.steps_at(source_id, numbers, source_id[marks], lasts + 1)
        step[kind <= Kind.STREAM] = NONE

    category = np.select([kind == Kind.OP, kind > Kind.STREAM], [1, 2], 0).astype(np.int8)
    columns = {"parent": parent, "size": size, "track": track, "kind": kind, "name": name}
    columns |= {"depth": forest.depths_in_preorder(size), "category": category, "step": step}
    columns |= {"source_id": source_id, "et_event": tree.position[order]}
    for key, values in columns.items():
        put(key, values)
    part = Part(
        kind="et",
        has_times=False,
        size=len(order),
        entries=len(nodes.id),
        tracks=tracks,
        steps=found,
        categories=_CATEGORIES,
    )
    return part, tree.names


def _kind(node: EtNode) -> Kind:
    if root := ROOT_NAME.fullmatch(node.name):
        return Kind[(root[1] or root[2]).upper()]
    if STEP_NAME.fullmatch(node.name):
        return Kind.STEP
    return Kind.ANNOTATION if node.attrs.get("scope") == _ANNOTATION_SCOPE else Kind.OP
