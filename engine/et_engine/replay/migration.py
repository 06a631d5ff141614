"""Tell which files a run of version 1 was of. It names them only by their paths."""

from contextlib import suppress
from pathlib import PurePath

import numpy as np

from et_engine.browse import migration
from et_engine.model.keys import RankKeys, StoredFile
from et_engine.model.trace import RankTrace
from et_engine.replay.run import OpResult, Run, RunHeading

_TELLING_TIMES = 3
"""So many recorded times, each on the right op, are no coincidence."""


def files_by_identity(keys: RankKeys, run: RunHeading) -> list[StoredFile]:
    """This rank's files among the run's, if the company that they had then can be worked out."""
    for rank in sorted(run.ranks, key=lambda rank: rank != keys.rank):
        if files := migration.former_files(keys, run.identity, rank):
            return files
    # A run over the ranks of a large job bore the identity of the first, and each had ids from 0.
    if keys.rank in run.ranks[1:] and migration.was_of_one_rank(keys, run.identity, run.ranks[0]):
        return migration.placed_as(keys, keys.rank, 0)
    return []


def names_a_file(keys: RankKeys, run: RunHeading) -> bool:
    """Whether `files_by_ops` is worth trying. With the very same files, the identity has told."""
    names = {PurePath(path).name for path in run.paths}
    here = {each.path.name for _, files in keys.company for f in files for each in (f, *f.ets)}
    return names != here and any(file.path.name in names for file in keys.files)


def files_by_ops(trace: RankTrace, run: Run) -> list[StoredFile]:
    """As `files_by_identity`, by finding the run's ops in the rank at one distance in ids."""
    keys = trace.keys
    is_unchanged = _is_unchanged(keys, run)
    for rank in [keys.rank] if is_unchanged or keys.files[0].stated_rank is not None else run.ranks:
        ops = [op for op in run.calls if op.rank == rank]
        times = {op.recorded_ns for op in ops if op.recorded_ns}
        if ops and (is_unchanged or len(times) >= _TELLING_TIMES):
            first_id = _first_id(trace, ops)
            if first_id is not None and migration.could_have_been(keys, keys.files[0], rank):
                return migration.placed_as(keys, rank, first_id)
    return []


def _is_unchanged(keys: RankKeys, run: RunHeading) -> bool:
    """Whether the rank's file is where the run had it, and was not written since."""
    path = keys.files[0].path.absolute()
    with suppress(OSError):
        return str(path) in run.paths and path.stat().st_mtime < run.created.timestamp()
    return False


def _first_id(trace: RankTrace, ops: list[OpResult]) -> int | None:
    """The id that the rank's node 0 had in the run."""
    col, codes = trace.col, {name: code for code, name in enumerate(trace.names)}
    stored = np.array([op.node for op in ops])
    first_ids = stored[0] - np.flatnonzero(col.name == codes.get(ops[0].name, -1))
    first_ids = first_ids[(first_ids <= stored.min()) & (stored.max() - first_ids < len(trace))]
    for op in ops:
        nodes = op.node - first_ids
        fits = col.name[nodes] == codes.get(op.name, -1)
        if op.recorded_ns is not None and trace.has_times:
            fits &= (col.dur[nodes] == op.recorded_ns) | (col.device_total[nodes] == op.recorded_ns)
        elif op.source_id is not None and trace.has_et:
            fits &= col.source_id[nodes] == op.source_id
        if not len(first_ids := first_ids[fits]):
            return None
    return int(first_ids[0]) if len(first_ids) == 1 else None
