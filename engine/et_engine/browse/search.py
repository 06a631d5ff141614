"""Find nodes by name."""

import re
from fnmatch import translate

import numpy as np

from et_engine.arrays.types import Ints, Mask
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


def names_containing(names: list[str], query: str) -> Mask:
    """Which names hold `query`, in any case. In it `*` stands for any text; all else is literal."""
    pieces = (re.sub(r"([\[?])", r"[\1]", piece) for piece in query.split("*"))
    pattern = re.compile(translate(f"*{'*'.join(pieces)}*"), re.IGNORECASE)
    return np.fromiter((pattern.match(name) is not None for name in names), np.bool_, len(names))


def find(trace: RankTrace, scope: Scope, query: str, whole_name: bool = False) -> Ints:
    """The ids in `scope` whose name matches, ascending."""
    if whole_name:
        wanted = np.fromiter((name == query for name in trace.names), np.bool_, len(trace.names))
    else:
        wanted = names_containing(trace.names, query)
    if not wanted.any():
        return np.empty(0, np.int32)
    ids = scope.ids(trace)
    return ids[wanted[trace.col.name[ids]]]
