"""Who calls a name, and what it calls."""

import difflib
import fnmatch
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from et_engine.analysis.arrays import runs_of
from et_engine.analysis.flame import Flame, flame, merged_name
from et_engine.analysis.frames import MODULE_PREFIX
from et_engine.analysis.scope import Scope
from et_engine.errors import TraceError
from et_engine.index.tree import Frames
from et_engine.schema import NONE, Ints
from et_engine.text import short_name
from et_engine.trace import Trace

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

    def values(self, trace: Trace) -> dict[str, Any]:
        """`name`, `kind`, `calls`, `self_ns`, `total_ns`, `device_ns`, and a `node` to look at."""
        graph = self.graph
        heaviest = int(self.paths[self._weights().argmax()])
        node = int(graph.node[heaviest])
        keys = ("calls", "self_ns", "total_ns", "device_ns")
        sums = {key: int(getattr(graph, key)[self.counted].sum()) for key in keys}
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
        return sorted(rows, key=lambda row: -int(row._weights().sum()))

    @property
    def is_last(self) -> bool:
        if self.upward:
            return bool((self.graph.paths.parent[self.paths] == NONE).all())
        return not len(self.graph.children(self.paths))

    def _weights(self) -> Ints:
        return np.maximum(self.graph.total_ns[self.counted], self.graph.device_ns[self.counted])


def relatives(graph: Flame, name: str) -> list[Relative]:
    """The roots of a name's callers and of its callees; neither if it is not in the graph.

    A call made inside another of the same name is part of that one, so that no time counts twice.
    """
    if (name := merged_name(name, instances=True)) not in graph.names:
        return []
    paths = graph.paths.outermost(np.flatnonzero(graph.paths.code == graph.names.index(name)))
    return [Relative(graph, upward, paths, paths) for upward in (True, False)]


def callers(
    trace: Trace, scope: Scope, name: str, depth: int = 1, frames: Frames = Frames.OWN
) -> pl.DataFrame:
    """A name, then its callers and its callees as two trees in pre-order, `depth` levels deep.

    `name` may be a glob that fits one name. Columns: `relation` (self, caller or callee), `depth`,
    and those of `Relative.values`.
    """
    graph = flame(trace, scope, frames)
    if not _matches(graph, name):  # It may be one instance of a module, or a hidden frame.
        graph = flame(trace, scope, frames, instances=True)
    if not _matches(graph, name):
        graph = flame(trace, scope, Frames.ALL, instances=True)
    up, down = relatives(graph, _only_match(graph, name))

    def walk(root: Relative, relation: str) -> Iterator[dict[str, Any]]:
        waiting = [(row, 1) for row in reversed(root.further())]
        while waiting:
            row, level = waiting.pop()
            yield {"relation": relation, "depth": level, **row.values(trace)}
            if level < depth:
                waiting += [(each, level + 1) for each in reversed(row.further())]

    subject = {"relation": "self", "depth": 0, **up.values(trace)}
    return pl.DataFrame([subject, *walk(up, "caller"), *walk(down, "callee")], _SCHEMA)


def _matches(graph: Flame, wanted: str) -> list[str]:
    """Names are accepted as any table shows them."""
    for exact in (merged_name(wanted, instances=True), MODULE_PREFIX + wanted):
        if exact in graph.names:
            return [exact]
    shortened = [name for name in graph.names if short_name(name) == wanted]
    return shortened or [name for name in graph.names if fnmatch.fnmatchcase(name, wanted)]


def _only_match(graph: Flame, wanted: str) -> str:
    found = _matches(graph, wanted)
    if len(found) == 1:
        return found[0]
    if found:
        listed = ", ".join(repr(short_name(name)) for name in found[:5])
        listed += ", ..." * (len(found) > 5)
        raise TraceError(f"{len(found):,} names match {wanted!r}.", f"Give one of {listed}.")
    near = difflib.get_close_matches(wanted, sorted({*map(short_name, graph.names)}), cutoff=0.4)
    raise TraceError(
        f"Nothing in this scope is named {wanted!r}.",
        f"The closest are {', '.join(map(repr, near))}."
        if near
        else "`et-tui hotspots` has names.",
    )
