"""Of ranks that wait for each other, find those that went astray."""

from collections.abc import Mapping
from itertools import pairwise

from et_engine.analysis.hang.graph import WaitGraph
from et_engine.analysis.hang.result import RankVerdict
from et_engine.model.flight import FlightCall, FlightDump

_LONGEST_LOOP = 64


def gone_astray(cycle: list[RankVerdict], dumps: Mapping[int, FlightDump]) -> set[int]:
    """A rank that skips, adds or reorders a call lies on every loop of waits, and breaks its habit.

    All of them, if nothing tells them apart.
    """
    waits = {each.rank: each.waits_for for each in cycle}
    suspects = _on_every_loop(waits) or set(waits)
    return broke_habit([each for each in cycle if each.rank in suspects], dumps) or suspects


def broke_habit(ranks: list[RankVerdict], dumps: Mapping[int, FlightDump]) -> set[int]:
    """The one that changed the order of its calls, if the rest are seen to keep theirs."""
    habits = {each.rank: _is_habit(dumps[each.rank].calls, each.call) for each in ranks}
    strays = {rank for rank, is_habit in habits.items() if is_habit is False}
    return strays if len(strays) == 1 and None not in habits.values() else set()


def _on_every_loop(waits: dict[int, frozenset[int]]) -> set[int]:
    walk, rank = list[int](), min(waits)
    while rank not in walk:
        if len(walk) == _LONGEST_LOOP:
            return set()
        walk.append(rank)
        rank = min(waits[rank].intersection(walk) or waits[rank])
    return {
        rank
        for rank in walk[walk.index(rank) :]
        if not WaitGraph({r: [each] for r, each in waits.items() if r != rank}).has_cycle()
    }


def _is_habit(calls: list[FlightCall], call: FlightCall | None) -> bool | None:
    """Whether the rank has gone from the call before to this one earlier. None if unknown."""
    at = next((at for at, each in enumerate(calls) if each is call), 0)
    calls = calls[: at + 1]
    firsts = {each.group: (at, each.seq) for at, each in reversed(list(enumerate(calls)))}
    whole_from = max((at for at, seq in firsts.values() if seq > 1), default=0)
    kinds = [(each.group, each.op, each.peer, str(each.sizes)) for each in calls[whole_from:]]
    followers = {after for before, after in pairwise(kinds[:-1]) if before == kinds[-2]}
    return kinds[-1] in followers if followers else None
