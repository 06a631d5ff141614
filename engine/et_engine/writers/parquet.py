"""Write a scope's rows of the `nodes` table as Parquet."""

import tempfile
from pathlib import Path

import polars as pl

from et_engine.base.files import whole_file
from et_engine.writers.files import Export
from et_engine.writers.ranks import ScopedRanks


def write_parquet(ranks: ScopedRanks, export: Export) -> int:
    """Return how many rows were written."""
    count, parts = 0, list[Path]()
    with (
        whole_file(export.path, force=export.force) as scratch,
        tempfile.TemporaryDirectory(prefix=".et-tui-", dir=scratch.parent) as folder,
    ):
        # Polars cannot append to a file, so each rank gets one and these are streamed into one.
        for trace, scope in ranks:
            frame = trace.place.in_job(trace.frame(scope.ids(trace)))
            parts.append(Path(folder, f"{trace.rank}.parquet") if len(ranks) > 1 else scratch)
            with parts[-1].open("wb") as file:
                export.frame(frame.with_columns(pl.col("kind").cast(pl.String))).write_parquet(file)
            count += len(frame)
        if len(ranks) > 1:
            with scratch.open("wb") as file:
                pl.scan_parquet(parts, glob=False).sink_parquet(file)
    return count
