"""The stages of a pipeline, told from who sends to whom, and the stage that sets its pace."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from et_engine.analysis.noise import critical_t
from et_engine.analysis.ranks.collectives.kinds import PAIRED
from et_engine.analysis.ranks.overview import Ranks
from et_engine.analysis.ranks.straggler import ENOUGH_STEPS

_NEVER = 2**62
_LEAST_EXTRA = 0.05
"""Of the busiest rank's work. A smaller difference names nobody."""
_BEYOND_DOUBT = 4
"""Times that, in every step. One far longer step then adds to the scatter, and is no excuse."""
_STEP = pl.col("step_ns")
_BUBBLE = pl.min_horizontal("wait_ns", _STEP - pl.col("compute_ns") - pl.col("memory_ns"))
"""A receive that waits while the rank computes is no bubble."""
_WORK = _STEP - pl.max_horizontal(_BUBBLE, "comm_ns")
"""Transfers are no work: an inner stage has twice as many, and they can hide a wait."""


class PipelineStage(NamedTuple):
    stage: int
    ranks: list[int]
    busy_ns: int
    """What is left of the step after the bubble, on the stage's busiest rank."""
    bubble_ns: int
    """That rank's time in a step spent waiting for other ranks."""
    bubble_share: float
    busiest: int
    work_ns: int
    """`busy_ns` less that rank's transfers."""


class _StepTimes(NamedTuple):
    busy: int
    bubble: int
    work: int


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
        busiest = max(known, key=lambda rank: times[rank].work)
        busy, bubble, work = times[busiest]
        share = bubble / max(1, busy + bubble)
        found.append(PipelineStage(number, members, busy, bubble, share, busiest, work))
    return found


def pace_setter(found: list[PipelineStage]) -> PipelineStage | None:
    """The stage with the most work, which every batch has to pass through."""
    return max(found, key=lambda stage: stage.work_ns, default=None)


def slow_ranks(ranks: Ranks) -> list[int]:
    """Those to mend first. In a pipeline that is a matter of work, and elsewhere of lateness.

    They are ranks that work longer than the rest of their stage, or a whole stage that works
    longer than the other stages, whichever stands out more. It must do so step after step.
    """
    found = stages(ranks)
    if (setter := pace_setter(found)) is None:
        return [ranks.straggler.rank] if ranks.straggler else []
    work = {rank: each.work for rank, each in _times(ranks).items()}

    def usual(members: Iterable[int]) -> int:
        return statistics.median_low(work[rank] for rank in members if rank in work)

    own = usual(setter.ranks)
    by_rank = setter.work_ns - own
    others = [rank for stage in found if stage is not setter for rank in stage.ranks]
    by_stage = own - round(statistics.median(usual(s.ranks) for s in found if s is not setter))
    some = [rank for rank in setter.ranks if work.get(rank, 0) > own + by_rank // 2]
    rest = [rank for rank in setter.ranks if rank not in some]
    least = _LEAST_EXTRA * setter.work_ns
    for extra, slow, peers in sorted(
        ((by_stage, setter.ranks, others), (by_rank, some, rest)), key=lambda each: -each[0]
    ):
        if extra > least and _is_steady(ranks, slow, peers, least):
            return slow
    return []


def _is_steady(ranks: Ranks, slow: list[int], peers: list[int], least: float) -> bool:
    """Whether the extra work is over `least` even if chance gave all that it could."""
    rank = pl.col("rank")
    extra = _WORK.filter(rank.is_in(slow)).median() - _WORK.filter(rank.is_in(peers)).median()
    steps = ranks.cells.drop_nulls("wait_ns").group_by("step").agg(extra=extra)
    extras = steps["extra"].drop_nulls().to_list()
    if len(extras) < ENOUGH_STEPS or min(extras) > _BEYOND_DOUBT * least:
        return True
    error = statistics.stdev(extras) / len(extras) ** 0.5
    return bool(statistics.fmean(extras) - critical_t(len(extras) - 1) * error > least)


def _times(ranks: Ranks) -> dict[int, _StepTimes]:
    rows = ranks.rows.drop_nulls("wait_ns").select(
        "rank", _STEP - _BUBBLE, bubble=_BUBBLE, work=_WORK
    )
    return {rank: _StepTimes(*times) for rank, *times in rows.iter_rows()}
