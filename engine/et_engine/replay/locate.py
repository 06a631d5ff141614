"""Find a stored run's ops among the nodes that are open, whatever company they had then."""

import numpy as np
import polars as pl

from et_engine.job.job import Job
from et_engine.model.keys import RankKeys, StoredFile
from et_engine.model.landmarks import find_again
from et_engine.model.trace import RankTrace
from et_engine.replay import migration
from et_engine.replay.run import Run, RunHeading

FilePair = tuple[StoredFile, StoredFile]
"""A file as it lay in a run, and as it lies in the open rank. One may be the other's ET."""


def pairs_by_key(keys: RankKeys, run: RunHeading) -> list[FilePair]:
    """The files that a run shares with a rank, as far as that is known with neither open."""
    if not run.files:
        return _pairs(keys, migration.files_by_identity(keys, run))
    return [(then, now) for then, now in _pairs(keys, run.files) if _is_own(keys, then, now)]


def needs_ops(keys: RankKeys, run: RunHeading) -> bool:
    """Whether `located` may find ops though `pairs_by_key` finds no file."""
    return not run.files and migration.names_a_file(keys, run)


def located(trace: RankTrace, run: Run, rows: pl.DataFrame) -> pl.Series:
    """The rank's own id for each of a run's rows; null if it is another rank's, or is not found.

    An index may be numbered otherwise by a later release, so a stored id is never taken on trust.
    """
    pairs = pairs_by_key(trace.keys, run)
    if not pairs and needs_ops(trace.keys, run):
        return _for_rows(rows, migration.nodes_by_ops(trace, run))["found"].alias("node")
    nodes = pl.Series("node", dtype=pl.Int64).extend_constant(None, len(rows))
    for then, now in pairs:
        found = by_source_id(trace, rows, now.ids)
        offset = now.first_id - then.first_id
        if then.key == now.key and not run.files:  # Version 1 was keyed on this very table.
            found = by_id(trace, rows, offset).fill_null(found)
        elif then.key == now.key and trace.has_times:
            wanted = _for_rows(rows, _landmarks(run)).with_columns(
                pl.col("node") + offset, pl.col("start_ns") + (now.shift_ns - then.shift_ns)
            )
            found = find_again(trace, wanted).fill_null(found)
        nodes = found.zip_with(_are_in(rows, then), nodes).fill_null(nodes)
    return nodes


def rows_in_job(job: Job, run: Run) -> pl.DataFrame:
    """A run's rows with this job's ids and ranks. It opens the ranks that the run was of."""
    stored = run.rows
    rows = stored.with_columns(node=pl.lit(None, pl.Int64))
    for rank, files in job.files.items():
        if pairs_by_key(files.keys, run) or needs_ops(files.keys, run):
            nodes = located(job.trace(rank), run, stored) + files.place.first_id
            rows = rows.with_columns(
                rank=pl.when(nodes.is_not_null()).then(rank).otherwise("rank"),
                node=pl.coalesce(nodes, "node"),
            )
    return rows.cast({"rank": pl.Int64})


def _landmarks(run: Run) -> pl.DataFrame:
    ops = [(op.rank, op.node, *op.landmark) for op in run.calls + run.left_out if op.landmark]
    schema = dict.fromkeys(("rank", "node", "start_ns", "dur_ns"), int) | {"thread": str}
    return pl.DataFrame(ops, schema, orient="row")


def _for_rows(rows: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    keys = ["rank", "node"]
    return rows.select(*keys, "name").join(facts.unique(keys), keys, "left", maintain_order="left")


def by_id(trace: RankTrace, rows: pl.DataFrame, offset: int) -> pl.Series:
    """Each row's id plus `offset`, where that node has the row's name."""
    ids = rows["node"] + offset
    names = trace.name_series.gather(trace.col.name[ids.clip(0, len(trace) - 1).to_numpy()])
    return ids.set(~(ids.is_between(0, len(trace) - 1) & (names == rows["name"])), None)


def by_source_id(trace: RankTrace, rows: pl.DataFrame, preferred: range) -> pl.Series:
    """The node with each row's name and ET id."""
    ids = np.flatnonzero(np.isin(trace.col.source_id, rows["source_id"].drop_nulls().to_numpy()))
    ids = ids[np.argsort((ids < preferred.start) | (ids >= preferred.stop), kind="stable")]
    keys = ["source_id", "name"]
    here = trace.frame(ids).select(*keys, node="id").unique(keys, keep="first")
    return rows.select(keys).join(here, keys, "left", maintain_order="left")["node"]


def _are_in(rows: pl.DataFrame, file: StoredFile) -> pl.Series:
    inside = rows["node"].is_between(file.ids.start, file.ids.stop, "left")
    return inside & (rows["rank"] == file.rank)


def _pairs(keys: RankKeys, files: list[StoredFile]) -> list[FilePair]:
    return [
        (then, now)
        for now in keys.placed()
        for then in files
        if then.key in (now.key, *now.et_keys) or now.key in then.et_keys
    ]


def _is_own(keys: RankKeys, then: StoredFile, now: StoredFile) -> bool:
    return keys.owns(now.key if now.key in then.et_keys else then.key, then.rank)
