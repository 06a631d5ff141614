"""Choose the files that a conversion writes, and the writer for each."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from et_engine.base.errors import TraceError
from et_engine.base.files import whole_file
from et_engine.base.words import spell
from et_engine.job.across import one_rank, split
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.writers.chrome import write_chrome
from et_engine.writers.collapsed import write_collapsed
from et_engine.writers.et_plus import write_et_plus
from et_engine.writers.existing import is_input, peek_header
from et_engine.writers.files import Export, OutputFile, writing_scratch
from et_engine.writers.graph import write_dot, write_graphml
from et_engine.writers.header import export_of
from et_engine.writers.parquet import write_parquet
from et_engine.writers.ranks import ScopedRanks
from et_engine.writers.workload import workload
from et_engine.writers.workload.groups import group_id

_ONE_FILE: dict[str, tuple[Callable[[ScopedRanks, Export], int], str]] = {
    "chrome": (write_chrome, "events"),
    "parquet": (write_parquet, "rows"),
    "dot": (write_dot, "nodes"),
    "graphml": (write_graphml, "nodes"),
    "collapsed": (write_collapsed, "stacks"),
}
_SUFFIXES = {"chakra": ".et", "et+": ".json"}
_MARKS = {"chakra": "chakra", "et+": "et_plus"}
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
    """One file, or in Chakra's formats one for each rank."""
    covered = split(job, replace(scope, annotation=None))  # Refuses what no rank has.
    if to in _ONE_FILE:
        return [Target(output, scope)]
    is_one_rank = scope.rank is not None or scope.node is not None
    ranks = [covered[0].files.place.rank] if is_one_rank else job.ranks
    suffix = _SUFFIXES[to]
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
    return any(str(pid) in r.main.pids for r in job.recordings.get(rank, ()))


def convert(
    job: Job, to: str, wanted: list[Target], *, force: bool = False, keep_header: bool = False
) -> list[Written]:
    """Write the targets a rank at a time. None appears until all are whole."""
    exports = [Export(target.path, force, keep_header) for target in wanted]
    try:
        wanted[0].path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TraceError(f"Cannot write {wanted[0].path}: {error.strerror or error}.") from error
    if to in _ONE_FILE:
        return [_write_one_file(job, wanted[0].scope, to, exports[0])]
    written: list[Written] = []
    with ExitStack() as unfinished:
        for (path, scope), export in zip(wanted, exports, strict=True):
            job.progress("writing", len(written), len(wanted))
            scratch = unfinished.enter_context(whole_file(path, force=force))
            with writing_scratch(scratch, path) as file:
                count, notes = _write_workload(job, scope, to, file, export)
            written.append(Written(path, scope.rank, count, "nodes", notes))
    if to == "chakra" and job.ranks != list(range(len(job.ranks))):
        held = spell("rank", job.ranks)
        written[-1].notes.append(
            f"A simulator needs a file for every rank from 0; the input has {held}."
        )
    return written


def _write_one_file(job: Job, scope: Scope, to: str, export: Export) -> Written:
    write, unit = _ONE_FILE[to]
    count, notes = write(ScopedRanks(job, scope), export), []
    if to == "dot" and count > _MOST_DRAWN:
        notes.append("Graphviz is slow on so many nodes: pass --step or --node for fewer.")
    return Written(export.path, scope.rank, count, unit, notes)


def _open_rank(job: Job, scope: Scope) -> tuple[RankTrace, Scope]:
    try:
        return one_rank(job, scope)
    except TraceError as error:
        if len(job.ranks) == 1:
            raise
        raise TraceError(f"On rank {scope.rank}: {error.message}", error.fix) from error


def _write_workload(
    job: Job, scope: Scope, to: str, file: OutputFile, export: Export
) -> tuple[int, list[str]]:
    trace, scope = _open_rank(job, scope)
    if to == "et+":
        work = workload(trace, scope, partial(group_id, job))
        return write_et_plus(work, file, export), work.notes
    from et_engine.writers import chakra  # It imports protobuf.

    if trace.kind == "chakra":
        return chakra.copy_chakra(trace, scope, file, export), []
    work = workload(trace, scope, partial(group_id, job))
    return chakra.write_chakra(work, file, export), work.notes
