"""Each compilation of a rank: of which frame it is, and whether that was compiled before."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.compiler_spans import (
    REGION,
    CompileId,
    compile_id,
    compiler_spans,
    function_in,
    holder,
    matching,
)
from et_engine.arrays.types import NONE, Ints
from et_engine.model.schema import FRAMES, among
from et_engine.model.trace import RankTrace

_ID_MARK = r"_data: .*compile_id=(!\d+/)?\d+/\d+"
_TRACING = r"^entire_frame_compile$|^_compile(\.<locals>)?(\.compile_inner)?( \(dynamo_timed\))?$"


class DynamoFrame(NamedTuple):
    """A function as Dynamo compiles it. Either part is None where the trace does not tell."""

    id: str | None
    source: str | None
    """As `model.py(41): forward`."""


UNKNOWN_FRAME = DynamoFrame(None, None)


class Compilation(NamedTuple):
    node: int
    frame: DynamoFrame
    earlier: int | None
    """How often the frame was compiled before, in the trace or ahead of it."""
    traces: bool
    """Whether Dynamo traced the frame here. If not, it is later work, as on its backward."""


def compilations(trace: RankTrace) -> list[Compilation]:
    """One for each of the rank's `compiler_spans`."""
    return trace.cached("compilations", lambda: _compilations(trace))


def frame_of(trace: RankTrace, region: int) -> DynamoFrame:
    known = compile_id(trace.name(region))
    return _frame(trace, known) if known else DynamoFrame(None, function_in(trace, region))


def _frame(trace: RankTrace, known: CompileId) -> DynamoFrame:
    sources = trace.cached("sources of compiled frames", lambda: _sources(trace))
    return DynamoFrame(known.frame, sources.get(known.frame))


def _sources(trace: RankTrace) -> dict[str, str]:
    """The function of each frame id, from the first run of each of its versions, or as stated."""
    regions, sources = matching(trace, REGION), dict[str, str]()
    for file in trace.files:
        sources |= file.metadata.compiled_frames
    for region in regions[np.unique(trace.col.name[regions], return_index=True)[1]].tolist():
        if (known := compile_id(trace.name(region))) and (source := function_in(trace, region)):
            sources[known.frame] = source
    return sources


def _compilations(trace: RankTrace) -> list[Compilation]:
    roots = compiler_spans(trace)
    if not len(roots):
        return []
    marks, regions = matching(trace, _ID_MARK), matching(trace, REGION)
    held, first = np.unique(holder(trace, marks, roots), return_index=True)
    mark_in = dict(zip(held.tolist(), marks[first].tolist(), strict=True))
    traces = np.isin(np.arange(len(roots)), holder(trace, matching(trace, _TRACING), roots))
    tracing = roots[traces]
    found: dict[int, Compilation] = {}
    seen: dict[DynamoFrame, int] = {}
    for at in np.argsort(trace.col.start[roots], kind="stable").tolist():
        root, frame, known = int(roots[at]), UNKNOWN_FRAME, None
        if at in mark_in and (known := compile_id(trace.name(mark_in[at]))):
            frame = _frame(trace, known)
        elif traces[at] and (region := _run_next(trace, root, roots, tracing, regions)) != NONE:
            known, frame = compile_id(trace.name(region)), frame_of(trace, region)
        earlier = known.earlier if known else None
        if traces[at] and frame != UNKNOWN_FRAME:
            if frame in seen:  # Old releases do not count, and a reset starts the count again.
                earlier = max(earlier or 0, seen[frame] + 1)
            seen[frame] = earlier or 0
        found[at] = Compilation(root, frame, earlier, bool(traces[at]))
    return [found[at] for at in range(len(roots))]


def _run_next(trace: RankTrace, root: int, roots: Ints, tracing: Ints, regions: Ints) -> int:
    """The region that runs as soon as a compilation ends, or NONE: it is what was compiled."""
    col = trace.col
    stop = root + int(col.size[root])
    following = regions[np.searchsorted(regions, stop) :][:1]
    if not len(following) or col.track[region := int(following[0])] != col.track[root]:
        return NONE
    if ((tracing >= stop) & (tracing < region)).any():
        return NONE
    between = stop + np.flatnonzero(~among(col.kind[stop:region], FRAMES))
    return NONE if (holder(trace, between, roots) == NONE).any() else region
