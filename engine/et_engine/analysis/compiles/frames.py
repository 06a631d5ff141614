"""The frames that Dynamo compiled or ran, with their compilations and graph breaks."""

from collections import defaultdict

import msgspec
import numpy as np
import polars as pl

from et_engine.analysis.compiler_spans import REGION, compiler_spans, holder, matching
from et_engine.analysis.compiles.history import Compilation, DynamoFrame, compilations, frame_of
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import runs_of
from et_engine.model.frames import location, short_line, written_name
from et_engine.model.nodes import outermost
from et_engine.model.scope import Scope, require_times
from et_engine.model.trace import RankTrace

_SCHEMA = pl.Schema(
    {
        "rank": pl.Int64(),
        "frame": pl.String(),
        "name": pl.String(),
        "function": pl.String(),
        "file": pl.String(),
        "line": pl.Int64(),
        "compiles": pl.Int64(),
        "recompiles": pl.Int64(),
        "steps": pl.List(pl.Int64),
        "compile_ns": pl.Int64(),
        "runs": pl.Int64(),
        "breaks": pl.Int64(),
        "node": pl.Int64(),
    }
)


class _Events(msgspec.Struct):
    compiled: list[Compilation] = msgspec.field(default_factory=list)
    runs: list[int] = msgspec.field(default_factory=list)


def compiled_frames(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """A row for each frame, the longest to compile first. docs/compile.md has the columns."""
    require_times(trace)
    col, events = trace.col, defaultdict[DynamoFrame, _Events](_Events)
    in_scope = set(compiler_spans(trace, scope).tolist())
    for each in compilations(trace):
        if each.node in in_scope:
            events[each.frame].compiled.append(each)
    for frame, regions in by_frame(trace, matching(trace, REGION, scope)):
        events[frame].runs += regions.tolist()
    breaks, rows = graph_breaks(trace), []
    for frame, own in events.items():
        spans = np.array([each.node for each in own.compiled], np.int64)
        shown = spans if len(spans) else np.array(own.runs)
        traced = [each.earlier for each in own.compiled if each.traces]
        where = location(frame.source or "")
        rows.append(
            {
                "rank": trace.rank,
                "frame": frame.id,
                "name": frame_name(frame),
                **(where._asdict() if where else {}),
                "compiles": len(traced),
                "recompiles": sum(map(bool, traced)) or (None if None in traced else 0),
                "steps": steps_of(trace, spans),
                "compile_ns": int(col.dur[spans].sum()),
                "runs": len(own.runs),
                "breaks": int(np.isin(own.runs, breaks).sum()),
                "node": int(shown[col.dur[shown].argmax()]),
            }
        )
    return longest_first(pl.DataFrame(rows, _SCHEMA))


def longest_first(frames: pl.DataFrame) -> pl.DataFrame:
    return frames.sort("compile_ns", "rank", "node", descending=[True, False, False])


def graph_breaks(trace: RankTrace) -> Ints:
    """The regions inside another: after a break, compiled code calls the rest of the function."""

    def find() -> Ints:
        regions = matching(trace, REGION)
        inner = np.setdiff1d(regions, outermost(trace, regions))
        found: Ints = inner[holder(trace, inner, compiler_spans(trace)) == NONE]
        return found

    return trace.cached("graph breaks", find)


def has_compiles(trace: RankTrace) -> bool:
    """Whether anything was compiled, or ran with a graph break."""
    return trace.has_times and trace.cached(
        "has compiles", lambda: bool(len(compiler_spans(trace)) or len(graph_breaks(trace)))
    )


def by_frame(trace: RankTrace, regions: Ints) -> list[tuple[DynamoFrame, Ints]]:
    """Regions in groups that run one frame. A frame can have several groups."""
    if not len(regions):
        return []
    col = trace.col
    # Where regions have no ids, the function that each begins with tells them apart.
    first = col.name[regions + (col.size[regions] > 1)]
    keys = col.name[regions].astype(np.int64) * len(trace.names) + first
    order = np.argsort(keys, kind="stable")
    return [(frame_of(trace, int(ids[0])), ids) for ids in runs_of(regions[order], keys[order])]


def frame_name(frame: DynamoFrame) -> str:
    """`forward (model.py:41)`, or else `frame 3`."""
    if frame.source and (where := location(frame.source)):
        return f"{written_name(where.function)} ({short_line(frame.source)})"
    return "(frame not recorded)" if frame.id is None else f"frame {frame.id}"


def steps_of(trace: RankTrace, ids: Ints) -> list[int]:
    steps: list[int] = np.setdiff1d(trace.col.step[ids], [NONE]).tolist()
    return steps
