"""Which of a trace's Python frames count as the user's own."""

from typing import NamedTuple

import numpy as np

from et_engine.arrays.types import Mask
from et_engine.model.frames import Author, author
from et_engine.model.trace import RankTrace

_TRACE_OF_OWN = 0.01  # Of the longest library frame. Less is a helper that we took for the user's.


class CodeNames(NamedTuple):
    """Each is a mask over `trace.names`."""

    own: Mask
    with_libraries: Mask

    @property
    def folds_libraries(self) -> bool:
        return bool((self.own != self.with_libraries).any())


def code_names(trace: RankTrace) -> CodeNames:
    """Where a library is the whole program, as under `vllm serve`, its frames are the own code."""
    return trace.cached("code names", lambda: _code_names(trace))


def _code_names(trace: RankTrace) -> CodeNames:
    authors = np.fromiter(map(author, trace.names), np.int8, len(trace.names))
    users, libraries = authors == Author.USER, authors == Author.LIBRARY
    both = users | libraries
    if not libraries.any():
        return CodeNames(users, both)
    col = trace.col
    longest = col.dur.max(where=libraries[col.name], initial=0)
    has_own = col.dur.sum(where=users[col.name]) > _TRACE_OF_OWN * longest
    return CodeNames(users if has_own else both, both)
