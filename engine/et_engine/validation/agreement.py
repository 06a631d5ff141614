"""The check that the ranks of a group ran the same collectives. It needs no clocks.

Two calls are the same collective if they have one group and sequence number, or one place in the
same step of Execution Traces. A place in a timed trace shows nothing: it can lack any kernel.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from et_engine.analysis.ranks.collectives import collective_ids, describe
from et_engine.analysis.ranks.collectives.kinds import PAIRED, UNEVEN
from et_engine.arrays.types import NONE
from et_engine.base.words import spell
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.validation.ledger import Check, Ledger
from et_engine.writers.workload.groups import process_groups

_MOST_STATED = 10
_LEAST_ADDRESS = 1 << 24  # Until schema 1.0.3 a group is an address, different on each rank.


class _Group(NamedTuple):
    name: str | None
    members: str | None


class _CallSignature(NamedTuple):
    kind: str
    nbytes: int | None

    def __str__(self) -> str:
        return self.kind + ("" if self.nbytes is None else f" of {self.nbytes:,} bytes")


@dataclass
class _Rank:
    steps: set[int]
    """Just NONE if it marks none."""
    calls: dict[tuple[_Group, int], list[tuple[int | None, _CallSignature]]]
    """By group and step, in the order that they were asked for, each with its sequence number."""


class Agreement:
    """Give it each rank in turn, and then let it compare them."""

    def __init__(self) -> None:
        self._ranks: dict[int, _Rank] = {}
        self._unordered: set[_Group] = set()
        self._unnumbered: set[_Group] = {_Group(None, None)}
        self._is_complete = True
        self._possible_sizes: set[int | None] = set()
        """Of the groups that a call which names none may be in. 0 is all ranks, None unknown."""

    def add(self, trace: RankTrace, scope: Scope, rank: int) -> None:
        """`trace` may be an ET alone, which does not know its `rank`."""
        col, ids = trace.col, collective_ids(trace, scope)
        asked = np.where(col.correlation[ids] != NONE, col.parent[ids], ids)
        asked = np.where(col.parent[col.parent[asked]] == NONE, ids, asked)  # Not a stream's root.
        ids = ids[np.argsort((col.start if trace.has_times else col.source_id)[asked])]
        self._is_complete &= not trace.has_times
        own = self._ranks.setdefault(rank, _Rank(set(), {}))
        own.steps |= set(trace.steps["step"]) or {NONE}
        declared = {len(group["ranks"]) for group in process_groups(trace, ()).values()}
        for step, call in zip(col.step[ids].tolist(), describe(trace, ids), strict=True):
            name = call.group or ""
            is_address = name.isdecimal() and int(name[:20]) >= _LEAST_ADDRESS and not call.members
            group = _Group(None, None) if is_address or not name else _Group(name, call.members)
            if call.kind in (*PAIRED, "send_recv"):
                self._unnumbered.add(group)  # These can advance the count on some ranks only.
                continue
            if group.name is None:
                self._possible_sizes |= {call.group_size} if call.group_size else declared or {None}
            if group.name is None or call.backend in ("gloo", "mpi"):
                self._unordered.add(group)  # Several groups in one, or workers that race.
            size = None if call.kind in UNEVEN else call.input_bytes
            own.calls.setdefault((group, step), []).append(
                (call.sequence, _CallSignature(call.kind, size))
            )

    @property
    def has_pairs(self) -> bool:
        """Whether two ranks have collectives in one step."""
        steps = Counter(s for rank in self._ranks.values() for s in {s for _, s in rank.calls})
        return any(count > 1 for step, count in steps.items() if step != NONE)

    def check(self, ledger: Ledger) -> None:
        if len(self._ranks) < 2:
            return
        faults: list[str] = []
        unpaired: list[tuple[int, str]] = []
        left_out = 0
        is_one_group = self._possible_sizes <= {0, len(self._ranks)}
        for group, ranks in self._members().items():
            settled = self._by_number(group, ranks, faults, ledger)
            for step, calls in self._rounds(group, ranks, settled):
                if len(calls) < 2:
                    left_out += sum(map(len, calls.values()))
                    continue
                calls = _comparable(calls)
                if self._is_complete and step != NONE and (group.name or is_one_group):
                    ledger.seen[Check.RANKS] += sum(map(len, calls.values()))
                    if found := _difference(calls, group not in self._unordered):
                        faults.append(_place(group, f"in step {step}") + found)
                    continue
                common = reduce(and_, map(Counter, calls.values()))
                ledger.seen[Check.RANKS] += common.total() * len(calls)
                unpaired += [
                    (step, f"{call} on rank {rank}")
                    for rank, each in calls.items()
                    for call in list(Counter(each) - common)[:1]
                ][:1]
        _report(faults, unpaired, left_out, ledger, self._is_complete)

    def _members(self) -> dict[_Group, list[int]]:
        calling = defaultdict(set)
        for number, rank in self._ranks.items():
            for group, _ in rank.calls:
                calling[group].add(number)
        members = {}
        for group, ranks in calling.items():
            ranks |= {int(each) for each in (group.members or "").split(",") if each.isdecimal()}
            members[group] = [n for n in self._ranks if group.name in (None, "0") or n in ranks]
        return members

    def _by_number(
        self, group: _Group, ranks: list[int], faults: list[str], ledger: Ledger
    ) -> set[int]:
        """Compare the calls that share a sequence number. Returns the numbers that this settles."""
        if group in self._unnumbered:
            return set()
        numbered: dict[int, dict[int, list[_CallSignature]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for rank in ranks:
            for (of, _), calls in self._ranks[rank].calls.items():
                for number, call in calls if of == group else ():
                    if number is not None:
                        numbered[number][rank].append(call)
        settled = set()
        for number, held in sorted(numbered.items()):
            if len(held) < 2 or any(len(each) > 1 for each in held.values()):
                continue  # A number that repeats names no one collective.
            if found := _difference(_comparable(held), True):
                faults.append(_place(group, f"with sequence number {number}") + found)
            if found or len(held) == len(ranks):
                settled.add(number)
                ledger.seen[Check.RANKS] += len(held)
        return settled

    def _rounds(
        self, group: _Group, ranks: list[int], settled: set[int]
    ) -> Iterator[tuple[int, dict[int, list[_CallSignature]]]]:
        """Each step of a group, with the calls of those of its ranks that recorded that step."""
        for step in sorted({s for n in ranks for of, s in self._ranks[n].calls if of == group}):
            listed = {n: self._ranks[n].calls.get((group, step), []) for n in ranks}
            held = {n: [call for at, call in listed[n] if at not in settled] for n in ranks}
            shared = {n: held[n] for n in ranks if step in self._ranks[n].steps}
            yield step, shared
            yield from ((step, {n: held[n]}) for n in ranks if n not in shared)


def _report(
    faults: list[str],
    unpaired: list[tuple[int, str]],
    left_out: int,
    ledger: Ledger,
    is_complete: bool,
) -> None:
    for sentence in faults[:_MOST_STATED]:
        ledger.state(Check.RANKS, sentence)
    if rest := faults[_MOST_STATED:]:
        ledger.state(Check.RANKS, f"Collectives differ in {len(rest):,} more places.")
    if unpaired:
        steps = sorted({step for step, _ in unpaired} - {NONE})
        where = f" in {spell('step', steps)}" if steps else ""
        if not steps:
            why = "with no steps marked, the files may cover other stretches"
        elif is_complete:
            why = "their groups were not recorded, and may hold only some ranks"
        else:
            why = "a timed trace can lack some"
        text = f"Some collectives{where} have no partner on another rank, such as {unpaired[0][1]}."
        ledger.state(Check.RANKS, f"{text} That shows no fault: {why}.", fails=False)
    if left_out:
        why = "lie outside the steps that ranks share, or in a group with one rank here"
        text = f"{left_out:,} of the collectives were not compared: they {why}."
        ledger.state(Check.RANKS, text, fails=False)


def _place(group: _Group, within: str) -> str:
    if group.name is None:
        return f"Collectives {within} disagree between ranks: "
    return f"Collectives of group {group.name[:40]} {within} disagree between ranks: "


def _comparable(calls: dict[int, list[_CallSignature]]) -> dict[int, list[_CallSignature]]:
    """Without the sizes of the kinds that some call gives none for."""
    unsized = {call.kind for each in calls.values() for call in each if call.nbytes is None}
    return {
        rank: [_CallSignature(call.kind, None) if call.kind in unsized else call for call in each]
        for rank, each in calls.items()
    }


def _difference(calls: dict[int, list[_CallSignature]], is_ordered: bool) -> str | None:
    """How the first rank that is unlike most differs from them."""
    alike = defaultdict(list)
    for rank, each in calls.items():
        alike[tuple(each if is_ordered else sorted(each))].append(rank)
    if len(alike) == 1:
        return None
    usual, odd, *_ = sorted(alike, key=lambda each: -len(alike[each]))
    many, few = spell("rank", alike[usual]), spell("rank", alike[odd])
    extra, lacking = Counter(odd) - Counter(usual), Counter(usual) - Counter(odd)
    if not (extra or lacking):
        at = next(at for at in range(len(odd)) if odd[at] != usual[at])
        return f"number {at + 1} is {odd[at]} on {few}, but {usual[at]} on {many}."
    if extra and lacking:
        return f"{next(iter(extra))} on {few}, but {next(iter(lacking))} on {many}."
    call = next(iter(extra or lacking))
    return f"{odd.count(call):,} × {call} on {few}, but {usual.count(call):,} on {many}."
