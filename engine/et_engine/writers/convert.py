"""Choose the files that a conversion writes, and the writer for each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from et_engine.base.errors import TraceError
from et_engine.base.words import spell
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.writers.chrome import write_chrome
from et_engine.writers.collapsed import write_collapsed
from et_engine.writers.et_plus import write_et_plus
from et_engine.writers.existing import is_input, peek_header
from et_engine.writers.files import Export
from et_engine.writers.graph import write_dot, write_graphml
from et_engine.writers.header import export_of
from et_engine.writers.parquet import write_parquet
from et_engine.writers.workload import workload

_HEADERLESS: dict[str, tuple[Callable[[RankTrace, Scope, Export], int], str]] = {
    "parquet": (write_parquet, "rows"),
    "dot": (write_dot, "nodes"),
    "graphml": (write_graphml, "nodes"),
    "collapsed": (write_collapsed, "stacks"),
}
_SUFFIXES = {"chakra": ".et", "et+": ".json"}
_MARKS = {"chakra": "chakra", "et+": "et_plus", "chrome": "slice"}
_MOST_DRAWN = 5000


class Target(NamedTuple):
    path: Path
    scope: Scope


@dataclass(frozen=True)
class Written:
    path: Path
    rank: int | None
    count: int
    unit: str
    notes: list[str]
    """What was left out or changed on the way."""


def targets(job: Job, scope: Scope, to: str, output: Path) -> list[Target]:
    """One file, or one for each rank: in Chakra's formats, and of a job too large for one table."""
    is_by_rank = to in _SUFFIXES or not job.is_joined
    if not is_by_rank or (to not in _SUFFIXES and scope.rank is not None):
        return [Target(output, scope)]
    if scope.rank is not None or scope.node is not None:
        scope = scope.one_rank(job.joined(scope.rank))
    ranks = job.ranks if scope.rank is None else [scope.rank]
    suffix = _SUFFIXES.get(to, output.suffix)
    if output.is_dir():
        output /= "chakra" if to == "chakra" else "trace"
    elif len(ranks) == 1 and (to == "et+" or output.suffix == ".et"):
        return [Target(output, replace(scope, rank=ranks[0]))]
    prefix = output.name.removesuffix(suffix)
    return [
        Target(output.parent / f"{prefix}.{rank}{suffix}", replace(scope, rank=rank))
        for rank in ranks
    ]


def leftovers(
    job: Job, to: str, wanted: list[Target], output: Path, inputs: list[Path], force: bool
) -> list[Path]:
    """Our files of an earlier run's other ranks, which would open as one job with `wanted`.

    Refuses unless all can be removed: with `force`, if they bear our mark and are no input.
    """
    first, scope = wanted[0]
    if to not in _MARKS or first == output:
        return []
    prefix, _, suffix = first.name.rpartition(f".{scope.rank}")
    sibling = re.compile(rf"{re.escape(prefix)}\.([0-9]{{1,6}}){re.escape(suffix)}")
    ours, written = [], {target.path for target in wanted}
    for path in sorted(set(first.parent.glob("*")) - written):
        if not ((named := sibling.fullmatch(path.name)) and path.is_file()):
            continue
        header = peek_header(path) or {}
        is_ours = export_of(header) == _MARKS[to] and not path.is_symlink()
        if is_ours and _is_of_job(job, int(named[1]), header.get("pid")):
            continue  # The job is being converted a rank at a time.
        if is_ours and not is_input(path, inputs):
            ours.append(path)
        elif is_ours or to == "chakra":  # A simulator takes every file of a prefix.
            raise TraceError(
                f"{path} would open as one job with the new files, and is not ours to remove.",
                "Choose another prefix, or move it away.",
            )
    if ours and not force:
        raise TraceError(
            f"{ours[0]} is of an earlier run, and would open as one job with the new files.",
            "Choose another prefix, or pass --force to remove that run's files.",
        )
    return ours


def _is_of_job(job: Job, rank: int, pid: object) -> bool:
    """A Chrome slice states no pid, so there the rank alone decides."""
    return any(pid is None or str(pid) in r.main.pids for r in job.recordings.get(rank, ()))


def convert(
    job: Job, to: str, wanted: list[Target], *, force: bool = False, keep_header: bool = False
) -> Iterator[Written]:
    """Write each target in turn, so that one rank is in memory at a time."""
    if job.is_joined:  # A scope that one rank lacks must not leave half a set of files.
        for target in wanted:
            target.scope.rows(job.joined())
    for path, scope in wanted:
        trace, notes = job.joined(scope.rank), []
        export = Export(path, force, keep_header)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TraceError(f"Cannot write {path}: {error.strerror or error}.") from error
        if to == "chrome":
            unit, count = "events", write_chrome(trace, scope, export)
        elif to in _HEADERLESS:
            write, unit = _HEADERLESS[to]
            count = write(trace, scope, export)
            if to == "dot" and count > _MOST_DRAWN:
                notes.append("Graphviz is slow on so many nodes: pass --step or --node for fewer.")
        else:
            unit, (count, notes) = "nodes", _write_workload(trace, scope, to, export)
        if to == "chakra" and path == wanted[-1].path and job.ranks != list(range(len(job.ranks))):
            held = spell("rank", job.ranks)
            notes.append(f"A simulator needs a file for every rank from 0; the input has {held}.")
        yield Written(path, scope.rank, count, unit, notes)


def _write_workload(
    trace: RankTrace, scope: Scope, to: str, export: Export
) -> tuple[int, list[str]]:
    if to == "et+":
        work = workload(trace, scope)
        return write_et_plus(work, export), work.notes
    from et_engine.writers import chakra  # It imports protobuf.

    if trace.kind == "chakra":
        return chakra.copy_chakra(trace, scope, export), []
    work = workload(trace, scope)
    return chakra.write_chakra(work, export), work.notes
