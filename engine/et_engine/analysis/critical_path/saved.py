"""Restore a saved path, by itself or onto the rank that it is of."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from et_engine.analysis.critical_path import archive, migration
from et_engine.analysis.critical_path.archive import PathManifest
from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.critical_path.moved import MovedPath
from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS
from et_engine.base.errors import TraceError
from et_engine.job.job import Job
from et_engine.model.keys import RankKeys, StoredFile
from et_engine.model.trace import RankTrace


class SavedPath(CriticalPath):
    """A path as it was when it was saved."""

    def __init__(self, manifest: PathManifest, segments: pl.DataFrame, graph: Graph) -> None:
        super().__init__(manifest.origin, manifest.start_ns, manifest.end_ns)
        self._warnings, self._graph, self._segments = manifest.warnings, graph, segments
        self._lengths = segments.select("kind", "node", ns=pl.col("end_ns") - pl.col("start_ns"))

    @property
    def by_kind(self) -> dict[str, int]:
        return dict.fromkeys(SEGMENT_KINDS, 0) | dict(
            self._lengths.group_by("kind").agg(pl.sum("ns")).rows()
        )

    @property
    def warnings(self) -> list[str]:
        return self._warnings

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def by_node(self) -> pl.DataFrame:
        delay = pl.col("ns").filter(pl.col("kind").is_in(["launch_delay", "kernel_gap"]))
        by_node = self._lengths.drop_nulls("node").group_by("node")
        return by_node.agg(critical_ns=pl.sum("ns"), delay_ns=delay.sum()).sort("node")

    def batches(self) -> Iterator[pl.DataFrame]:
        yield self._segments

    def segments_between(self, start: int, end: int) -> pl.DataFrame:
        inside = self._segments.filter(pl.col("end_ns") > start, pl.col("start_ns") < end)
        return inside.with_columns(pl.col("start_ns", "end_ns").clip(start, end))


def restore(file: str | os.PathLike[str]) -> CriticalPath:
    """Read what `CriticalPath.save` wrote, with the ids and times that it had then."""
    return SavedPath(*archive.read(file))


def restore_in(job: Job, file: str | os.PathLike[str]) -> tuple[RankTrace, CriticalPath]:
    """The rank that a saved path is of, and the path with that rank's own ids and times."""
    path = restore(file)
    for rank in sorted(job.ranks, key=lambda rank: rank != path.origin.scope.rank):
        keys = job.files[rank].keys
        files = _files_in(keys, path)
        if not files and not path.origin.files and migration.may_be_of(keys, path):
            files = migration.files_by_segments(job.trace(rank), path)
        if files and (moved := _moved(job.trace(rank), path, files)):
            return job.trace(rank), moved
    raise TraceError(
        f"{file} was saved from another trace, {path.origin.label}.",
        "Open the files that it was saved from, or give `et-tui critical-path --restore` no trace.",
    )


def _files_in(keys: RankKeys, path: CriticalPath) -> list[StoredFile]:
    """Those of the path's files that are this rank's."""
    if not path.origin.files:
        return migration.files_by_identity(keys, path)
    own = {file.key for file in keys.files}
    return [
        file for file in path.origin.files if file.key in own and keys.owns(file.key, file.rank)
    ]


def _moved(
    trace: RankTrace, path: CriticalPath, files: Sequence[StoredFile]
) -> CriticalPath | None:
    """None unless the trace has all of the path's events."""
    moves = [(then, now) for then in files for now in trace.keys.placed() if then.key == now.key]
    if not moves:
        return None
    moved = MovedPath(path, moves)
    events, scope = moved.graph.events, moved.origin.scope
    if events["node"].has_nulls() or (scope.node is None) != (path.origin.scope.node is None):
        return None
    nodes = events["node"].to_numpy()
    if not np.all(nodes < len(trace)):
        return None
    if not _same_names(trace.name_series.gather(trace.col.name[nodes]), events["name"]):
        return None
    if (saved := scope.annotation) and saved not in trace.names:
        name = next((name for name in trace.names if _stands_for(saved, name)), saved)
        scope = replace(scope, annotation=name)
    moved.origin = replace(moved.origin, scope=scope, title=scope.describe(trace))
    return moved


def _same_names(recorded: pl.Series, saved: pl.Series) -> bool:
    pairs = pl.DataFrame({"recorded": recorded, "saved": saved}).filter(recorded != saved)
    return all(_stands_for(short, name) for name, short in pairs.unique().iter_rows())


def _stands_for(saved: str, name: str) -> bool:
    """Where it was saved, `~` may have stood for a home that is not known as one here."""
    start, end = saved.partition("~")[0], saved.rpartition("~")[2]
    return "~" in saved and name.startswith(start) and name.endswith(end)
