"""Stored runs: one JSON file each, in a folder for each trace.

A file is written once, under a name of its own, and appears whole or not at all. So a crash loses
at most the run being saved, and two writers never meet.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
import polars as pl

from et_engine.base.errors import TraceError
from et_engine.base.files import data_dir, make_private_folder, whole_file
from et_engine.browse.replayed import ReplayedTimes
from et_engine.model.trace import RankTrace
from et_engine.replay.run import VERSION, Run, RunHeading

T = TypeVar("T", bound=RunHeading)


class RunListing(NamedTuple):
    runs: list[RunHeading]
    """Newest first."""
    warnings: list[str]
    """One for each file that could not be read."""

    def frame(self) -> pl.DataFrame:
        """A row for each run."""
        texts = ("id", "created", "trace", "selection", "device")
        numbers = ("ran", "selected", "median_ns", "spread_ns")
        rows = [
            (
                *(run.id, run.created.isoformat(), run.trace, run.selection, run.device),
                *(run.ops.ran, run.ops.selected, run.median_ns, run.spread_ns, run.ratio),
            )
            for run in self.runs
        ]
        schema = {**dict.fromkeys(texts, str), **dict.fromkeys(numbers, int), "ratio": float}
        return pl.DataFrame(rows, schema, orient="row")


class _Versioned(msgspec.Struct):
    version: int


def save(run: Run) -> Path:
    path = _folder(run.identity) / f"{run.id}.json"
    try:
        make_private_folder(path.parent)
    except OSError as error:
        raise TraceError(f"Cannot write {path}: {error.strerror}.") from error
    with whole_file(path, force=True, private=True) as scratch, scratch.open("wb") as file:
        file.write(msgspec.json.encode(run))
        file.flush()
        os.fsync(file.fileno())
    return path


def stored(trace: RankTrace | None = None) -> RunListing:
    """The runs of one trace, or of all."""
    files = _folder(trace.identity).glob("*.json") if trace else _root().glob("*/*.json")
    runs, warnings = [], []
    for file in files:
        try:
            runs.append(_read(file, RunHeading))
        except TraceError as error:
            warnings.append(str(error))
    return RunListing(sorted(runs, key=lambda run: run.created.timestamp(), reverse=True), warnings)


def load(name: str) -> Run:
    """A stored run: by its id or the start of it, or as `last`, `last~1` and so on."""
    return _read(_find(name), Run)


def read(name: str) -> Run:
    """As `load`, or from a file of anyone's: only to look at, as its settings name a program."""
    return _read(Path(name), Run) if name.endswith(".json") else load(name)


def delete(*names: str) -> list[Path]:
    """Returns the files that held these runs."""
    files = [_find(name) for name in names]
    for file in files:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise TraceError(f"Cannot delete {file}: {error.strerror}.") from error
    return files


def located(trace: RankTrace, rows: pl.DataFrame) -> pl.DataFrame:
    """A run's rows, with each `node` as this trace numbers it, or null where it has no such op.

    An index may be numbered otherwise by a later release, so a stored id is never taken on trust.
    """
    if rows["source_id"].null_count() == 0:
        ids = np.flatnonzero(np.isin(trace.col.source_id, rows["source_id"].to_numpy()))
        keys = ["rank", "source_id", "name"]
    else:
        ids = rows["node"].filter(rows["node"].is_between(0, len(trace) - 1)).to_numpy()
        keys = ["rank", "stored", "name"]
    here = trace.frame(ids).with_columns(node="id", stored="id").select("node", *keys).unique(keys)
    found = rows.rename({"node": "stored"}).join(here, keys, "left", maintain_order="left")
    return found.select(rows.columns)


def times_of(trace: RankTrace, run: Run) -> ReplayedTimes | None:
    """The run's times for the tree and the hotspots, or None if no op of this trace ran."""
    rows = located(trace, run.rows).drop_nulls(["node", "median_ns"])
    if rows.is_empty():
        return None
    label = f"run {run.id} on {run.device}"
    return ReplayedTimes(trace, rows["node"].to_numpy(), rows["median_ns"].to_numpy(), label)


def latest_times(trace: RankTrace) -> ReplayedTimes | None:
    """`times_of` this trace's latest stored run in which anything ran."""
    heading = next((run for run in stored(trace).runs if run.ops.ran), None)
    return times_of(trace, load(heading.id)) if heading else None


def _root() -> Path:
    return data_dir() / "runs"


def _folder(identity: str) -> Path:
    return _root() / identity


def _find(name: str) -> Path:
    if last := re.fullmatch(r"last(?:~(\d{1,6}))?", name):
        name = next((run.id for run in stored().runs[int(last[1] or 0) :]), name)
    files = list(_root().glob(f"*/{name}*.json")) if re.fullmatch(r"\w+", name) else []
    if len(files) != 1:
        cause = f"{len(files)} runs have ids that start with" if files else "There is no run"
        raise TraceError(f"{cause} {name}.", "`et-tui runs` lists them.")
    return files[0]


def _read(file: Path, kind: type[T]) -> T:
    try:
        text = file.read_bytes()
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            raise TraceError(f"{file} was stored by a later et-tui.", "Upgrade to open it.")
        return msgspec.json.decode(text, type=kind)
    except OSError as error:
        raise TraceError(f"Cannot read {file}: {error.strerror}.") from error
    except msgspec.DecodeError as error:
        raise TraceError(f"{file} is not a stored run, or is damaged: {error}.") from error
