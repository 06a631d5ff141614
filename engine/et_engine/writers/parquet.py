"""Write a scope's rows of the `nodes` table as Parquet."""

import polars as pl

from et_engine.base.files import whole_file
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.writers.files import Export


def write_parquet(trace: RankTrace, scope: Scope, export: Export) -> int:
    """Return how many rows were written."""
    frame = trace.frame(scope.ids(trace)).with_columns(pl.col("kind").cast(pl.String))
    with whole_file(export.path, force=export.force) as scratch, scratch.open("wb") as file:
        export.frame(frame).write_parquet(file)
    return len(frame)
