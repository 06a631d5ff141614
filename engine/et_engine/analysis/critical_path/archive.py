"""The file of a saved path: a zip of Parquet tables and a JSON manifest."""

import io
import os
import zipfile
import zlib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from et_engine.analysis.critical_path.graph import LANDMARKS, SCHEMAS, Graph
from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS
from et_engine.base.errors import TraceError
from et_engine.base.files import whole_file
from et_engine.base.privacy import frame_without_home, shareable, without_home
from et_engine.model.keys import StoredFile
from et_engine.model.scope import Scope

FORMAT = "et-tui critical path"
VERSION = 2
LARGEST_MEMBER = 2 << 30
MOST_ROWS = 200_000_000

SEGMENTS = pl.Schema(
    {
        "kind": pl.Enum(SEGMENT_KINDS),
        "name": pl.String(),
        "node": pl.Int64(),
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        "inferred": pl.Boolean(),
        "op": pl.String(),
        "rank": pl.Int64(),
    }
)
_MANIFEST = "manifest.json"
_TABLES = {"segments": SEGMENTS, **SCHEMAS}
_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, KeyError),
    *(ValueError, msgspec.DecodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


@dataclass(frozen=True)
class PathOrigin:
    """What a path is the path of."""

    label: str
    scope: Scope
    title: str
    """The scope in words."""
    files: tuple[StoredFile, ...] = ()
    """Where the rank's files lie among the path's ids and times."""
    identity: str = ""
    """What version 1 has in place of `files`."""
    offsets: dict[int, int] = field(default_factory=dict)
    """For a job's path: what was added to the times of each rank, to put them on one clock."""


class _Stamp(msgspec.Struct):
    """What the manifest of every version has."""

    format: str
    version: int


class PathManifest(_Stamp):
    origin: PathOrigin
    start_ns: int
    end_ns: int
    warnings: list[str]


class PathArchive(NamedTuple):
    manifest: PathManifest
    segments: pl.DataFrame
    graph: Graph


def without_private(archive: PathArchive, hosts: set[str]) -> PathArchive:
    """Without home folders and these hosts."""
    manifest, origin = archive.manifest, archive.manifest.origin
    annotation = origin.scope.annotation
    origin = replace(
        origin,
        label=shareable(origin.label, hosts),
        scope=replace(origin.scope, annotation=annotation and without_home(annotation)),
        title=shareable(origin.title),
    )
    warnings = [shareable(warning, hosts) for warning in manifest.warnings]
    return PathArchive(
        msgspec.structs.replace(manifest, origin=origin, warnings=warnings),
        frame_without_home(archive.segments),
        replace(archive.graph, events=frame_without_home(archive.graph.events)),
    )


def write(archive: PathArchive, file: Path, force: bool) -> None:
    tables = {"segments": archive.segments}
    tables |= {each.name: getattr(archive.graph, each.name) for each in fields(Graph)}
    with whole_file(file, force=force) as scratch, zipfile.ZipFile(scratch, "w") as members:
        # A ZipInfo has a fixed date, so the same path gives the same bytes.
        manifest = msgspec.json.format(msgspec.json.encode(archive.manifest))
        members.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        for key, table in tables.items():
            table.write_parquet(content := io.BytesIO())
            members.writestr(zipfile.ZipInfo(f"{key}.parquet"), content.getvalue())


def read(file: str | os.PathLike[str]) -> PathArchive:
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _read_manifest(archive, file)
            rank = manifest.origin.scope.rank or 0
            tables = {key: _read_table(archive, key, rank) for key in _TABLES}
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
    return PathArchive(manifest, segments, graph)


def is_saved_path(file: Path) -> bool:
    """Whether this zip has the members of a saved path, sound or not."""
    try:
        with zipfile.ZipFile(file) as archive:
            return {_MANIFEST, "segments.parquet"} <= set(archive.namelist())
    except (OSError, *_UNREADABLE):
        return False


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > LARGEST_MEMBER:
        raise ValueError(f"{name} is over {LARGEST_MEMBER >> 30} GiB")
    return archive.read(name)


def _read_manifest(archive: zipfile.ZipFile, file: object) -> PathManifest:
    text = _read(archive, _MANIFEST)
    stamp = msgspec.json.decode(text, type=_Stamp)
    if stamp.format != FORMAT or stamp.version < 1:
        raise ValueError("its manifest is of another format")
    if stamp.version > VERSION:
        raise TraceError(
            f"{file} was saved by a newer et-tui, in version {stamp.version} of the format.",
            f"This one reads up to version {VERSION}: upgrade it.",
        )
    return msgspec.json.decode(text, type=PathManifest)


def _read_table(archive: zipfile.ZipFile, key: str, rank: int) -> pl.DataFrame:
    scan = pl.scan_parquet(io.BytesIO(_read(archive, f"{key}.parquet")))
    if scan.select(pl.len()).collect().item() > MOST_ROWS:
        raise ValueError(f"{key} has over {MOST_ROWS:,} rows")
    may_be_empty = {"segments": {"node"}, "events": {"node", *LANDMARKS}}.get(key, set())
    if key == "events":  # Version 1 has no landmarks.
        held = scan.collect_schema()
        scan = scan.with_columns(pl.lit(None).alias(c) for c in LANDMARKS if c not in held)
    if key == "segments" and "rank" not in scan.collect_schema():  # Nor has it ranks.
        scan = scan.with_columns(rank=rank)
    table = scan.select(_TABLES[key].names()).cast(_TABLES[key]).collect()
    if any(c.has_nulls() and c.name not in may_be_empty for c in table):
        raise ValueError(f"{key} has empty cells")
    return table


def _check(manifest: PathManifest, segments: pl.DataFrame, graph: Graph) -> None:
    """Refuse tables that disagree with each other, which would give a wrong answer or none."""
    start, end = segments["start_ns"].to_numpy(), segments["end_ns"].to_numpy()
    gaps = np.append(start, manifest.end_ns) - np.append(manifest.start_ns, end)
    joins = gaps >= 0 if manifest.origin.scope.phase else gaps == 0
    if not (joins.all() and (end > start).all()):
        raise ValueError("its segments do not tile the window")
    time, parent = graph.points["time_ns"].to_numpy(), graph.events["parent"].to_numpy()
    source, target, weight = (graph.edges[k].to_numpy() for k in ("source", "target", "weight_ns"))
    offsets, files = manifest.origin.offsets, manifest.origin.files
    if offsets and not {*segments["rank"].unique()} <= {*offsets} == {f.rank for f in files}:
        raise ValueError("its ranks are not those of its files")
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
