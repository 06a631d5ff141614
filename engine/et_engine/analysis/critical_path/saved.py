"""Restore a saved path, by itself or onto the ranks that it is of."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import polars as pl

from et_engine.analysis.critical_path import archive, migration
from et_engine.analysis.critical_path.archive import PathManifest
from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.critical_path.moved import MovedPath, in_job
from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS
from et_engine.base.errors import TraceError
from et_engine.base.words import spell
from et_engine.job.job import Job
from et_engine.model.keys import RankKeys, StoredFile
from et_engine.model.landmarks import find_again
from et_engine.model.trace import RankTrace

_OPEN_THEM = (
    "Open the files that it was saved from, or give `et-tui critical-path --restore` no trace."
)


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


def restore_for(job: Job, file: str | os.PathLike[str]) -> CriticalPath:
    """A saved path, of one rank or through several, with this job's ids and times."""
    path = restore(file)
    if path.origin.offsets:
        return _on_job(job, path, file)
    return in_job(*_on_rank(job, path, file))


def restore_in(job: Job, file: str | os.PathLike[str]) -> tuple[RankTrace, CriticalPath]:
    """The rank that a saved path is of, and the path with that rank's own ids and times."""
    return _on_rank(job, restore(file), file)


def _on_rank(job: Job, path: CriticalPath, file: object) -> tuple[RankTrace, CriticalPath]:
    for rank in sorted(job.ranks, key=lambda rank: rank != path.origin.scope.rank):
        keys = job.files[rank].keys
        files = _files_in(keys, path)
        is_likely = files or (not path.origin.files and migration.may_be_of(keys, path))
        if is_likely and (moved := _moved(job.trace(rank), path, files)):
            return job.trace(rank), moved
    raise _of_another(file, path)


def _on_job(job: Job, path: CriticalPath, file: object) -> CriticalPath:
    """Every file of a job's path must be here. Each rank is opened, to find its nodes again."""
    here = defaultdict(list)
    for files in job.files.values():
        for now in files.keys.placed(files.place.first_id):
            here[now.key].append(now)
    moves, lacking = [], set()
    for then in path.origin.files:
        own = [now for now in here[then.key] if job.files[now.rank].keys.owns(then.key, then.rank)]
        moves += [(then, now) for now in own[:1]]
        if not own:
            lacking.add(then.rank)
    if not moves:
        raise _of_another(file, path)
    if lacking or len({now for _, now in moves}) < len(moves):
        absent = spell("rank", sorted(lacking)) if lacking else "some ranks"
        raise TraceError(
            f"{file} is the path of a whole job, and the files of {absent} are not open.",
            _OPEN_THEM,
        )
    events, found = path.graph.events.sort("node"), []
    for then, now in moves:
        first, stop = events["node"].search_sorted(pl.Series([then.ids.start, then.ids.stop]))
        own_events, trace = events[first:stop], job.trace(now.rank)
        began = path.start_ns - path.offsets[then.rank] + now.shift_ns - then.shift_ns
        wanted = own_events.with_columns(
            pl.col("node") + (now.first_id - then.first_id - trace.place.first_id),
            pl.col("start_ns") + began,
            name=_as_recorded(trace, own_events["name"]),
        )
        nodes = find_again(trace, wanted) + trace.place.first_id
        found.append(own_events.select("node", found=nodes))
    return MovedPath(path, moves, pl.concat(found).drop_nulls())


def _of_another(file: object, path: CriticalPath) -> TraceError:
    return TraceError(f"{file} was saved from another trace, {path.origin.label}.", _OPEN_THEM)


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
    """None if the path is not of these files. Without `files`, its times must tell."""
    events, placed = path.graph.events, trace.keys.placed()
    names = _as_recorded(trace, events["name"])
    moves = [(then, now) for then in files for now in placed if then.key == now.key]
    if not files:
        moves = [(msgspec.structs.replace(placed[0], shift_ns=0), placed[0])]
        found = migration.nodes_by_times(trace, path, names)
    elif moves:
        found = _nodes(trace, MovedPath(path, moves), names, events["node"])
    else:
        return None
    if found is None:
        return None
    ids = events.select("node", found=found).drop_nulls()
    if (node := path.origin.scope.node) is not None and node not in ids["node"]:
        root = pl.DataFrame([(node, _root_near(trace, ids, node))], ids.schema, orient="row")
        ids = ids.vstack(root)
    moved = MovedPath(path, moves, ids)
    scope = moved.origin.scope
    if (saved := scope.annotation) and saved not in trace.names:
        scope = replace(scope, annotation=_as_recorded(trace, pl.Series([saved])).item())
    moved.origin = replace(moved.origin, scope=scope, title=scope.describe(trace))
    return moved


def _nodes(
    trace: RankTrace, shifted: CriticalPath, names: pl.Series, stored: pl.Series
) -> pl.Series | None:
    """Each event's node, or null for one that today's reader leaves out. None if files lack."""
    events = shifted.graph.events
    if events["node"].null_count() > stored.null_count():
        return None
    if events["start_ns"].has_nulls():  # Version 1 was keyed on this very table.
        return events["node"]
    start = pl.col("start_ns") + shifted.start_ns
    return find_again(trace, events.with_columns(start, name=names))


def _root_near(trace: RankTrace, ids: pl.DataFrame, node: int) -> int | None:
    """For a scope that is no event of the graph, such as a thread: go by the next event."""
    if ids.is_empty():
        return None
    then, now = ids.row(min(ids["node"].search_sorted(node), len(ids) - 1))
    above: list[int] = trace.ancestors(now)
    return min(above, key=lambda each: abs(each - (node + now - then)))


def _as_recorded(trace: RankTrace, saved: pl.Series) -> pl.Series:
    """Saved names with the home folders that saving took out of them."""
    lacking = [name for name in set(saved.unique()) - set(trace.names) if "~" in name]
    whole = {n: next((name for name in trace.names if _stands_for(n, name)), n) for n in lacking}
    return saved.replace(whole) if whole else saved


def _stands_for(saved: str, name: str) -> bool:
    """Where it was saved, `~` may have stood for a home that is not known as one here."""
    start, end = saved.partition("~")[0], saved.rpartition("~")[2]
    return "~" in saved and name.startswith(start) and name.endswith(end)
