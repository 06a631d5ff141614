"""Tell which files a run of version 1 was of. It names them only by their paths."""

from collections import defaultdict
from contextlib import suppress
from pathlib import PurePath

import numpy as np
import polars as pl

from et_engine.browse import migration
from et_engine.model.keys import RankKeys, StoredFile
from et_engine.model.trace import RankTrace
from et_engine.replay.run import OpResult, Run, RunHeading

_TELLING_TIMES = 3
"""So many recorded times, each on the right op, are no coincidence."""
_MOST = 0.75
"""The share of the times that must be found. A better reader may have corrected the others."""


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
    """Whether `nodes_by_ops` is worth trying."""
    names = {PurePath(path).name for path in run.paths}
    return any(file.path.name in names for file in keys.files) and bool(_ranks_then(keys, run))


def nodes_by_ops(trace: RankTrace, run: Run) -> pl.DataFrame:
    """For a table that is gone: each op's stored `rank` and `node`, and where it is `found` now.

    It is empty unless the file is unchanged, or the ops' recorded times show that it is the same.
    """
    keys = trace.keys
    is_unchanged = _is_unchanged(keys, run)
    schema = dict.fromkeys(("rank", "node", "found"), int)
    for rank in _ranks_then(keys, run):
        ops = [op for op in run.calls + run.left_out if op.rank == rank]
        exact, found = _nodes(trace, ops)
        timed = [op for op in ops if op.recorded_ns]
        times = [op.recorded_ns for op in timed if op.node in exact]
        # The other ranks of a fused file have the same ops, so there only times can tell.
        if keys.files[0].is_fused:
            is_own = bool(times) and (is_unchanged or len(set(times)) >= _TELLING_TIMES)
            found = exact
        else:
            is_own = len(times) >= _MOST * len(timed) and (
                len(set(times)) >= _TELLING_TIMES or (is_unchanged and rank == keys.rank)
            )
        if is_own and found:
            return pl.DataFrame([(rank, *pair) for pair in found.items()], schema, orient="row")
    return pl.DataFrame(schema=schema)


def _ranks_then(keys: RankKeys, run: RunHeading) -> list[int]:
    ranks = sorted(run.ranks, key=lambda rank: rank != keys.rank)
    return [rank for rank in ranks if migration.could_have_been(keys, keys.files[0], rank)]


def _is_unchanged(keys: RankKeys, run: RunHeading) -> bool:
    """Whether the rank's file is where the run had it, and was not written since."""
    path = keys.files[0].path.absolute()
    with suppress(OSError):
        return str(path) in run.paths and path.stat().st_mtime < run.created.timestamp()
    return False


def _nodes(trace: RankTrace, ops: list[OpResult]) -> tuple[dict[int, int], dict[int, int]]:
    """From stored ids to nodes: of the ops found with their recorded time, and of all found.

    Calls that are alike are paired in order if there are as many as then. Any other takes the one
    that has moved about as far as its neighbours have.
    """
    alike = defaultdict(list)
    for op in sorted(ops, key=lambda op: op.node):
        alike[op.name, op.recorded_ns, op.source_id].append(op.node)
    col, codes = trace.col, {name: code for code, name in enumerate(trace.names)}
    by_name = {n: np.flatnonzero(col.name == codes.get(n, -1)) for n in {op.name for op in ops}}
    found: dict[int, int] = {}
    exact, doubtful = set[int](), []
    for (name, recorded, source_id), stored in alike.items():
        ids = by_name[name]
        if recorded is not None and trace.has_times:
            fits = (col.dur[ids] == recorded) | (col.device_total[ids] == recorded)
            if fits.any():
                ids = ids[fits]
                exact.update(stored)
        if source_id is not None and (fits := col.source_id[ids] == source_id).any():
            ids = ids[fits]
        if len(ids) == len(stored):
            found.update(zip(stored, ids.tolist(), strict=True))
        elif len(ids):
            doubtful += [(node, ids) for node in stored]
    anchors = np.array(sorted(found.items()) or [(trace.place.first_id, 0)])
    taken = set(found.values())
    for node, ids in doubtful:
        then, now = anchors[np.abs(anchors[:, 0] - node).argmin()]
        nearest = ids[np.argsort(np.abs(ids - (node + now - then)), kind="stable")].tolist()
        if (free := next((each for each in nearest if each not in taken), None)) is not None:
            found[node] = free
            taken.add(free)
    return {node: now for node, now in found.items() if node in exact}, found
