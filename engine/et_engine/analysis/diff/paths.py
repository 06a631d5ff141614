"""Group host events by their path from the top of the tree."""

import numpy as np
import polars as pl

from et_engine.analysis.groups import Groups
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints
from et_engine.model.frames import MODULE_PREFIX
from et_engine.model.schema import Kind
from et_engine.model.scope import Scope
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace

SEPARATOR = " > "
_DEEPEST = 64
"""Names in a path. What lies deeper counts as its ancestor's own time."""


def by_path(trace: RankTrace, scope: Scope) -> Groups:
    """A row for each path of annotations, modules and ops, with its `parent` path and `leaf` name.

    Steps and Python frames are passed over, as their names change from one run to the next.
    """
    col, ids = trace.col, of_kinds(trace, scope, (Kind.ANNOTATION, Kind.MODULE, Kind.OP))
    above = enclosing(trace, ids)
    codes = np.full(len(ids), NONE)
    paths: list[tuple[str, str, str]] = []
    level, below = np.flatnonzero(above == NONE), np.flatnonzero(above != NONE)
    for _ in range(_DEEPEST):
        outer = np.where(above[level] == NONE, NONE, codes[above[level]])
        keys = (outer + 1) * len(trace.names) + col.name[ids[level]]
        distinct, inverse = np.unique(keys, return_inverse=True)
        codes[level] = inverse + len(paths)
        for path, name in (divmod(key, len(trace.names)) for key in distinct.tolist()):
            parent = paths[path - 1][0] if path else ""
            leaf = trace.names[name].removeprefix(MODULE_PREFIX)
            paths.append((f"{parent}{SEPARATOR}{leaf}" if path else leaf, parent, leaf))
        is_next = codes[above[below]] != NONE
        level, below = below[is_next], below[~is_next]
    table = pl.DataFrame(paths, dict.fromkeys(("name", "parent", "leaf"), pl.String), orient="row")
    placed = codes != NONE
    return Groups(ids[placed], codes[placed], table["name"].to_list(), table.drop("name"))


def enclosing(trace: RankTrace, ids: Ints) -> Ints:
    """For each of the ascending `ids`, the position of the nearest of them above it, or NONE."""
    is_member = np.zeros(len(trace), np.bool_)
    is_member[ids] = True
    outer = nearest(trace.col.parent, is_member, trace.col.parent[ids])
    return np.where(outer == NONE, NONE, np.searchsorted(ids, outer))
