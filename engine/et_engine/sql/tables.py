"""The tables that a query can name. docs/sql.md describes their columns."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.roofline import op_work, shapes
from et_engine.analysis.roofline.variants import variants
from et_engine.base.errors import TraceError
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

MOST_WITH_ARGS = 2_000_000  # nodes
_BATCH = 1 << 14


class SqlTable(NamedTuple):
    about: str
    build: Callable[[RankTrace, Scope], pl.DataFrame]


def _nodes(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    ids = scope.ids(trace)
    return trace.nodes if len(ids) == len(trace) else trace.frame(ids)


def _of_rank(frame: pl.DataFrame, scope: Scope) -> pl.DataFrame:
    return frame if scope.rank is None else frame.filter(rank=scope.rank)


def _steps(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    steps = _of_rank(trace.steps, scope)
    return steps if scope.step is None else steps.filter(step=scope.step)


def _ops(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    ids = op_work.ops_in(trace, scope)
    op_work.require_shapes(trace, ids)
    codes, found = variants(trace, ids)
    facts = pl.DataFrame([shapes.facts_of(each, 0, 0) for each in found], shapes.FACTS)
    time = pl.Series(op_work.work_time(trace, ids))
    return (
        facts.drop("tflops_per_s", "tb_per_s")[codes]
        .rename({"op": "name"})
        .insert_column(0, pl.Series("id", ids, pl.Int64))
        .with_columns(
            work_ns=time.set(time == 0, None), counted=op_work.counted(trace, ids, codes, found)
        )
    )


def _args(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    ids = scope.ids(trace)
    if len(ids) > MOST_WITH_ARGS:
        raise TraceError(
            f"Decoding the arguments of {len(ids):,} nodes would take too much memory.",
            f"Narrow the scope to {MOST_WITH_ARGS:,} or fewer, as with --step.",
        )
    schema = pl.Schema({"id": pl.Int64, "key": pl.String, "value": pl.String})
    parts = [pl.DataFrame(schema=schema)]
    for batch in np.split(ids, range(_BATCH, len(ids), _BATCH)):
        sides = zip(batch.tolist(), trace.et_nodes(batch), trace.kineto_args(batch), strict=True)
        rows = [
            (node, key, value if isinstance(value, str) else json.dumps(value))
            for node, entry, args in sides
            for key, value in (entry.attrs | args if entry else args).items()
        ]
        parts.append(pl.DataFrame(rows, schema, orient="row"))
    return pl.concat(parts).with_columns(number=pl.col("value").cast(pl.Float64, strict=False))


TABLES = {
    "nodes": SqlTable("every op, annotation, frame, call and kernel", _nodes),
    "tracks": SqlTable("threads and streams", lambda trace, scope: _of_rank(trace.tracks, scope)),
    "steps": SqlTable("profiler steps", _steps),
    "ops": SqlTable("each op's shapes, FLOPs and bytes", _ops),
    "args": SqlTable("what the file recorded about each node, one key a row", _args),
}


def listing() -> pl.DataFrame:
    """`name` and `about` for each table."""
    return pl.DataFrame({"name": list(TABLES), "about": [each.about for each in TABLES.values()]})
