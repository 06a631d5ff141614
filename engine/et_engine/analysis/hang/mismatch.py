"""Find the collective in which the members of a group disagree, and who is the odd one out."""

import math
from collections import defaultdict
from typing import NamedTuple

from et_engine.analysis.hang.groups import GroupProgress
from et_engine.job.dumps import DumpedJob
from et_engine.model.flight import FlightCall

_EQUAL_SIZES = (
    *("all_reduce", "allreduce_coalesced", "broadcast", "reduce", "all_gather", "reduce_scatter"),
    *("_all_gather_base", "_allgather_base", "_reduce_scatter_base"),
    *("all_gather_into_tensor_coalesced", "reduce_scatter_tensor_coalesced"),
)
"""In the others, such as all_to_all, each rank may give an amount of its own."""

_Signature = tuple[str, int, tuple[str, ...]]


class CallMismatch(NamedTuple):
    calls: dict[int, FlightCall]
    odd: dict[int, FlightCall]
    """The ranks at fault, each with a call that differs from its own."""


def first_mismatch(group: GroupProgress, job: DumpedJob) -> CallMismatch | None:
    for seq, calls in sorted(group.collectives.items()):
        if not any(_may_be_stuck(call, job.dumps[rank].calls[-1]) for rank, call in calls.items()):
            continue
        sides: dict[_Signature, list[int]] = defaultdict(list)
        for rank, call in calls.items():
            sides[_signature(call)].append(rank)
        if len(sides) < 2:
            continue
        support = {
            side: (len(ranks), *_precedent(group, seq, side)) for side, ranks in sides.items()
        }
        best, second = sorted(sides, key=support.__getitem__, reverse=True)[:2]
        odd = {rank: calls[sides[best][0]] for s in sides if s != best for rank in sides[s]}
        if support[best] == support[second]:
            odd |= dict.fromkeys(sides[best], calls[sides[second][0]])
        return CallMismatch(calls, odd)
    return None


def _may_be_stuck(call: FlightCall, last: FlightCall) -> bool:
    return call.is_next or call.state == "ended" or (call.is_pending and call is last)


def _signature(call: FlightCall) -> _Signature:
    if call.op not in _EQUAL_SIZES:
        return call.op, 0, ()
    return call.op, sum(map(math.prod, call.sizes)), tuple(call.dtypes[:1])


def _precedent(group: GroupProgress, seq: int, side: _Signature) -> tuple[bool, bool]:
    """Whether the group made this call before at the same point of its loop, and at all."""
    history = {
        number: _signature(next(iter(calls.values())))
        for number, calls in group.collectives.items()
        if number < seq
    }
    before = [history.get(number - 1) for number, each in history.items() if each == side]
    return seq - 1 in history and history[seq - 1] in before, bool(before)
