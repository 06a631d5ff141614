"""Stored runs: one JSON file each, in a folder named for the first of its files.

A file is written once, under a name of its own, and appears whole or not at all. So a crash loses
at most the run being saved, and two writers never meet.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import polars as pl

from et_engine.base.errors import TraceError
from et_engine.base.files import data_dir, make_private_folder, whole_file
from et_engine.browse.replayed import ReplayedTimes
from et_engine.job.job import Job
from et_engine.model.keys import RankKeys
from et_engine.model.trace import RankTrace
from et_engine.replay import locate, migration
from et_engine.replay.run import VERSION, Run, RunHeading

T = TypeVar("T", bound=RunHeading)

_LAST = r"last(?:~(\d{1,6}))?"
_RUN_HEAD = re.compile(rb'\A\s*\{\s*"(version|calls)"')
"""How a run begins as we write it, or with its keys sorted."""
_HEAD_BYTES = 256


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


def stored(job: Job | None = None) -> RunListing:
    """The runs of any rank of a job, or all runs."""
    if job is None:
        return _listing(lambda run: True, None)
    ranks = {rank: files.keys for rank, files in job.files.items()}

    def is_own(run: RunHeading) -> bool:
        if any(locate.pairs_by_key(keys, run) for keys in ranks.values()):
            return True
        likely = (rank for rank, keys in ranks.items() if locate.needs_ops(keys, run))
        return any(_has_ops(job.trace(rank), run) for rank in likely)

    return _listing(is_own, list(ranks.values()))


def load(name: str) -> Run:
    """A stored run: by its id or the start of it, or as `last`, `last~1` and so on."""
    return _read(_find(name), Run)


def read(name: str) -> Run:
    """As `load`, or from a file of anyone's: only to look at, as its settings name a program."""
    return _read(Path(name), Run) if name.endswith(".json") else load(name)


def is_run(name: str) -> bool:
    """Whether `read` would take it for a run. A trace in JSON is not read to find that out."""
    if not name.endswith(".json"):
        return bool(re.fullmatch(_LAST, name) or _starting_with(name))
    with suppress(OSError), Path(name).open("rb") as file:
        return _RUN_HEAD.search(file.read(_HEAD_BYTES)) is not None
    return False


def delete(*names: str) -> list[Path]:
    """Returns the files that held these runs."""
    files = [_find(name) for name in names]
    for file in files:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise TraceError(f"Cannot delete {file}: {error.strerror}.") from error
    return files


def times_of(trace: RankTrace, run: Run) -> ReplayedTimes | None:
    """The run's times for the tree and the hotspots, or None if no op of this trace ran."""
    rows = run.rows
    rows = rows.with_columns(node=locate.located(trace, run, rows)).drop_nulls(
        ["node", "median_ns"]
    )
    if rows.is_empty():
        return None
    label = f"run {run.id} on {run.device}"
    return ReplayedTimes(trace, rows["node"].to_numpy(), rows["median_ns"].to_numpy(), label)


def latest_times(trace: RankTrace) -> ReplayedTimes | None:
    """`times_of` the latest stored run in which any op of this rank ran."""

    def may_be_own(run: RunHeading) -> bool:
        return bool(locate.pairs_by_key(trace.keys, run)) or locate.needs_ops(trace.keys, run)

    headings = (run for run in _listing(may_be_own, []).runs if run.ops.ran)
    return next(filter(None, (times_of(trace, load(run.id)) for run in headings)), None)


def _has_ops(trace: RankTrace, run: RunHeading) -> bool:
    return migration.nodes_by_ops(trace, load(run.id)).height > 0


def _listing(wanted: Callable[[RunHeading], bool], ranks: list[RankKeys] | None) -> RunListing:
    """With `ranks`, only a file in one of their folders is worth a warning."""
    folders = {name for keys in ranks or () for f in keys.with_ets for name in (f.key, f.identity)}
    runs, warnings = [], []
    for file in _root().glob("*/*.json"):
        try:
            if wanted(run := _heading(file, file.stat().st_mtime_ns if file.exists() else 0)):
                runs.append(run)
        except TraceError as error:
            if ranks is None or file.parent.name in folders:
                warnings.append(str(error))
    return RunListing(sorted(runs, key=lambda run: run.created.timestamp(), reverse=True), warnings)


@lru_cache(maxsize=4096)
def _heading(file: Path, changed_ns: int) -> RunHeading:
    """Cached, since each rank of a job looks through all runs."""
    return _read(file, RunHeading)


def _root() -> Path:
    return data_dir() / "runs"


def _folder(identity: str) -> Path:
    return _root() / identity


def _starting_with(name: str) -> list[Path]:
    return list(_root().glob(f"*/{name}*.json")) if re.fullmatch(r"\w+", name) else []


def _find(name: str) -> Path:
    if last := re.fullmatch(_LAST, name):
        name = next((run.id for run in stored().runs[int(last[1] or 0) :]), name)
    files = _starting_with(name)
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
