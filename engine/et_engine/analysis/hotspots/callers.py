"""Who calls a name, and what it calls."""

import difflib
import fnmatch
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.hotspots.flame import Flame, flame, merged_name
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import runs_of
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.base.words import some
from et_engine.browse.search import names_matching
from et_engine.browse.tree import Frames
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.frames import MODULE_PREFIX
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

MOST_LEVELS = 150
"""Of callers or callees. A deeper tree could not be sent between processes."""
_NO_MATCH = (9, 9)
_SUMS = ("calls", "self_ns", "total_ns", "device_ns")
_SCHEMA = pl.Schema(
    dict.fromkeys(("relation", "name", "kind"), pl.String)
    | dict.fromkeys(("depth", "calls", "self_ns", "total_ns", "device_ns", "node"), pl.Int64)
)


@dataclass(frozen=True, eq=False)
class Relative:
    """A row of the tree of callers or of callees.

    A caller's figures are those of the subject's calls that came through it; a callee's are its
    own. So the callers of a row add up to that row.
    """

    graph: Flame
    upward: bool
    paths: Ints
    """The stacks that end in this row's name."""
    counted: Ints
    """For each of `paths`, the stack whose figures count."""

    def values(self, trace: RankTrace) -> dict[str, Any]:
        """`name`, `kind`, `calls`, `self_ns`, `total_ns`, `device_ns`, and a `node` to look at."""
        graph = self.graph
        heaviest = int(self.paths[self.weights().argmax()])
        node = int(graph.node[heaviest])
        sums = {key: int(getattr(graph, key)[self.counted].sum()) for key in _SUMS}
        return {
            "name": graph.name(heaviest),
            "kind": trace.kind_of(node).label,
            "node": node,
        } | sums

    def further(self) -> list["Relative"]:
        """The rows one step further from the subject, costliest first."""
        graph = self.graph
        if self.upward:
            above = graph.paths.parent[self.paths]
            paths, counted = above[above != NONE], self.counted[above != NONE]
        else:
            paths = counted = graph.children(self.paths)
        codes = graph.paths.code[paths]
        order = np.argsort(codes, kind="stable")
        groups = runs_of(order, codes[order])
        rows = [Relative(graph, self.upward, paths[own], counted[own]) for own in groups]
        return sorted(rows, key=lambda row: -int(row.weights().sum()))

    @property
    def is_last(self) -> bool:
        if self.upward:
            return bool((self.graph.paths.parent[self.paths] == NONE).all())
        return not len(self.graph.children(self.paths))

    def weights(self) -> Ints:
        return np.maximum(self.graph.total_ns[self.counted], self.graph.device_ns[self.counted])


def relatives(graph: Flame, name: str) -> list[Relative]:
    """The roots of a name's callers and of its callees; neither if it is not in the graph.

    A call made inside another of the same name is part of that one, so that no time counts twice.
    """
    if (name := merged_name(name, instances=True)) not in graph.names:
        return []
    paths = graph.paths.outermost(np.flatnonzero(graph.paths.code == graph.names.index(name)))
    return [Relative(graph, upward, paths, paths) for upward in (True, False)]


@dataclass
class _CallTree:
    """A row of the tree with the rows beneath it, in a form that adds up over ranks."""

    values: dict[str, Any]
    weight: int
    heaviest: int
    """The weight of the stack that gave `values` its node."""
    further: dict[str, "_CallTree"]

    def add(self, other: "_CallTree") -> None:
        sums = {key: self.values[key] + other.values[key] for key in _SUMS}
        self.values = (other.values if other.heaviest > self.heaviest else self.values) | sums
        self.weight, self.heaviest = self.weight + other.weight, max(self.heaviest, other.heaviest)
        for name, branch in other.further.items():
            if self.further.setdefault(name, branch) is not branch:
                self.further[name].add(branch)


class _Lookup(NamedTuple):
    """What one rank has for a name."""

    looseness: tuple[int, int]
    """How far the search had to widen: in frames, then in spelling."""
    names: set[str]
    """Those that fit; or, if none does, all that there are."""
    trees: list[_CallTree]
    """The callers and the callees, if just one name fits."""


def callers(
    job: Job, scope: Scope, name: str, depth: int = 1, frames: Frames = Frames.OWN
) -> pl.DataFrame:
    """A name, then its callers and its callees as two trees in pre-order, `depth` levels deep.

    `name` may be a glob that fits one name. Columns: `relation` (self, caller or callee), `depth`,
    and those of `Relative.values`.
    """
    each = across(job, scope, _look_up, name, depth, frames)
    found = reduce(_add_lookups, (lookup for _, lookup in each))
    if found.looseness == _NO_MATCH or len(found.names) > 1:
        raise _not_one_name(name, found)
    up, down = found.trees

    def walk(root: _CallTree, relation: str, level: int) -> Iterator[dict[str, Any]]:
        for branch in sorted(root.further.values(), key=lambda each: -each.weight):
            yield {"relation": relation, "depth": level, **branch.values}
            yield from walk(branch, relation, level + 1)

    subject = {"relation": "self", "depth": 0, **up.values}
    return pl.DataFrame([subject, *walk(up, "caller", 1), *walk(down, "callee", 1)], _SCHEMA)


def _look_up(trace: RankTrace, scope: Scope, name: str, depth: int, frames: Frames) -> _Lookup:
    def branch(row: Relative, levels: int) -> _CallTree:
        values, weights = row.values(trace), row.weights()
        values["node"] += trace.place.first_id
        below = [branch(each, levels - 1) for each in row.further()] if levels else []
        further = {each.values["name"]: each for each in below}
        return _CallTree(values, int(weights.sum()), int(weights.max()), further)

    # The name may be one instance of a module, or a hidden frame.
    for width, shown in enumerate([(frames, False), (frames, True), (Frames.ALL, True)]):
        graph = flame(trace, scope, *shown)
        for spelling, names in enumerate(_matches(graph, name)):
            if names:
                roots = relatives(graph, names[0]) if len(names) == 1 else []
                trees = [branch(root, min(depth, MOST_LEVELS)) for root in roots]
                return _Lookup((width, spelling), set(names), trees)
    return _Lookup(_NO_MATCH, set(map(short_name, graph.names)), [])


def _add_lookups(first: _Lookup, second: _Lookup) -> _Lookup:
    if first.looseness != second.looseness:
        return min(first, second, key=lambda lookup: lookup.looseness)
    for tree, other in zip(first.trees, second.trees, strict=False):
        tree.add(other)
    return first._replace(names=first.names | second.names)


def _matches(graph: Flame, wanted: str) -> Iterator[list[str]]:
    """The names that fit, by ever looser spellings. They are accepted as any table shows them."""
    for exact in (merged_name(wanted, instances=True), MODULE_PREFIX + wanted):
        yield [exact] if exact in graph.names else []
    yield [name for name in graph.names if short_name(name) == wanted]
    yield [name for name in graph.names if short_name(name).rpartition(" #")[0] == wanted]
    yield [name for name in graph.names if fnmatch.fnmatchcase(name, wanted)]
    yield list(compress(graph.names, names_matching(graph.names, wanted)))


def _not_one_name(wanted: str, found: _Lookup) -> TraceError:
    names = sorted(found.names)
    if found.looseness != _NO_MATCH:
        listed = some([repr(short_name(name)) for name in names], 5)
        return TraceError(f"{len(names):,} names match {wanted!r}.", f"Give one of {listed}.")
    near = difflib.get_close_matches(wanted, names, cutoff=0.4)
    return TraceError(
        f"Nothing in this scope is named {wanted!r}.",
        f"The closest are {', '.join(map(repr, near))}."
        if near
        else "`et-tui hotspots` has names.",
    )
