"""Name a generated file's frames for the compiled region that they came from."""

import numpy as np

from et_engine.analysis.compiler_spans import REGION, compile_id, compiler_spans, holder, matching
from et_engine.analysis.compiles.frames import frame_name
from et_engine.analysis.compiles.history import DynamoFrame, frame_of
from et_engine.analysis.source import autograd
from et_engine.analysis.source.enclosing import NestedSpans, named
from et_engine.analysis.source.origins import owners
from et_engine.arrays.types import NONE, Ints
from et_engine.base.text import is_generated
from et_engine.browse.tree import title
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace


def shown_name(trace: RankTrace, node: int) -> str:
    """A node's title; for a generated frame, what it was generated for."""
    if trace.kind_of(node) == Kind.PYTHON and is_generated(trace.name(node)):
        return generated_names(trace, np.array([node]))[0]
    return title(trace, node)


def generated_names(trace: RankTrace, ids: Ints) -> list[str]:
    """The name to show for each of these generated frames: its own, if its origin is unknown."""
    regions, graphs, compiling = trace.cached("generated code", lambda: _spans(trace))
    backward = autograd.backward_spans(trace).around(ids)
    is_backward = backward > regions.around(ids)
    callers = ids.astype(np.int64)
    if is_backward.any():
        callers[is_backward] = autograd.forward_of(trace, backward[is_backward])
    # What runs during a compilation is not the code of the region around that.
    rows = np.flatnonzero((callers != NONE) & (holder(trace, ids, compiling) == NONE))
    region = regions.around(callers[rows])
    # vLLM calls a compiled function with no region. Its graph then calls the pieces.
    top = callers[rows]
    graph = graphs.around(top)
    while (graph != NONE).any():
        inside = graph != NONE
        top[inside] = graph[inside]
        graph[inside] = graphs.above(graph[inside])
    origins = np.where(region == NONE, _calling_function(trace, top), region)
    names = [trace.name(node) for node in ids.tolist()]
    for row, origin in zip(rows.tolist(), origins.tolist(), strict=True):
        if origin != NONE:
            kind = "generated backward of" if is_backward[row] else "generated for"
            names[row] = f"{kind} {_origin_name(trace, origin)}"
    return names


def _spans(trace: RankTrace) -> tuple[NestedSpans, NestedSpans, Ints]:
    regions = NestedSpans(trace, matching(trace, REGION))
    return (
        regions,
        NestedSpans(trace, named(trace, [Kind.PYTHON], is_generated)),
        compiler_spans(trace),
    )


def _calling_function(trace: RankTrace, ids: Ints) -> Ints:
    """The function around each node, passing over vLLM's own wrappers of a graph."""
    spans = owners(trace, "library").spans
    frames = spans.around(ids)
    wrappers = matching(trace, r"(^|/)vllm/compilation/")
    while (passed := np.isin(frames, wrappers)).any():
        frames[passed] = spans.above(frames[passed])
    return frames


def _origin_name(trace: RankTrace, origin: int) -> str:
    if trace.kind_of(origin) == Kind.PYTHON:
        return frame_name(DynamoFrame(None, trace.name(origin)))
    frame, known = frame_of(trace, origin), compile_id(trace.name(origin))
    region = f"region {known}" if known else "a compiled region"
    if frame.source is None:
        return region
    return f"{frame_name(frame)}, {region}" if known else frame_name(frame)
