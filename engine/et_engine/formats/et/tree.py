"""Build the `nodes` table of an Execution Trace, whose nodes name their parents."""

import re

import numpy as np

from et_engine.arrays import forest
from et_engine.arrays.types import NONE, Ints
from et_engine.base.problems import ProblemKind, Problems, damage
from et_engine.build import by_parent
from et_engine.build.finish import finish
from et_engine.build.tree import BuiltPart, Put, StepRule
from et_engine.formats.et.attributes import attribute_of
from et_engine.formats.et.reader import NodeColumns
from et_engine.model.categories import ANNOTATION_CATEGORY, OP_CATEGORY, STEP_NAME
from et_engine.model.collective_names import TRANSFERS
from et_engine.model.entries import Entries
from et_engine.model.schema import DEVICE, HOST, Kind, among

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
_CATEGORY_OF = {Kind.OP: OP_CATEGORY, Kind.ANNOTATION: ANNOTATION_CATEGORY}


class NodeTree(by_parent.ParentedRows):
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
        self.position = np.argsort(nodes.id, kind="stable").astype(np.int32)
        self.source_id, self.name = nodes.id[self.position], nodes.name[self.position]
        firsts = np.unique(self.name, return_index=True)[1]
        scopes = attribute_of(text, self.position[firsts], "scope", None)
        self.kind = np.array(list(map(_kind, self.names, scopes)), np.int8)[self.name]
        self.note(DUPLICATE, np.flatnonzero(np.diff(self.source_id) == 0))
        wanted = nodes.parent_id[self.position]
        parent = np.searchsorted(self.source_id, wanted).clip(max=len(wanted) - 1)
        self.parent = np.where(self.source_id[parent] == wanted, parent, NONE)
        threads = np.flatnonzero(self.kind == Kind.THREAD)
        self.tid = dict(zip(threads.tolist(), self.tids(threads), strict=True))

    def tids(self, rows: Ints) -> list[str]:
        return list(map(str, attribute_of(self.text, self.position[rows], "tid", 0)))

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

    def close_transfers(self) -> None:
        """Move out the nodes that only seem to lie in a send or receive, or in an op around it.

        The observer keeps a stack of open ops. A transfer ends at `wait()`, so until then each op
        that ends takes another off the stack, and is itself named as the parent of what follows.
        """
        is_transfer = np.array([name.startswith(TRANSFERS) for name in self.names])[self.name]
        is_event = among(self.kind, HOST)
        nested = np.flatnonzero(is_event & is_event[self.parent] & (self.parent != NONE))
        transfers = nested[is_transfer[nested]]
        if not len(transfers):
            return
        is_closed = is_transfer.copy()
        for row in transfers.tolist():
            is_closed[self.parent[row]] |= self.names[self.name[self.parent[row]]].startswith(
                "c10d::"
            )
        # An observer writes a node when it ends. A file that was sorted says nothing of that.
        ends = self.position if (np.diff(self.position[is_event]) < 0).any() else None
        began: set[int] = set()
        for row in nested[nested >= transfers[0]].tolist():
            above = int(self.parent[row])
            if is_transfer[row] and not is_transfer[above] and above not in began:
                began.add(above)
                continue
            while is_event[above] and 0 <= self.parent[above] < above:
                has_ended = ends is not None and ends[above] < ends[row]
                if not (has_ended or is_transfer[above] or (above in began and is_closed[above])):
                    break
                above = int(self.parent[above])
            self.parent[row] = above

    def place_devices(self, streams: dict[int, str]) -> Ints:
        """Connect the tree, and give the row of each row's thread or stream.

        `streams` names the stream of each row that is a device event. One with no op goes under it.
        """
        on_device = np.fromiter(streams, np.int64, len(streams))
        self.connect()
        is_device = among(self.kind, DEVICE)
        above = forest.nearest(self.parent, ~is_device, self.parent)
        has_op = (above != NONE) & (self.kind[above] > Kind.STREAM)
        self.parent = above
        self.adopt(np.flatnonzero((self.kind > Kind.STREAM) & ~is_device & (above == NONE)))
        roots: dict[str, int] = {}
        device = self.add_root(Kind.PROCESS, NONE, "device") if streams else NONE
        for stream in sorted(set(streams.values()), key=lambda text: (len(text), text)):
            roots[stream] = self.add_root(Kind.STREAM, device, f"stream {stream}")
            self.tid[roots[stream]] = stream
        root_of = np.array([roots[stream] for stream in streams.values()], np.int64)
        self.parent[on_device] = np.where(has_op[on_device], self.parent[on_device], root_of)
        lane = forest.nearest(self.parent, self.kind <= Kind.STREAM, np.arange(len(self.kind)))
        lane[on_device] = root_of
        return lane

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


def build(nodes: NodeColumns, text: Entries, pid: str, problems: Problems, put: Put) -> BuiltPart:
    rows = NodeTree(nodes, text, problems)
    rows.close_transfers()
    rows.connect()
    tree = by_parent.arrange(rows, pid, put, step_rule=StepRule.SOURCE_ID, category_of=_CATEGORY_OF)
    return finish(tree, put)


def _kind(name: str, scope: object) -> Kind:
    if root := ROOT_NAME.fullmatch(name):
        return Kind[(root[1] or root[2]).upper()]
    # Old files give the profiler's steps the scope of an op.
    is_annotation = scope == _ANNOTATION_SCOPE or STEP_NAME.fullmatch(name)
    return Kind.ANNOTATION if is_annotation else Kind.OP
