"""Save a path with its graph as a zip of Parquet tables and a JSON manifest, and restore it."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from et_engine.analysis.critical_path.graph import SCHEMAS, Graph
from et_engine.analysis.critical_path.path import SEGMENTS, CriticalPath, PathOrigin
from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS
from et_engine.base.errors import TraceError
from et_engine.base.files import check_writable, whole_file
from et_engine.base.privacy import shareable
from et_engine.job.job import Job
from et_engine.model.trace import RankTrace
from et_engine.writers.files import Export

FORMAT = "et-tui critical path"
VERSION = 1
LARGEST_MEMBER = 2 << 30
MOST_ROWS = 200_000_000

_MANIFEST = "manifest.json"
_TABLES = {"segments": SEGMENTS, **SCHEMAS}
_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, KeyError),
    *(ValueError, msgspec.DecodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


class _Stamp(msgspec.Struct):
    """What the manifest of every version has."""

    format: str
    version: int


class _Manifest(_Stamp):
    origin: PathOrigin
    start_ns: int
    end_ns: int
    warnings: list[str]


class SavedPath(CriticalPath):
    """A path as it was when it was saved."""

    def __init__(self, manifest: _Manifest, segments: pl.DataFrame, graph: Graph) -> None:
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


def save_over_a_path(path: CriticalPath, file: Path) -> None:
    """Save, replacing no file but a saved path."""
    check_writable(file, force=True)
    if (exists := file.exists()) and not is_saved_path(file):
        raise TraceError(f"{file} exists already, and is not a saved path.", "Choose another name.")
    save(path, Export(file, force=exists))


def save(path: CriticalPath, export: Export) -> None:
    origin, warnings = path.origin, path.warnings
    if not export.keep_header:
        annotation = origin.scope.annotation
        origin = replace(
            origin,
            label=shareable(origin.label, path.hosts),
            scope=replace(origin.scope, annotation=annotation and export.text(annotation)),
            title=shareable(origin.title),
        )
        warnings = [shareable(warning, path.hosts) for warning in warnings]
    manifest = _Manifest(FORMAT, VERSION, origin, path.start_ns, path.end_ns, warnings)
    tables = {"segments": path.segments} | {
        f.name: getattr(path.graph, f.name) for f in fields(Graph)
    }
    with (
        whole_file(export.path, force=export.force) as scratch,
        zipfile.ZipFile(scratch, "w") as archive,
    ):
        # A ZipInfo has a fixed date, so the same path gives the same bytes.
        archive.writestr(
            zipfile.ZipInfo(_MANIFEST), msgspec.json.format(msgspec.json.encode(manifest))
        )
        for key, table in tables.items():
            export.frame(table).write_parquet(content := io.BytesIO())
            archive.writestr(zipfile.ZipInfo(f"{key}.parquet"), content.getvalue())


def restore(file: str | os.PathLike[str], trace: RankTrace | None = None) -> CriticalPath:
    """Read what `CriticalPath.save` wrote. With `trace`, refuse the path of any other."""
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _read_manifest(archive, file)
            tables = {key: _read_table(archive, key) for key in _TABLES}
        segments, graph = tables.pop("segments"), Graph(**tables)
        _check(manifest, segments, graph)
    except OSError as error:
        raise TraceError(f"Cannot read {file}: {error.strerror or error}.") from error
    except _UNREADABLE as error:
        cause = str(error).strip("\"'.").partition("\n")[0]
        raise TraceError(
            f"{file} is damaged or is not a saved critical path ({cause}).",
            "`et-tui critical-path TRACE --save FILE` writes one.",
        ) from error
    path = SavedPath(manifest, segments, graph)
    if trace is not None:
        _attach(trace, path, file)
    return path


def is_saved_path(file: Path) -> bool:
    """Whether this zip has the members of a saved path, sound or not."""
    try:
        with zipfile.ZipFile(file) as archive:
            return {_MANIFEST, "segments.parquet"} <= set(archive.namelist())
    except (OSError, *_UNREADABLE):
        return False


def restore_in(job: Job, file: str | os.PathLike[str]) -> tuple[RankTrace, CriticalPath]:
    """As `restore`, with the trace of `job` that holds the path's rank."""
    path = restore(file)
    rank = path.origin.scope.rank
    trace = job.joined(rank if rank in job.ranks else None)
    _attach(trace, path, file)
    return trace, path


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > LARGEST_MEMBER:
        raise ValueError(f"{name} is over {LARGEST_MEMBER >> 30} GiB")
    return archive.read(name)


def _read_manifest(archive: zipfile.ZipFile, file: object) -> _Manifest:
    text = _read(archive, _MANIFEST)
    stamp = msgspec.json.decode(text, type=_Stamp)
    if stamp.format != FORMAT or stamp.version < 1:
        raise ValueError("its manifest is of another format")
    if stamp.version > VERSION:
        raise TraceError(
            f"{file} was saved by a newer et-tui, in version {stamp.version} of the format.",
            f"This one reads up to version {VERSION}: upgrade it.",
        )
    return msgspec.json.decode(text, type=_Manifest)


def _read_table(archive: zipfile.ZipFile, key: str) -> pl.DataFrame:
    scan = pl.scan_parquet(io.BytesIO(_read(archive, f"{key}.parquet")))
    if scan.select(pl.len()).collect().item() > MOST_ROWS:
        raise ValueError(f"{key} has over {MOST_ROWS:,} rows")
    table = scan.select(_TABLES[key].names()).cast(_TABLES[key]).collect()
    if any(c.has_nulls() and (key, c.name) != ("segments", "node") for c in table):
        raise ValueError(f"{key} has empty cells")
    return table


def _check(manifest: _Manifest, segments: pl.DataFrame, graph: Graph) -> None:
    """Refuse tables that disagree with each other, which would give a wrong answer or none."""
    start, end = segments["start_ns"].to_numpy(), segments["end_ns"].to_numpy()
    joins = np.append(manifest.start_ns, end) == np.append(start, manifest.end_ns)
    if not (joins.all() and (end > start).all()):
        raise ValueError("its segments do not tile the window")
    time, parent = graph.points["time_ns"].to_numpy(), graph.events["parent"].to_numpy()
    source, target, weight = (graph.edges[k].to_numpy() for k in ("source", "target", "weight_ns"))
    in_order = (
        graph.points["time_ns"].last() == manifest.end_ns - manifest.start_ns
        and ((source >= 0) & (source < target) & (target < len(time))).all()
        and (np.diff(target) >= 0).all()
        and (time[source] + weight <= time[target]).all()
        and np.isin(np.flatnonzero(time), target[time[source] + weight == time[target]]).all()
        and ((parent >= -1) & (parent < np.arange(len(parent)))).all()
        and segments["node"].drop_nulls().is_in(graph.events["node"].implode()).all()
        and graph.shares["edge"].is_between(0, len(source) - 1).all()
        and graph.shares["event"].is_between(0, len(parent) - 1).all()
    )
    if not in_order:
        raise ValueError("its graph does not give the recorded times")


def _same_names(recorded: pl.Series, saved: pl.Series) -> bool:
    pairs = pl.DataFrame({"recorded": recorded, "saved": saved}).filter(recorded != saved)
    return all(_stands_for(short, name) for name, short in pairs.unique().iter_rows())


def _stands_for(saved: str, name: str) -> bool:
    """Where it was saved, `~` may have stood for a home that is not known as one here."""
    start, end = saved.partition("~")[0], saved.rpartition("~")[2]
    return "~" in saved and name.startswith(start) and name.endswith(end)


def _attach(trace: RankTrace, path: CriticalPath, file: object) -> None:
    """Check that the path is this trace's, and give its scope the annotation's name as recorded."""
    _check_trace(trace, path, file)
    scope = path.origin.scope
    if (saved := scope.annotation) and saved not in trace.names:
        name = next((name for name in trace.names if _stands_for(saved, name)), saved)
        path.origin = replace(path.origin, scope=replace(scope, annotation=name))


def _check_trace(trace: RankTrace, path: CriticalPath, file: object) -> None:
    origin, nodes = path.origin, path.graph.events["node"].to_numpy()
    is_same = (
        origin.identity == trace.identity
        and origin.scope.rank in trace.ranks
        and ((nodes >= 0) & (nodes < len(trace))).all()
        and _same_names(trace.name_series.gather(trace.col.name[nodes]), path.graph.events["name"])
    )
    if not is_same:
        raise TraceError(
            f"{file} was saved from another trace, {origin.label}.",
            "Open the same files as then, or give `et-tui critical-path --restore` no trace.",
        )
