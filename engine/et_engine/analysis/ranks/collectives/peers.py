"""Turn the peer that a send or a receive states into a rank of the job."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from et_engine.analysis.ranks.collectives.kinds import ON_HOST, PAIRED
from et_engine.model.metadata import Metadata

_OTHER_END = {"send": "recv", "recv": "send"}


class Member(NamedTuple):
    """The process that wrote a file."""

    rank: int
    """In the job."""
    replica: int
    """The job's number for the rank that its replica calls 0."""
    metadata: Metadata

    @property
    def stated(self) -> int:
        """The rank by which its peers know it."""
        return self.rank - self.replica


def job_peers(calls: pl.DataFrame, members: Sequence[Member]) -> pl.Series:
    """The `peer` of each row of a digest, whose `rank` indexes `members`. Null if it is unclear.

    Gloo counts a peer within a group that it does not name. The group meant is the one in which
    the other end has as many calls to answer with, or failing that, has any.
    """
    keys = ["rank", "kind", "peer", "backend"]
    stated = calls.filter(pl.col("kind").is_in(PAIRED), pl.col("peer").is_not_null())
    if stated.is_empty():
        return calls["peer"]
    counts = stated.group_by(keys).len().rows()
    options = [_options(members[file], peer, backend) for file, _, peer, backend, _ in counts]
    made: Counter[tuple[int, int, str, int, tuple[int, ...]]] = Counter()
    for (file, kind, _, _, count), own in zip(counts, options, strict=True):
        for other, group in own:
            made[members[file].replica, members[file].stated, kind, other, group] += count
    found = []
    for (file, kind, peer, backend, _), own in zip(counts, options, strict=True):
        replica, me = members[file].replica, members[file].stated
        fit: dict[int, int] = {}
        for other, group in own:
            answers = made[replica, other, _OTHER_END[kind], me, group]
            merit = 2 if answers == made[replica, me, kind, other, group] else min(answers, 1)
            fit[other] = max(merit, fit.get(other, 0))
        best = [other for other, merit in fit.items() if merit == max(fit.values())]
        rank = replica + best[0] if len(best) == 1 else None
        found.append((file, kind, peer, backend, rank))
    table = pl.DataFrame(found, {**calls[keys].schema, "found": pl.Int64}, orient="row")
    return calls[keys].join(table, keys, "left", maintain_order="left")["found"].alias("peer")


def _options(member: Member, peer: int, backend: str) -> set[tuple[int, tuple[int, ...]]]:
    """Each rank that a stated peer can be, with its group's members: none for all ranks."""
    found = {(peer, tuple[int, ...]())}
    for group in member.metadata.process_groups if backend in ON_HOST else ():
        ranks = group.ranks or ()
        if peer < len(ranks) != member.metadata.world_size and member.stated in ranks:
            found.add((ranks[peer], ranks))
    return {(other, group) for other, group in found if other != member.stated}
