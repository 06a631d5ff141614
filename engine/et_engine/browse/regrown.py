"""A job that was opened again with more files: what is new, and where its nodes now lie."""

from dataclasses import replace

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base.words import counted, spell
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


class Renumbering:
    """Turns ranks and their own ids in `before` into those in `after`, by the files' keys."""

    def __init__(self, before: Job, after: Job) -> None:
        self._before, self._after = before, after

    def rank(self, rank: int) -> int | None:
        """The rank that now holds this one's files, or else the one of the same number."""
        keys = {file.key for file in self._before.files[rank].keys.with_ets}
        holders = [
            other
            for other, files in self._after.files.items()
            if any(file.key in keys for file in files.keys.with_ets)
        ]
        if holders and rank not in holders:
            return holders[0]
        return rank if rank in self._after.files else None

    def keeps(self, rank: int) -> bool:
        """Whether the rank has the same files as before, and so the same ids of its own."""
        before, after = self._before.files[rank], self._after.files.get(rank)
        if after is None:
            return False
        return [f.key for f in before.keys.files] == [f.key for f in after.keys.files]

    def nodes(self, rank: int, ids: Ints) -> Ints:
        """The new ids of a rank's nodes; NONE where the file is gone, or is now linked."""
        found = np.full(len(ids), NONE)
        if (now := self.rank(rank)) is not None:
            firsts = {file.key: file.first_id for file in self._after.files[now].keys.placed()}
            for file in self._before.files[rank].keys.placed():
                if file.key in firsts:
                    inside = (ids >= file.ids.start) & (ids < file.ids.stop)
                    found[inside] = ids[inside] - file.first_id + firsts[file.key]
        return found

    def node(self, rank: int, node: int | None) -> int | None:
        found = NONE if node is None else self.nodes(rank, np.array([node])).item()
        return None if found == NONE else found

    def linked(self, before: RankTrace, after: RankTrace, node: int) -> int | None:
        """The op that a node of an ET became when its Kineto trace arrived."""
        source = before.col.source_id.item(node)
        if before.has_times or source == NONE:
            return None
        fitting = np.flatnonzero(after.col.source_id == source).tolist()
        return next((each for each in fitting if after.name(each) == before.name(node)), None)

    def scope(self, scope: Scope) -> Scope | None:
        """As much of a rank's scope as is still there; None if the rank is not."""
        assert scope.rank is not None
        if (rank := self.rank(scope.rank)) is None:
            return None
        step = scope.step if scope.step in self._after.files[rank].steps else None
        return replace(scope, rank=rank, step=step, node=self.node(scope.rank, scope.node))


def news(before: Job, after: Job) -> str:
    """What `after` has that `before` had not, in a sentence."""
    ranks = [rank for rank in after.ranks if rank not in before.files]
    earlier = [rank for rank in after.ranks if rank in before.files]
    parts = [spell("rank", ranks)] if ranks else []
    gained = {rank: after.files[rank].steps - before.files[rank].steps for rank in earlier}
    if steps := sorted(set().union(*gained.values())):
        which = spell("rank", [rank for rank in earlier if gained[rank]])
        parts.append(spell("step", steps) + (f" of {which}" if len(after.ranks) > 1 else ""))
    if linked := [rank for rank in earlier if _ets(after, rank) > _ets(before, rank)]:
        parts.append(f"the ET of {spell('rank', linked)} linked")
    known, now = _keys(before), _keys(after)
    names = [name for key, name in now.items() if key not in known]
    if not names:
        gone = len(known.keys() - now.keys())
        return f"{counted(gone, 'file')} went away." if gone else ""
    files = names[0] if len(names) == 1 else counted(len(names), "file")
    return f"Arrived: {'; '.join(parts)} ({files})." if parts else f"Arrived: {files}."


def _ets(job: Job, rank: int) -> int:
    return sum(len(file.ets) for file in job.files[rank].keys.files)


def _keys(job: Job) -> dict[tuple[str, str], str]:
    return {(s.part.key, s.label): s.label for s in (*job.sources, *job.without_tree)}
