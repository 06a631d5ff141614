"""Find nodes by a name that the user typed, or copied from any pane."""

import re
from collections.abc import Callable

import numpy as np

from et_engine.arrays.types import Ints, Mask
from et_engine.base.errors import NotRecorded
from et_engine.base.text import is_generated, short_shapes
from et_engine.browse.search import names_containing, names_matching, without_signs
from et_engine.browse.tree import title
from et_engine.model.schema import Kind
from et_engine.model.scope import Scope
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace

Matcher = Callable[[list[str], str], Mask]

_WITH_SHAPES = re.compile(r"\S+ \S*[\[…]")
_REGION = re.compile(r"(?:.*, )?(?:region|frame) ([!\d/]{1,40})")


def find(trace: RankTrace, scope: Scope, query: str, whole_name: bool = False) -> Ints:
    """The ids in `scope` whose name holds `query`, or is it, ascending."""
    return _find(trace, scope, query, _names_equal if whole_name else names_containing)


def find_glob(trace: RankTrace, scope: Scope, glob: str) -> Ints:
    """The ids in `scope` whose whole name fits `glob`, ascending."""
    return _find(trace, scope, glob, names_matching)


def _names_equal(names: list[str], query: str) -> Mask:
    return np.fromiter((name == query for name in names), np.bool_, len(names))


def _find(trace: RankTrace, scope: Scope, query: str, match: Matcher) -> Ints:
    rows = scope.rows(trace)
    if (wanted := match(trace.names, query)).any():
        return where(rows, wanted[trace.col.name[rows]])
    # These names depend on where a node is, or on its arguments.
    for look_up in (_generated, _regions, _threads, _shapes):
        if len(ids := look_up(trace, scope, without_signs(query), match)):
            return ids
    return np.empty(0, np.int64)


def _generated(trace: RankTrace, scope: Scope, query: str, match: Matcher) -> Ints:
    from et_engine.analysis.compiles.generated import generated_names
    from et_engine.analysis.source.enclosing import named

    ids = named(trace, [Kind.PYTHON], is_generated)
    ids = ids[np.isin(ids, scope.ids(trace))] if len(ids) else ids
    if not len(ids):
        return ids
    names, codes = np.unique(generated_names(trace, ids), return_inverse=True)
    return ids[match(names.tolist(), query)[codes]]


def _regions(trace: RankTrace, scope: Scope, query: str, match: Matcher) -> Ints:
    """`region 1/2`, or `frame 1` for all of that frame's regions."""
    from et_engine.analysis.compiler_spans import REGION, matching

    if not (wanted := _REGION.fullmatch(query)):
        return np.empty(0, np.int64)
    return matching(trace, rf"{REGION}: {wanted[1]}(/\d+)?$", scope)


def _threads(trace: RankTrace, scope: Scope, query: str, match: Matcher) -> Ints:
    """An ET names all of its threads alike, so they are shown by their numbers."""
    ids = np.sort(trace.tracks["id"].to_numpy())
    ids = ids[match([title(trace, node) for node in ids.tolist()], query)]
    return ids[np.isin(ids, scope.ids(trace))] if len(ids) else ids


def _shapes(trace: RankTrace, scope: Scope, query: str, match: Matcher) -> Ints:
    """A row of the ranking by shape, such as `aten::mm f32[8,4] f32[4,2]`, or of the roofline."""
    from et_engine.analysis.roofline.shapes import by_shape

    if not _WITH_SHAPES.match(query):
        return np.empty(0, np.int64)
    try:
        groups = by_shape(trace, scope)
    except NotRecorded:
        return np.empty(0, np.int64)
    if not (wanted := match(groups.names, query)).any():
        wanted = match(list(map(short_shapes, groups.names)), query)
    return groups.ids[wanted[groups.codes]]
