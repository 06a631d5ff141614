"""A scope's calls merged by their stack of names: the flame graph, and callers and callees."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from et_engine.analysis import call_paths
from et_engine.analysis.compiles.generated import generated_names
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import add_up, ranges
from et_engine.base.text import is_generated, short_name
from et_engine.browse.tree import Frames, Outline
from et_engine.model.categories import STEP_NAME
from et_engine.model.frames import module_class
from et_engine.model.nodes import named
from et_engine.model.schema import DEVICE_WORK, HOST, ROOTS, Kind, among
from et_engine.model.scope import Scope, require_times
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace


@dataclass(frozen=True, eq=False)
class Flame:
    """Parallel columns, one row for each stack. The roots are threads and streams."""

    paths: call_paths.Paths
    ids: Ints
    """The nodes that were merged, ascending."""
    names: list[str]
    calls: Ints
    self_ns: Ints
    """Host time, with that of the hidden frames directly beneath."""
    total_ns: Ints
    """Host time with all beneath; 0 for a kernel."""
    device_ns: Ints
    """Device time with all beneath."""
    node: Ints
    """The longest of the calls."""

    def name(self, path: int) -> str:
        return self.names[self.paths.code.item(path)]

    def children(self, paths: Ints) -> Ints:
        """The stacks directly beneath these. NONE has the roots."""
        parent = self.paths.parent
        return ranges(np.searchsorted(parent, paths), np.searchsorted(parent, paths, "right"))[0]

    def stack(self, path: int) -> list[str]:
        """The names down to a path, outermost first."""
        names = []
        while path != NONE:
            names.append(self.name(path))
            path = self.paths.parent.item(path)
        return names[::-1]

    def find(self, stack: list[str]) -> int:
        """The path with these names, or NONE."""
        path = NONE
        for name in stack:
            below = self.children(np.array([path])).tolist()
            if (path := next((p for p in below if self.name(p) == name), NONE)) == NONE:
                break
        return path

    def path_of(self, trace: RankTrace, node: int) -> int:
        """The stack of a node, or of the nearest node above it that was merged; or NONE."""
        chain = np.array([*trace.ancestors(node), node], self.ids.dtype)
        places = np.searchsorted(self.ids, chain)
        places = places[places < len(self.ids)]
        places = places[self.ids[places] == chain[: len(places)]]
        return self.paths.of_node.item(places[-1]) if len(places) else NONE

    def times(self, on_device: bool) -> Ints:
        return self.device_ns if on_device else self.total_ns


@dataclass(frozen=True)
class Box:
    """A stack as it is drawn: the cells `left` to `right` of a row."""

    path: int
    left: int
    right: int


def merged_name(name: str, instances: bool) -> str:
    """A name without what differs from one call to the next: a step's number, an address."""
    if STEP_NAME.fullmatch(name):
        return "ProfilerStep"
    if name.startswith("<built-in "):
        return short_name(name)
    return name if instances else module_class(name)


def flame(trace: RankTrace, scope: Scope, frames: Frames, instances: bool = False) -> Flame:
    """Merge the scope's events. A hidden frame's time goes to the nearest shown node above it.

    Modules of one class are one name, unless their `instances` are to be told apart.
    """
    require_times(trace)
    col, ids = trace.col, of_kinds(trace, scope, HOST | DEVICE_WORK).astype(np.int32)
    hidden = Outline(trace, frames).hidden(ids)
    is_shown = among(col.kind, ROOTS)
    is_shown[ids[~hidden]] = True
    above = nearest(col.parent, is_shown, col.parent[ids])
    roots = np.unique(above[among(col.kind[above], ROOTS)])
    shown = np.insert(ids[~hidden], np.searchsorted(ids[~hidden], roots), roots)
    place = np.full(len(trace), NONE, np.int32)
    place[shown] = np.arange(len(shown))
    parent = np.full(len(shown), NONE, np.int32)
    parent[place[ids[~hidden]]] = place[above[~hidden]]

    known: dict[str, int] = {}
    merged = np.zeros(len(trace.names), np.int32)
    for code in np.flatnonzero(np.bincount(col.name[shown])).tolist():
        merged[code] = known.setdefault(merged_name(trace.names[code], instances), len(known))
    codes = merged[col.name[shown]]
    generated = (col.kind[shown] == Kind.PYTHON) & named(trace, shown, is_generated)
    if generated.any():
        names = generated_names(trace, shown[generated])
        codes[generated] = [known.setdefault(name, len(known)) for name in names]
    paths = call_paths.merge(parent, codes)

    count = len(paths.parent)
    of_id = paths.of_node[place[np.where(hidden, above, ids)]]
    on_device = among(col.kind[ids], DEVICE_WORK)
    own = add_up(of_id, np.where(on_device, 0, col.self_time[ids]), count)
    device = add_up(of_id[on_device], col.dur[ids[on_device]], count)
    return Flame(
        paths=paths,
        ids=shown,
        names=list(known),
        calls=np.bincount(paths.of_node, minlength=count),
        self_ns=own,
        total_ns=paths.inclusive(own),
        device_ns=paths.inclusive(device),
        node=_longest(shown, col.dur[shown], paths),
    )


@lru_cache(maxsize=4)
def layout(graph: Flame, top: int, on_device: bool, width: int) -> list[list[Box]]:
    """Rows of boxes from `top` down, the widest first. What is under a cell wide is left blank."""
    times = graph.times(on_device)
    tops = graph.children(np.array([NONE])) if top == NONE else np.array([top])
    whole = int(times[tops].sum())
    rows: list[list[Box]] = []
    groups = [(tops, 0)]
    while whole and groups:
        row, below = [], []
        for paths, start in groups:
            paths = paths[np.argsort(-times[paths], kind="stable")[:width]]
            for path, time in zip(paths.tolist(), times[paths].tolist(), strict=True):
                if 2 * time * width < whole:
                    break
                left, right = (
                    (2 * t * width + whole) // (2 * whole) for t in (start, start + time)
                )
                if right > left:
                    row.append(Box(path, left, right))
                    below.append((graph.children(np.array([path])), start))
                start += time
        rows += [row] if row else []
        groups = below
    return rows


def _longest(ids: Ints, durations: Ints, paths: call_paths.Paths) -> Ints:
    most = np.full(len(paths.parent), -1)
    np.maximum.at(most, paths.of_node, durations)
    rows = np.flatnonzero(durations == most[paths.of_node])
    found = np.full(len(most), np.iinfo(np.int64).max)
    np.minimum.at(found, paths.of_node[rows], ids[rows].astype(np.int64))
    return found
