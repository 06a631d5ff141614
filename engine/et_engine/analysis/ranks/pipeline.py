"""The stages of a pipeline, told from who sends to whom, and the stage that sets its pace."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from et_engine.analysis.ranks.collectives.kinds import PAIRED
from et_engine.analysis.ranks.overview import Ranks

_NEVER = 2**62
_LEAST_EXTRA = 0.05
"""Of the busiest rank's work. A smaller difference names nobody."""


class PipelineStage(NamedTuple):
    stage: int
    ranks: list[int]
    busy_ns: int
    """What is left of the step after the bubble, on the stage's busiest rank."""
    bubble_ns: int
    """That rank's time in a step spent waiting for other ranks."""
    bubble_share: float
    busiest: int


class _StepTimes(NamedTuple):
    busy: int
    bubble: int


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
    messages = ranks.messages.filter(kind.is_in(PAIRED))
    if (matched := messages.drop_nulls("match")).is_empty():
        return []
    start = pl.col("start_ns") + pl.col("rank").replace_strict(ranks.offsets, default=0)
    firsts = messages.group_by("rank").agg(
        sent=start.filter(kind == "send").min().fill_null(_NEVER),
        received=(start + pl.col("dur_ns")).filter(kind == "recv").min().fill_null(_NEVER),
    )
    sent, received = (dict(firsts["rank", key].rows()) for key in ("sent", "received"))
    pairs = matched.group_by("match").agg(low=pl.min("rank"), high=pl.max("rank"))
    chains = [
        sorted(each, key=sent.__getitem__) for each in tied(pairs["low", "high"].unique().rows())
    ]
    is_fed = all(received[rank] <= sent[rank] for chain in chains for rank in chain[1:])
    if not is_fed or len({len(chain) for chain in chains}) != 1:
        return []
    return [sorted(stage) for stage in zip(*chains, strict=True)]


def stages(ranks: Ranks) -> list[PipelineStage]:
    """Each stage of a pipeline. A stage is as slow as its busiest rank."""
    times, found = _times(ranks), []
    for number, members in enumerate(stage_ranks(ranks)):
        if not (known := [rank for rank in members if rank in times]):
            return []
        busiest = max(known, key=lambda rank: times[rank].busy)
        busy, bubble = times[busiest]
        found.append(
            PipelineStage(number, members, busy, bubble, bubble / max(1, busy + bubble), busiest)
        )
    return found


def pace_setter(found: list[PipelineStage]) -> PipelineStage | None:
    """The stage with the most work, which every batch has to pass through."""
    return max(found, key=lambda stage: stage.busy_ns, default=None)


def slow_ranks(ranks: Ranks) -> list[int]:
    """Those to mend first. In a pipeline that is a matter of work, and elsewhere of lateness.

    They are ranks that work longer than the rest of their stage, or a whole stage that works
    longer than the other stages, whichever stands out more.
    """
    found = stages(ranks)
    if (setter := pace_setter(found)) is None:
        return [ranks.straggler.rank] if ranks.straggler else []
    busy = {rank: each.busy for rank, each in _times(ranks).items()}

    def usual(members: Iterable[int]) -> int:
        return statistics.median_low(busy[rank] for rank in members if rank in busy)

    own = usual(setter.ranks)
    by_rank = setter.busy_ns - own
    by_stage = own - statistics.median_low(usual(s.ranks) for s in found if s is not setter)
    if max(by_rank, by_stage) <= _LEAST_EXTRA * setter.busy_ns:
        return []
    if by_stage >= by_rank:
        return setter.ranks
    return [rank for rank in setter.ranks if busy.get(rank, 0) > own + by_rank // 2]


def _times(ranks: Ranks) -> dict[int, _StepTimes]:
    """A receive that waits while the rank computes is no bubble."""
    step, wait = pl.col("step_ns"), pl.col("wait_ns")
    bubble = pl.min_horizontal(wait, step - pl.col("compute_ns") - pl.col("memory_ns"))
    rows = ranks.rows.drop_nulls("wait_ns").select("rank", step - bubble, bubble=bubble)
    return {rank: _StepTimes(*times) for rank, *times in rows.iter_rows()}
