"""The tables that a query can name. docs/sql.md describes their columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from et_engine.analysis.roofline import op_work, shapes
from et_engine.analysis.roofline.variants import variants
from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import batched
from et_engine.base.errors import TraceError
from et_engine.model.phases import work_of_steps
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.sql.arguments import arg_rows

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

MOST_WITH_ARGS = 2_000_000  # nodes of one rank
_NODES_A_BATCH = 1 << 17
_DECODED_A_BATCH = 1 << 14


@dataclass(frozen=True)
class SqlTable:
    """How one rank's part of a table is made, with that rank's own ids."""

    name: str
    about: str
    empty: Callable[[RankTrace], pl.DataFrame]
    """Its columns, with no rows."""
    batches: Callable[[RankTrace, Scope], Iterator[pl.DataFrame]]
    narrowed: Callable[[Scope], Scope] = lambda scope: scope
    """As much of a scope as applies to it."""

    def whole(self, trace: RankTrace, scope: Scope) -> pl.DataFrame:
        if self.name == "nodes" and len(scope.ids(trace)) == len(trace):
            return trace.nodes  # Cached, for the next query.
        return pl.concat(self.batches(trace, scope))


def for_sql(frame: Frame) -> Frame:
    """With text in place of enums, on which LIKE fails."""
    return frame.with_columns(pl.selectors.enum().cast(pl.String))


def no_table(name: str, why: TraceError) -> TraceError:
    return type(why)(f"There is no table {name!r} here. {why.message}", why.fix)


def _nodes(trace: RankTrace, scope: Scope) -> Iterator[pl.DataFrame]:
    return map(trace.frame, batched(scope.ids(trace), _NODES_A_BATCH))


def _steps(trace: RankTrace, scope: Scope) -> Iterator[pl.DataFrame]:
    steps = trace.steps if scope.step is None else trace.steps.filter(step=scope.step)
    own = [n for n, work in work_of_steps(trace).items() if scope.phase in (None, work.phase)]
    yield steps.filter(pl.col("step").is_in(own))


def _ops(trace: RankTrace, scope: Scope) -> Iterator[pl.DataFrame]:
    ids = op_work.ops_in(trace, scope)
    op_work.require_shapes(trace, ids)
    yield _op_rows(trace, ids)  # At once, since whether an op counts depends on those around it.


def _op_rows(trace: RankTrace, ids: Ints) -> pl.DataFrame:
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


def _args(trace: RankTrace, scope: Scope) -> Iterator[pl.DataFrame]:
    ids = scope.ids(trace)
    if len(ids) > MOST_WITH_ARGS:
        raise TraceError(
            f"Decoding the arguments of {len(ids):,} nodes of one rank would take too much memory.",
            f"Narrow the scope to {MOST_WITH_ARGS:,} or fewer, as with --step.",
        )
    return (arg_rows(trace, batch) for batch in batched(ids, _DECODED_A_BATCH))


_NO_IDS = np.zeros(0, np.int64)
TABLES = {
    table.name: table
    for table in (
        SqlTable(
            "nodes",
            "every op, annotation, frame, call and kernel",
            lambda trace: trace.frame(_NO_IDS),
            _nodes,
        ),
        SqlTable(
            "tracks",
            "threads and streams",
            lambda trace: trace.tracks.clear(),
            lambda trace, _: iter([trace.tracks]),
            lambda scope: Scope(rank=scope.rank),
        ),
        SqlTable(
            "steps",
            "steps and their periods",
            lambda trace: trace.steps.clear(),
            _steps,
            lambda scope: Scope(rank=scope.rank, step=scope.step, phase=scope.phase),
        ),
        SqlTable(
            "ops",
            "each op's shapes, FLOPs and bytes",
            lambda trace: _op_rows(trace, _NO_IDS),
            _ops,
        ),
        SqlTable(
            "args",
            "what the file recorded about each node, one key a row",
            lambda trace: arg_rows(trace, _NO_IDS),
            _args,
        ),
    )
}


def listing() -> pl.DataFrame:
    """`name` and `about` for each table."""
    return pl.DataFrame({"name": list(TABLES), "about": [each.about for each in TABLES.values()]})
