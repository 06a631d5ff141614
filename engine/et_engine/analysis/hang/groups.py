"""Who belongs to each process group, and how far each member has come in it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from et_engine.job.dumps import DumpedJob
from et_engine.model.flight import FlightCall, FlightDump

_ONE_SIDED = ("broadcast", "reduce", "gather", "scatter", "_broadcast_oop", "_reduce_oop")
_RUN_AHEAD = 8
"""How many collectives NCCL's buffers let a rank complete without another."""


def needs_everyone(call: FlightCall) -> bool:
    """Whether no member can complete this call until all have run it."""
    return call.peer is None and call.op not in _ONE_SIDED


@dataclass
class GroupProgress:
    name: str
    description: str = ""
    members: set[int] = field(default_factory=set)
    has_known_members: bool = False
    """Otherwise they are those seen to use it."""
    has_messages: bool = False
    collectives: dict[int, dict[int, FlightCall]] = field(default_factory=lambda: defaultdict(dict))
    """By number, then by rank."""
    issued: dict[int, int] = field(default_factory=dict)
    """How many collectives each member with a dump has issued."""
    guessed: set[int] = field(default_factory=set)
    """Those for whom that rests on a counter which may be another group's."""
    messages: dict[int, int] = field(default_factory=dict)
    """How many sends and receives each member has issued, where that is known."""

    @cached_property
    def least_issued(self) -> int:
        return min(self.issued.values(), default=0)

    @cached_property
    def completed(self) -> int:
        """The last collective that any member has completed."""
        done = dict(self.issued)
        for seq, calls in self.collectives.items():
            for rank, call in calls.items():
                if call.state != "completed":
                    done[rank] = min(done[rank], seq - 1)
        return max(done.values(), default=0)

    def dumped_early(self) -> set[int]:
        """The members whose dumps lack a call that they must have made, as another completed it."""
        proven = [
            seq
            for seq, calls in self.collectives.items()
            for call in calls.values()
            if call.state == "completed" and needs_everyone(call) and call.op != "all_to_all"
        ]
        is_gloo = any(c.state == "ended" for e in self.collectives.values() for c in e.values())
        least = max([*proven, 0 if is_gloo or self.has_messages else self.completed - _RUN_AHEAD])
        return {r for r, count in self.issued.items() if count < least and r not in self.guessed}


def progress_by_group(job: DumpedJob) -> dict[str, GroupProgress]:
    """Each group in which some dump has a call."""
    groups: dict[str, GroupProgress] = {}
    for rank, dump in job.dumps.items():
        for call in dump.calls:
            if call.group not in groups:
                groups[call.group] = GroupProgress(call.group, dump.groups[call.group].description)
            if call.peer is None:
                groups[call.group].collectives[call.seq].setdefault(rank, call)
    counters: dict[tuple[frozenset[int], str], int] = {}
    for rank, dump in job.dumps.items():
        layout = frozenset(dump.counters)
        for name, own in dump.groups.items():
            if (group := groups.get(name)) is None:
                continue
            group.members.add(rank)
            group.has_messages |= own.messages > 0
            if not group.has_known_members and (own.members or own.is_default):
                group.has_known_members = True
                group.members.update(*(range(*run) for run in own.members or [(job.world_size,)]))
            if own.counter is not None:
                counters[layout, name] = own.counter
    for group in groups.values():
        _count_calls(group, job, counters)
    return groups


def _count_calls(
    group: GroupProgress, job: DumpedJob, counters: dict[tuple[frozenset[int], str], int]
) -> None:
    """Fill in `issued` and `messages`.

    A dump with no call in a group may not reveal which of its counters is the group's. Ranks number
    their groups as they join them, so a member with the same set of counters has the same key.
    """
    silent = {}
    for rank in group.members & job.dumps.keys():
        dump = job.dumps[rank]
        own = dump.groups.get(group.name)
        if own and own.collectives is not None:
            group.issued[rank], group.messages[rank] = own.collectives, own.messages
            if own.messages:  # Later ones may have completed, and been left out.
                group.messages[rank] = max(own.messages, dump.counters.get(own.counter or 0, 0))
        elif dump.is_whole:
            group.issued[rank] = group.messages[rank] = 0
        else:
            silent[rank] = dump
    most = max(group.issued.values(), default=0)
    for rank, dump in silent.items():
        own = dump.groups.get(group.name)
        key = own.counter if own else None
        if key is None:
            is_default = group.description == "default_pg"
            key = 0 if is_default else counters.get((frozenset(dump.counters), group.name))
        count = _nearest_counter(dump, most) if key is None else dump.counters.get(key, 0)
        if key is None or group.has_messages:
            group.guessed.add(rank)
            if key is not None:
                group.messages[rank] = count
            if count > most + (0 if group.has_messages else _RUN_AHEAD):
                count = 0  # It counts something else.
        group.issued[rank] = max(count, 0)


def _nearest_counter(dump: FlightDump, count: int) -> int:
    taken = {group.counter for group in dump.groups.values()}
    free = [value for key, value in dump.counters.items() if key not in taken]
    return min(free, key=lambda value: (abs(value - count), value), default=0)
