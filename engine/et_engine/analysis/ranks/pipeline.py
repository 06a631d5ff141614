"""The stages of a pipeline, told from who sends to whom, and the stage that sets its pace."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from et_engine.analysis.ranks.collectives.kinds import PAIRED
from et_engine.analysis.ranks.overview import Ranks

_NEVER = 2**62


class Stage(NamedTuple):
    stage: int
    ranks: list[int]
    busy_ns: int
    """What is left of the step after the bubble, on the stage's busiest rank."""
    bubble_ns: int
    """That rank's time in a step spent waiting for other ranks."""
    bubble_share: float
    busiest: int


def tied(groups: Iterable[Iterable[int]]) -> list[list[int]]:
    """The sets of ranks that these groups join, each in order, by their lowest."""
    leader: dict[int, int] = {}

    def find(rank: int) -> int:
        while (above := leader.setdefault(rank, rank)) != rank:
            leader[rank] = leader[above]
            rank = above
        return rank

    for first, *others in map(list, groups):
        for other in others:
            leader[find(other)] = find(first)
    sets = defaultdict(list)
    for rank in sorted(leader):
        sets[find(rank)].append(rank)
    return list(sets.values())


def stage_ranks(ranks: Ranks) -> list[list[int]]:
    """The ranks of each stage, first stage first. Empty if the job is no pipeline.

    In a pipeline each rank but the first receives before it sends. In a ring, all send at once.
    """
    kind = pl.col("kind")
    messages = ranks.messages.filter(kind.is_in(PAIRED), pl.col("match").is_not_null())
    if messages.is_empty():
        return []
    start = pl.col("start_ns") + pl.col("rank").replace_strict(ranks.offsets, default=0)
    firsts = messages.group_by("rank").agg(
        sent=start.filter(kind == "send").min().fill_null(_NEVER),
        received=(start + pl.col("dur_ns")).filter(kind == "recv").min().fill_null(_NEVER),
    )
    sent, received = (dict(firsts["rank", key].rows()) for key in ("sent", "received"))
    pairs = messages.group_by("match").agg(low=pl.min("rank"), high=pl.max("rank"))
    chains = [
        sorted(each, key=sent.__getitem__) for each in tied(pairs["low", "high"].unique().rows())
    ]
    is_fed = all(received[rank] <= sent[rank] for chain in chains for rank in chain[1:])
    if not is_fed or len({len(chain) for chain in chains}) != 1:
        return []
    return [sorted(stage) for stage in zip(*chains, strict=True)]


def stages(ranks: Ranks) -> list[Stage]:
    """Each stage of a pipeline. A stage is as slow as its busiest rank."""
    rows = {rank: times for rank, *times in ranks.rows["rank", "step_ns", "wait_ns"].rows()}
    busy = {rank: step - wait for rank, (step, wait) in rows.items() if wait is not None}
    found = []
    for number, members in enumerate(stage_ranks(ranks)):
        if not (known := [rank for rank in members if rank in busy]):
            return []
        busiest = max(known, key=busy.__getitem__)
        step, wait = rows[busiest]
        found.append(Stage(number, members, busy[busiest], wait, wait / max(1, step), busiest))
    return found


def pace_setter(found: list[Stage]) -> Stage | None:
    """The stage with the most work, which every batch has to pass through."""
    return max(found, key=lambda stage: stage.busy_ns, default=None)
