"""For each call that a rank has not got past, the ranks that it waits for."""

from collections import defaultdict
from typing import NamedTuple

from et_engine.analysis.hang.groups import GroupProgress, needs_everyone
from et_engine.job.dumps import DumpedJob
from et_engine.model.flight import UNKNOWN_PEER, FlightCall

_NOBODY: frozenset[int] = frozenset()
_SECONDS = 1_000_000_000
_SLOWEST_DUMP_NS = 600 * _SECONDS
"""A file that is younger than its call by more than this and the timeout may be a copy."""


class CallWait(NamedTuple):
    call: FlightCall
    absent: frozenset[int] = _NOBODY
    """Have not issued it."""
    behind: frozenset[int] = _NOBODY
    """Have issued it, after a call that is still pending."""
    unknown: frozenset[int] = _NOBODY
    """Left no dump."""

    @property
    def is_next(self) -> bool:
        return self.call.is_next or self.call.state == "ended"


class WaitFinder:
    def __init__(self, job: DumpedJob, groups: dict[str, GroupProgress]) -> None:
        self._job, self._groups = job, groups
        self._meetings: dict[tuple[str, int], CallWait] = {}
        self._messages: dict[tuple[int, str, str, int], list[FlightCall]] = defaultdict(list)
        self.dumped_early = {rank for group in groups.values() for rank in group.dumped_early()}
        for rank, dump in job.dumps.items():
            for call in dump.calls:
                if call.peer is not None:
                    self._messages[rank, call.group, call.op, call.peer].append(call)

    def of(self, rank: int) -> list[CallWait]:
        """In the order issued: the first such call of each group, and to or from each peer."""
        firsts: dict[tuple[str, str, int | None], FlightCall] = {}
        pending = [call for call in self._job.dumps[rank].calls if call.is_pending]
        for call in self._failed(rank) + pending:
            firsts.setdefault((call.group, "" if call.peer is None else call.op, call.peer), call)
        return [
            self._in_collective(call) if call.peer is None else self._in_message(rank, call)
            for call in firsts.values()
        ]

    def timed_out(self, rank: int, call: FlightCall) -> bool:
        """Whether the rank's next call or its dump came a timeout after `call`."""
        moments = [each.created_ns for each in self._job.dumps[rank].calls[-1:]]
        moments.append(self._job.written_ns.get(rank, 0))
        ages = [moment - call.created_ns for moment in moments]
        limit = call.timeout_ns
        return limit > 0 and any(0.95 * limit <= age <= limit + _SLOWEST_DUMP_NS for age in ages)

    def _failed(self, rank: int) -> list[FlightCall]:
        """Gloo's first call that ended without some member, and so cannot have completed.

        If the rank simply went on from there, it did complete, after that member's dump.
        """
        calls = self._job.dumps[rank].calls
        for call in calls:
            if call.state != "ended" or call.seq <= self._groups[call.group].least_issued:
                continue
            if call is calls[-1] or self.timed_out(rank, call):
                return [call]
            if needs_everyone(call):
                self.dumped_early |= self._in_collective(call).absent
        return []

    def _in_collective(self, call: FlightCall) -> CallWait:
        key = call.group, call.seq
        if key not in self._meetings:
            group = self._groups[call.group]
            calls = group.collectives[call.seq]
            self._meetings[key] = CallWait(
                call,
                frozenset(rank for rank, count in group.issued.items() if count < call.seq),
                frozenset(r for r, each in calls.items() if each.is_pending and not each.is_next),
                frozenset(group.members - group.issued.keys()),
            )
        return self._meetings[key]._replace(call=call)

    def _in_message(self, rank: int, call: FlightCall) -> CallWait:
        peer = call.peer
        if peer is None or peer == UNKNOWN_PEER:
            return CallWait(call)
        if peer not in self._job.dumps:
            return CallWait(call, unknown=frozenset([peer]))
        if self.peer_completed(rank, call):
            return CallWait(call)
        others = [each for each in self._other_end(rank, call) if each.is_pending]
        other = next((e for e in others if None in (e.nth, call.nth) or e.nth == call.nth), None)
        if other is None:
            return CallWait(call, absent=frozenset([peer]))
        if other.is_next and not self.peer_completed(peer, other):
            return CallWait(call)
        return CallWait(call, behind=frozenset([peer]))

    def _other_end(self, rank: int, call: FlightCall) -> list[FlightCall]:
        op = "recv" if call.op == "send" else "send"
        return self._messages.get((call.peer or 0, call.group, op, rank), [])

    def peer_completed(self, rank: int, call: FlightCall) -> bool:
        """Whether the other end of a pending send or receive is known to be over."""
        others = self._other_end(rank, call)
        if call.peer not in self._job.dumps or call.peer is None:
            return False
        if call.nth and self._job.dumps[call.peer].is_whole:
            return any(not each.is_pending and (each.nth or 0) >= call.nth for each in others)
        group = self._groups[call.group]
        if len(group.members) != 2 or call.peer not in group.messages:
            return False
        # Each of a pair's messages is counted by both.
        ahead = self._completed_messages(group, call.peer) - self._completed_messages(group, rank)
        return ahead > 0 and call.is_next and not call.is_overtaken

    def may_be_over(self, rank: int, call: FlightCall) -> bool:
        """Whether too little is left of the dumps to tell if the peer has completed a message."""
        if call.peer is None or call.peer not in self._job.dumps:
            return False
        group = self._groups[call.group]
        has_none_over = all(each.is_pending for each in self._other_end(rank, call))
        if self._job.dumps[call.peer].is_whole and (call.nth or has_none_over):
            return False
        return len(group.members) != 2 or call.peer not in group.messages

    def _completed_messages(self, group: GroupProgress, rank: int) -> int:
        calls = (each for each in self._job.dumps[rank].calls if each.group == group.name)
        pending = {each.seq for each in calls if each.peer is not None and each.is_pending}
        return group.messages[rank] - len(pending)
