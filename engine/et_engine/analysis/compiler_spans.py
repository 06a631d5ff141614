"""Find the compiler's spans, and the regions in which compiled code runs."""

import re
from typing import NamedTuple

import numpy as np

from et_engine.arrays.blocks import gather
from et_engine.arrays.types import NONE, Ints
from et_engine.model.frames import location
from et_engine.model.nodes import outermost
from et_engine.model.schema import HOST, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace

REGION = r"^Torch-Compiled Region"
_COMPILER = (
    r"\(dynamo_timed\)|^(entire_(frame|backward)_compile|backend_compile|_compile\.compile_inner)$"
    r"|_dynamo/convert_frame\.py\(\d+\): _compile$|CachingAutotuner\.|^compile_fx"
    r"|triton/compiler/compiler\.py\(\d+\): compile$"
)
_COMPILE_ID = re.compile(r"(?:Region: |compile_id=)((?:!\d{1,9}/)?\d{1,9})/(\d{1,9})\b")


class CompileId(NamedTuple):
    """Dynamo's `1/2`. Under compiled autograd it is `!0/1/2`, and the frame is `!0/1`."""

    frame: str
    earlier: int
    """How often the frame was compiled before."""

    def __str__(self) -> str:
        return f"{self.frame}/{self.earlier}"


def compile_id(name: str) -> CompileId | None:
    found = _COMPILE_ID.search(name)
    return CompileId(found[1], int(found[2])) if found else None


def matching(trace: RankTrace, pattern: str, scope: Scope | None = None) -> Ints:
    """The host events whose name holds this regular expression, in a scope or in all the rank."""
    fits = trace.cached(
        ("fitting", pattern), lambda: trace.name_series.str.contains(pattern).to_numpy()
    )
    if not fits.any():
        return np.zeros(0, np.int64)
    rows = (scope or Scope()).rows(trace)
    ids = where(rows, gather(fits, trace.col.name[rows]))
    return ids[among(trace.col.kind[ids], HOST)]


def compiler_spans(trace: RankTrace, scope: Scope | None = None) -> Ints:
    """The outermost spans of Dynamo, Inductor and Triton at work, ascending."""
    whole = matching(trace, "^dynamo$", scope)
    whole = whole[trace.col.kind[whole] == Kind.OP]  # An annotation of this name is the user's.
    return outermost(trace, np.union1d(whole, matching(trace, _COMPILER, scope)))


def holder(trace: RankTrace, ids: Ints, roots: Ints) -> Ints:
    """For each id, which of these subtrees it lies in, or NONE. They ascend and are apart."""
    at = np.searchsorted(roots, ids, side="right")
    stops = np.append(0, roots + trace.col.size[roots])
    return np.where(ids < stops[at], at - 1, NONE)


def function_in(trace: RankTrace, region: int) -> str | None:
    """The name of the Python frame that a region runs. It takes stacks to know."""
    first = region + 1
    if trace.col.size[region] == 1 or trace.kind_of(first) != Kind.PYTHON:
        return None
    return trace.name(first) if location(trace.name(first)) else None
