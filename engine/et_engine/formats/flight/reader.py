"""Reduce a dump to what bears on a hang."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import msgspec

from et_engine.base.limits import OverLimit
from et_engine.base.problems import Unreadable
from et_engine.formats.content import Content
from et_engine.formats.flight.entries import MALFORMED, RawDump, RawEntry, decode, settled
from et_engine.model.flight import (
    MAX_RANKS,
    UNKNOWN_PEER,
    CallState,
    FlightCall,
    FlightDump,
    FlightGroup,
)

_KEPT = 16
"""How many of the last calls on each channel are kept, beside all that are pending."""
_MOST_FRAMES = 200
_NAME = re.compile(r"(?:\w+:)?(\S*)(?: \d+(?:->|<-)(\d{1,9}))?")
_STATES: dict[str, CallState] = {"started": "started", "completed": "completed", "ended": "ended"}
_OVER = ("completed", "ended")


class _RawFrame(msgspec.Struct):
    name: str = ""
    filename: str = ""
    line: int = 0


class _Members(NamedTuple):
    ranks: tuple[int, ...]
    runs: tuple[tuple[int, int, int], ...]
    world_size: int


def read_dump(content: Content) -> FlightDump:
    try:
        return _reduce(decode(content))
    except (msgspec.MsgspecError, ValueError):
        raise Unreadable(MALFORMED) from None


def _reduce(raw: RawDump) -> FlightDump:
    members = {name: _members(str(group.ranks)) for name, group in raw.pg_config.items()}
    groups = {
        name: FlightGroup(group.desc, members[name].runs)
        for name, group in raw.pg_config.items()
        if name  # Gloo files all its groups under one empty name.
    }
    # Groups that are made after `destroy_process_group` take the old names again.
    latest = {entry.process_group: entry.pg_id for entry in raw.entries if entry.process_group}
    entries = [e for e in settled(raw) if not e.process_group or latest[e.process_group] == e.pg_id]
    is_whole = _is_whole(raw)
    channels = [_channel(entry) for entry in entries]
    for (name, _), entry in dict(zip(channels, entries, strict=True)).items():
        description = entry.process_group[1] if entry.process_group else ""
        group = groups.setdefault(name, FlightGroup(description))
        group.counter = entry.pg_id
        group.collectives = max(group.collectives or 0, entry.collective_seq_id or entry.seq_id)
        group.messages = max(group.messages, entry.p2p_seq_id)
    _match_counters(groups, sorted(raw.pg_status))

    totals, later = Counter(channels), Counter[tuple[str, str]]()
    overtaken, upcoming = _order(entries)
    stacks: dict[tuple[str, ...], int] = {(): 0}
    calls = []
    for at in reversed(range(len(entries))):
        entry, channel = entries[at], channels[at]
        later[channel] += 1
        is_over = entry.state in _OVER
        if is_over and later[channel] > _KEPT:
            continue
        name, (op, peer) = channel[0], _parse(entry.profiling_name)
        if peer is not None:
            ranks = members[name].ranks if name in members else ()
            peer = ranks[peer] if 0 <= peer < len(ranks) else UNKNOWN_PEER
        # Stacks are the bulk of a dump, and only those of the calls at either end are shown.
        is_shown = at in upcoming or later[channel] == 1 or entry.state == "ended"
        call = FlightCall(
            group=name,
            op=op,
            seq=entry.seq_id or (entry.collective_seq_id if peer is None else entry.p2p_seq_id),
            peer=peer,
            nth=totals[channel] - later[channel] + 1 if is_whole else None,
            sizes=msgspec.convert(entry.input_sizes, list[list[int]]),
            dtypes=msgspec.convert(entry.input_dtypes, list[str]),
            state=_STATES.get(entry.state, "scheduled"),
            is_next=at in upcoming,
            is_overtaken=at in overtaken,
            created_ns=entry.time_created_ns,
            timeout_ns=entry.timeout_ms * 1_000_000,
            stack=stacks.setdefault(_stack(entry), len(stacks)) if is_shown else 0,
        )
        calls.append(call)
    return FlightDump(
        groups,
        {key: status.last_enqueued_collective for key, status in raw.pg_status.items()},
        calls[::-1],
        [list(stack) for stack in stacks],
        is_whole,
        max((each.world_size for each in members.values()), default=0),
    )


def _match_counters(groups: dict[str, FlightGroup], keys: list[int]) -> None:
    """Find the counters of the groups that have no entry, as both are numbered in order of making.

    A dump lists either the groups that were used, which are those with a counter, or all of them.
    """
    if not all(name.isdecimal() and group.members for name, group in groups.items()):
        return
    ordered = [groups[name] for name in sorted(groups, key=int)]
    if len(keys) < len(ordered) and max(keys, default=0) < len(ordered):
        keys = list(range(len(ordered)))
    pairs = list(zip(ordered, keys, strict=False))
    if len(keys) == len(ordered) and all(group.counter in (None, key) for group, key in pairs):
        for group, key in pairs:
            group.counter = key


def _is_whole(raw: RawDump) -> bool:
    if not raw.entries:
        return not any(each.last_enqueued_collective > 0 for each in raw.pg_status.values())
    first, last = raw.entries[0], raw.entries[-1]
    has_no_gap = (first.record_id, last.record_id) == (0, len(raw.entries) - 1)
    # A dump of active calls may lack the last ones, and a reset begins the ids again.
    counted = {key for key, each in raw.pg_status.items() if each.last_enqueued_collective > 0}
    from_the_start = max(first.collective_seq_id, first.p2p_seq_id) <= 1
    return has_no_gap and from_the_start and counted <= {each.pg_id for each in raw.entries}


def _order(entries: list[RawEntry]) -> tuple[set[int], set[int]]:
    """The pending entries that a later one has overtaken, and those that nothing holds up."""
    pending = [at for at, entry in enumerate(entries) if entry.state not in _OVER]
    if not pending:
        return set(), set()
    # In the run of pending entries at the end, a gap in the ids is a completed call left out.
    first = len(entries)
    while first and entries[first - 1].state not in _OVER:
        before = entries[first - 1]
        if first < len(entries) and entries[first].record_id - before.last_id > 1:
            break
        first -= 1
    last = first + 1
    while last < len(entries) and entries[last].is_batched:
        last += 1
    return {at for at in pending if at < first}, {at for at in pending if at < last}


def _channel(entry: RawEntry) -> tuple[str, str]:
    """Calls on one channel run in order: a group's collectives, or its sends to one peer."""
    name = entry.process_group[0] if entry.process_group else str(entry.pg_id)
    return name, "" if _parse(entry.profiling_name)[1] is None else entry.profiling_name


@lru_cache(4096)
def _parse(profiling_name: str) -> tuple[str, int | None]:
    """The op, and for a message its peer's number within the group."""
    found = _NAME.match(profiling_name)
    assert found
    if found[2]:
        return found[1], int(found[2])
    return found[1], UNKNOWN_PEER if found[1] in ("send", "recv") else None


@lru_cache(64)
def _members(text: str) -> _Members:
    ranks = tuple(map(int, re.findall(r"\d+", text)))
    if (world_size := max(ranks, default=-1) + 1) > MAX_RANKS or len(ranks) > MAX_RANKS:
        raise OverLimit(f"has a group of more than {MAX_RANKS:,} ranks.")
    runs: list[range] = []
    for rank in ranks:
        run = runs[-1] if runs else range(0)
        if len(run) == 1 and rank > run[0]:
            runs[-1] = range(run[0], rank + 1, rank - run[0])
        elif run and rank == run[-1] + run.step:
            runs[-1] = range(run[0], rank + 1, run.step)
        else:
            runs.append(range(rank, rank + 1))
    return _Members(ranks, tuple((run.start, run.stop, run.step) for run in runs), world_size)


def _stack(entry: RawEntry) -> tuple[str, ...]:
    frames = msgspec.convert(entry.frames, list[_RawFrame])[:_MOST_FRAMES]
    return tuple(f"{frame.filename}({frame.line}): {frame.name}" for frame in frames)
