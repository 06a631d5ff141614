"""Follow the waits to the ranks at their root."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from et_engine.analysis.hang.deadlock import broke_habit, gone_astray
from et_engine.analysis.hang.graph import WaitGraph
from et_engine.analysis.hang.groups import needs_everyone, progress_by_group
from et_engine.analysis.hang.mismatch import first_mismatch
from et_engine.analysis.hang.result import Hang, RankState, RankVerdict
from et_engine.analysis.hang.waits import CallWait, WaitFinder
from et_engine.job.dumps import DumpedJob
from et_engine.model.flight import FlightCall

_SHORTEST_HANG_NS = 500_000_000
_CLOCK_SKEW_NS = 60_000_000_000
_IN_MESSAGE = re.compile(r".*distributed_c10d\.py\(\d+\): (send|recv|monitored_barrier)")


def find_hang(job: DumpedJob) -> Hang:
    return _Inquiry(job).conclude()


def _urgency(wait: CallWait) -> tuple[bool, ...]:
    return not wait.is_next, wait.call.is_overtaken, wait.call.peer is not None


def _make_wait(victims: list[RankVerdict], culprit: int) -> None:
    for each in victims:
        if not each.is_culprit:
            each.state, each.waits_for = RankState.WAITING, each.waits_for | {culprit}


class _Inquiry:
    def __init__(self, job: DumpedJob) -> None:
        self.job = job
        self.groups = progress_by_group(job)
        self.finder = WaitFinder(job, self.groups)
        self.waits = {rank: self.finder.of(rank) for rank in job.dumps}
        self.missing = frozenset(range(job.world_size)).difference(job.dumps)
        self.ranks = [RankVerdict(rank, RankState.NO_DUMP) for rank in range(job.world_size)]
        self.early = self.finder.dumped_early
        self.awaited: dict[int, FlightCall] = {}
        """For each rank that is late for a call, the most pressing of those."""
        self.absent_from: dict[int, tuple[int, FlightCall]] = {}
        """For each rank that has not even issued such a call, who waits in it, and the call."""

    def conclude(self) -> Hang:
        self._follow_waits()
        self._blame_mismatches()
        was_moving = self._was_moving()
        if not was_moving:
            self._blame_devices()
            self._blame_hosts()
        self._blame_missing(was_moving)
        if not was_moving:
            self._blame_cycles()
            self._blame_unrecorded()
        for each in self.ranks:
            each.stack = self.job.stacks.get(each.rank, [])
            if each.call:
                each.call_stack = self.job.dumps[each.rank].stacks[each.call.stack]
        descriptions = {name: group.description for name, group in self.groups.items()}
        return Hang(self.ranks, descriptions, was_moving, self.job.warnings)

    def _culprits(self) -> set[int]:
        return {each.rank for each in self.ranks if each.is_culprit}

    def _blame(self, rank: int, state: RankState, expected: FlightCall | None) -> None:
        each = self.ranks[rank]
        if not each.is_culprit:
            each.state, each.is_culprit, each.expected = state, True, expected
            if state is not RankState.DEADLOCK:
                each.waits_for = frozenset()

    def _follow_waits(self) -> None:
        joined = cache(lambda *sets: frozenset[int]().union(*sets))
        for rank, waits in self.waits.items():
            each, calls = self.ranks[rank], self.job.dumps[rank].calls
            now = [wait for wait in waits if wait.is_next]
            each.waits_for = joined(*(s for wait in now for s in (wait.absent, wait.behind)))
            held = [wait for wait in now if wait.absent or wait.behind] or now
            blocking = next((wait for wait in held if not wait.call.is_overtaken), None)
            each.call = (blocking or held[0]).call if held else calls[-1] if calls else None
            if rank in self.early:
                each.state, each.waits_for = RankState.DUMPED_EARLY, frozenset()
            elif each.waits_for:
                each.state = RankState.WAITING
            elif waits or _IN_MESSAGE.match("".join(self.job.stacks.get(rank, [])[:1])):
                each.state = RankState.IN_CALL
            else:
                each.state = RankState.IDLE
        seen = set()
        for rank, wait in sorted(self._all_waits(), key=lambda pair: _urgency(pair[1])):
            if (key := (wait.absent, wait.behind)) not in seen and rank not in self.early:
                seen.add(key)
                for other in wait.absent:
                    self.absent_from.setdefault(other, (rank, wait.call))
                for other in wait.absent | wait.behind if wait.is_next else wait.absent:
                    self.awaited.setdefault(other, wait.call)

    def _all_waits(self) -> Iterator[tuple[int, CallWait]]:
        return ((rank, wait) for rank, waits in self.waits.items() for wait in waits)

    def _was_moving(self) -> bool:
        """Whether a dump is out of date, or no wait had lasted long when the dumps were written."""
        waits = [(rank, wait) for rank, wait in self._all_waits() if wait.is_next]
        if self.early:
            late = (pair for pair in waits if pair[0] not in self.early)
            return not any(self.finder.timed_out(rank, wait.call) for rank, wait in late)
        written = self.job.written_ns
        latest = cache(lambda ranks: max((written.get(rank, 0) for rank in ranks), default=0))
        for rank, wait in waits:
            call = wait.call
            if rank not in written:
                return False
            age = written[rank] - call.created_ns
            limit = 0.95 * call.timeout_ns if call.state == "ended" else _SHORTEST_HANG_NS
            lateness = latest(wait.absent) - call.created_ns
            if not -_CLOCK_SKEW_NS < age < limit or lateness >= _SHORTEST_HANG_NS:
                return False
        return bool(waits)

    def _blame_mismatches(self) -> None:
        for group in self.groups.values():
            if not (found := first_mismatch(group, self.job)):
                continue
            odd = frozenset(found.odd)
            for rank, call in found.calls.items():
                each = self.ranks[rank]
                if other := found.odd.get(rank):
                    state = RankState.OTHER_SIZES if other.op == call.op else RankState.OTHER_CALL
                    self._blame(rank, state, other)
                    each.call = call
                elif not each.is_culprit and (call.is_next or each.state is RankState.IDLE):
                    each.state, each.waits_for, each.call = RankState.WAITING, odd, call

    def _blame_devices(self) -> None:
        """Blame those who are awaited, yet have a call pending that no one else holds up."""
        is_settled = WaitGraph(self._wait_sets()).held_up_by(self._culprits())
        partners: dict[int | None, list[RankVerdict]] = defaultdict(list)
        for rank, wait in self._all_waits():
            if wait.is_next:
                partners[wait.call.peer].append(self.ranks[rank])
        for rank, waits in self.waits.items():
            if rank in self.early or not waits:
                continue
            if call := self._left_behind_in(rank):
                if rank in self.awaited or rank in partners or self.finder.timed_out(rank, call):
                    self._blame(rank, RankState.STUCK_ON_DEVICE, self.awaited.get(rank))
                    self.ranks[rank].call = call
                    _make_wait(partners.get(rank, []), rank)
            elif rank not in is_settled and not self.ranks[rank].waits_for:
                self._blame_if_not_started(rank, waits[0])

    def _left_behind_in(self, rank: int) -> FlightCall | None:
        """The rank's first pending call that another rank has completed, and needed it for."""
        found = []
        is_free = not self.ranks[rank].waits_for
        for call in self.job.dumps[rank].calls:
            group = self.groups[call.group]
            if not call.is_pending:
                continue
            if call.peer is not None:
                if call.is_next and self.finder.peer_completed(rank, call):
                    found.append(call)
            elif call.seq <= min(group.completed, group.least_issued):
                if group.completed > group.issued[rank] + 1:
                    return None  # The group went on with it, after its dump.
                if needs_everyone(call) or (call.is_next and is_free and self._all_there(call)):
                    found.append(call)
        if len(found) == 1 and not is_free and found[0].is_next:
            return None  # One call alone may have been broken off by a member further behind.
        return found[0] if found else None

    def _all_there(self, call: FlightCall) -> bool:
        return self.missing.isdisjoint(self.groups[call.group].members)

    def _blame_if_not_started(self, rank: int, wait: CallWait) -> None:
        """With TORCH_NCCL_ENABLE_TIMING, a dump says whether the device has reached a call."""
        call = wait.call
        if call.peer is not None or call.state != "scheduled" or not call.is_next:
            return
        calls = self.groups[call.group].collectives[call.seq]
        if started := [other for other, each in calls.items() if each.state == "started"]:
            self._blame(rank, RankState.STUCK_ON_DEVICE, calls[started[0]])
            _make_wait([self.ranks[other] for other in started], rank)

    def _blame_hosts(self) -> None:
        for rank, (waiter, call) in self.absent_from.items():
            is_idle = self.ranks[rank].state is RankState.IDLE and not self._may_have_failed(rank)
            if is_idle or (rank not in self.early and self._stopped_short(rank, waiter)):
                self._blame(rank, RankState.NEVER_ARRIVED, call)

    def _stopped_short(self, rank: int, waiter: int) -> bool:
        """Whether all that `rank` has pending is messages that did not stop the likes of it."""
        calls = self.job.dumps[waiter].calls
        passed = {(call.op, call.seq) for call in calls if call.is_overtaken}
        own = [call for call in self.job.dumps[rank].calls if call.is_pending]
        return bool(own) and all(
            call.peer not in (None, waiter) and (call.op, call.seq) in passed for call in own
        )

    def _may_have_failed(self, rank: int) -> bool:
        """Whether its last gloo call may have ended for want of a rank that left no dump."""
        calls = self.job.dumps[rank].calls
        if not (self.missing and calls and calls[-1].state == "ended"):
            return False
        return not self._went_on_from(calls[-1].group, calls[-1].seq)

    def _went_on_from(self, name: str, seq: int) -> bool:
        group = self.groups[name]
        if group.has_known_members and self.missing.isdisjoint(group.members):
            return True
        return any(
            self.job.dumps[rank].calls[-1] is not call
            and needs_everyone(call)
            and call.state == "ended"
            for rank, call in group.collectives[seq].items()
        )

    def _blame_missing(self, was_moving: bool) -> None:
        """Blame a rank with no dump if a call lacks only it, and no culprit would hold it up."""
        if not self.missing:
            return
        culprits = self._culprits()
        excused = {
            wait.unknown for _, wait in self._all_waits() if wait.is_next and wait.absent & culprits
        }
        suspects = self.missing.difference(*excused)
        blamed: dict[frozenset[int], FlightCall | None] = {}
        for rank, waits in self.waits.items():
            each = self.ranks[rank]
            if each.is_culprit or each.waits_for:
                continue
            wait = next((wait for wait in waits if wait.is_next and wait.unknown), None)
            if wait and not was_moving:
                each.state, each.waits_for, each.call = RankState.WAITING, wait.unknown, wait.call
            elif self._may_have_failed(rank) or (
                each.state is RankState.IN_CALL and self._has_unknown_peers(rank)
            ):
                each.state, each.waits_for = RankState.WAITING, self.missing
            # A hang that has another cause reaches a pipeline's neighbours too.
            if not (culprits and wait and wait.call.peer is not None):
                blamed.setdefault(each.waits_for, each.call)
        for ranks, call in blamed.items():
            for rank in ranks & suspects:
                self._blame(rank, RankState.NO_DUMP, call)

    def _has_unknown_peers(self, rank: int) -> bool:
        groups = (self.groups[wait.call.group] for wait in self.waits[rank] if wait.is_next)
        return not any(group.has_known_members for group in groups)

    def _wait_sets(self) -> dict[int, list[frozenset[int]]]:
        return {each.rank: [each.waits_for] for each in self.ranks if each.waits_for}

    def _blame_cycles(self) -> None:
        sets = self._wait_sets()
        # Calls on other streams may not be in the order issued, so any of them can explain a wait.
        loose = {
            r: [*sets.get(r, ()), *(w.absent for w in waits)] for r, waits in self.waits.items()
        }
        explained = WaitGraph(loose).held_up_by(self._culprits())
        for cycle in WaitGraph(sets).cycles(sets.keys() - explained):
            hosts = [rank for rank in cycle if rank in self.absent_from and self._is_free(rank)]
            for rank in hosts:
                self._blame(rank, RankState.NEVER_ARRIVED, self.absent_from[rank][1])
            if not hosts:
                self._blame_deadlock([self.ranks[rank] for rank in cycle])

    def _blame_deadlock(self, cycle: list[RankVerdict]) -> None:
        """A failed device seems to wait for a message that its peer has completed."""
        unsure = [
            each
            for each in cycle
            if any(
                w.is_next and self.finder.may_be_over(each.rank, w.call)
                for w in self.waits[each.rank]
            )
        ]
        astray = gone_astray(cycle, self.job.dumps)
        if unsure and not broke_habit(cycle, self.job.dumps):
            for rank in astray.union(each.rank for each in unsure):
                self.ranks[rank].state = RankState.SUSPECT
        else:
            for rank in astray:
                self._blame(rank, RankState.DEADLOCK, self.awaited.get(rank))

    def _is_free(self, rank: int) -> bool:
        """Whether it has gone on past all its pending calls."""
        return all(
            call.is_overtaken for call in self.job.dumps[rank].calls if call.is_pending
        ) and all(wait.call.is_pending for wait in self.waits[rank])

    def _blame_unrecorded(self) -> None:
        """Gloo records neither messages nor members. They can only wait for an idle rank."""
        if self._culprits():
            return
        idle = [each.rank for each in self.ranks if each.state is RankState.IDLE]
        for each in self.ranks if len(idle) == 1 else ():
            if each.state is not RankState.IN_CALL or not self._has_unknown_peers(each.rank):
                continue
            call = each.call if self.waits[each.rank] else None
            if call is None or (call.seq == 1 and idle[0] not in self.groups[call.group].members):
                each.state, each.waits_for = RankState.WAITING, frozenset(idle)
                self._blame(idle[0], RankState.NEVER_ARRIVED, call)
