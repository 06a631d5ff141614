"""The sentences and rows that the screen and the command share."""

from collections import defaultdict
from collections.abc import Iterable, Sized
from functools import lru_cache
from typing import Any, NamedTuple

from et_engine.analysis.hang.result import Hang, RankState, RankVerdict
from et_engine.base.words import counted, some, spell
from et_engine.model.flight import UNKNOWN_PEER, FlightCall
from et_engine.model.frames import location, own_frame
from et_tui.toolkit import columns

COLUMNS = (
    columns.text("ranks", "ranks", 12, flex=1),
    columns.text("state", "state", 17),
    columns.text("waits_for", "waits for", 11, flex=1),
    columns.text("call", "call", 30, flex=6),
)
_MOST_SENTENCES = 6
_ADVICE = {
    RankState.STUCK_ON_DEVICE: "Look in the log for a CUDA error, or for a kernel that never ends.",
    RankState.NO_DUMP: "Look in the log for a crash or a kill.",
}


class AlikeRanks(NamedTuple):
    """Ranks in the same state, kind of call and line."""

    verdicts: list[RankVerdict]

    @property
    def first(self) -> RankVerdict:
        return self.verdicts[0]

    @property
    def ranks(self) -> list[int]:
        return [each.rank for each in self.verdicts]


def fold(hang: Hang) -> list[AlikeRanks]:
    """The culprits first, then those who wait for them directly, then the rest."""
    alike: dict[object, list[RankVerdict]] = defaultdict(list)
    for each in hang.ranks:
        call = each.call and (_description(hang, each.call), each.call.op, each.call.seq)
        alike[each.state, each.is_culprit, call, *each.call_stack, None, *each.stack].append(each)
    culprits, states = set(hang.culprits), list(RankState)

    def order(rows: AlikeRanks) -> tuple[bool, int, bool]:
        first = rows.first
        return not first.is_culprit, states.index(first.state), culprits.isdisjoint(first.waits_for)

    return sorted(map(AlikeRanks, alike.values()), key=order)


def row(hang: Hang, alike: AlikeRanks) -> dict[str, str]:
    first = alike.first
    awaited = frozenset[int]().union(*{each.waits_for for each in alike.verdicts})
    state = first.state.replace("_", " ")
    return {
        "ranks": _numbers(alike.ranks),
        "state": f"! {state}" if first.is_culprit else state,
        "waits_for": _numbers(sorted(awaited)),
        "call": _own_call(hang, first, [each.call for each in alike.verdicts if each.call]),
    }


def headline(hang: Hang) -> str:
    total = counted(len(hang.ranks), "rank")
    if hang.suspects and not hang.culprits:
        return f"It is unknown which of {total} holds up the job."
    if not (culprits := hang.culprits):
        return f"No culprit among {total}."
    waiting = sum(each.state is RankState.WAITING for each in hang.ranks)
    text = (
        f"{_ranks(culprits)} of {len(hang.ranks):,} {_verb(culprits, 'holds', 'hold')} up the job."
    )
    if waiting:
        text += f" {counted(waiting, 'other is', 'others are')} only waiting."
    return text[0].upper() + text[1:]


def reasons(hang: Hang) -> list[str]:
    """Why each culprit is one, and what the dumps leave open."""
    alike: dict[str, list[int]] = defaultdict(list)
    for each in hang.ranks:
        if each.is_culprit:
            alike[reason(hang, each)].append(each.rank)
    said = [f"{_ranks(ranks).capitalize()} {why}" for why, ranks in alike.items()]
    if rest := said[_MOST_SENTENCES:]:
        said[_MOST_SENTENCES:] = [f"The table has {len(rest):,} more."]
    states = {each.state for each in hang.ranks if each.is_culprit}
    said += [advice for state, advice in _ADVICE.items() if state in states]
    if hang.suspects:
        said.append(
            f"Suspect {_ranks(hang.suspects)}: either a device has failed there, or the sends and "
            "receives are in a deadlock. The dumps lack the earlier calls that would tell. Look in "
            "the log for a CUDA error, or raise TORCH_FR_BUFFER_SIZE."
        )
    if not said:
        said.append(_why_none(hang))
    if early := _in_state(hang, RankState.DUMPED_EARLY):
        said.append(f"The job went on after {_ranks(early)} had dumped.")
    if unknown := _in_state(hang, RankState.NO_DUMP):
        said.append(f"Nothing is known of {_ranks(unknown)}, with no dump.")
    return said


def reason(hang: Hang, culprit: RankVerdict) -> str:
    """Continues "Rank 3" or "Ranks 3, 4"."""
    own, other = culprit.call, culprit.expected
    match culprit.state:
        case RankState.OTHER_CALL if own and other:
            return f"called {own.op} where others called {_call(hang, other)}."
        case RankState.OTHER_SIZES if own and other:
            return f"gave {_sizes(own)} to {_call(hang, own)}, where others gave {_sizes(other)}."
        case RankState.STUCK_ON_DEVICE if own:
            return f"got stuck on the device, at or before {_call(hang, own)}."
        case RankState.DEADLOCK if own:
            held = f", while others wait in {_call(hang, other)}" if other else ""
            return f"ran into a deadlock by calling {_call(hang, own)}{held}."
        case RankState.NO_DUMP:
            held = f", and others stopped at {_call(hang, other)}" if other else ""
            return f"left no dump{held}.{_where(culprit)}"
    call = _call(hang, other) if other else "a send or receive that others wait in"
    if other and other.peer is not None:
        call = f"the other end of a {other.op} in {_group(hang, [other])}"
    return f"never arrived at {call}.{_where(culprit)}"


def stacks(verdict: RankVerdict) -> list[tuple[str, list[str]]]:
    """Each of its stacks with a title, innermost frame first."""
    both = (("stood at", verdict.stack), ("made the call at", verdict.call_stack))
    return [(title, list(map(_frame, stack))) for title, stack in both if stack]


def as_json(hang: Hang) -> dict[str, Any]:
    ordered = lru_cache(None)(sorted)
    rows = [
        {
            "rank": each.rank,
            "state": each.state.value,
            "waits_for": ordered(each.waits_for),
            "culprit": each.is_culprit,
            "reason": f"Rank {each.rank} {reason(hang, each)}" if each.is_culprit else None,
            "op": each.call and each.call.op,
            "group": each.call and each.call.group,
            "seq": each.call and each.call.seq,
            "peer": None if not each.call or each.call.peer == UNKNOWN_PEER else each.call.peer,
            "sizes": each.call and each.call.sizes,
            "call_stack": each.call_stack,
            "stack": each.stack,
        }
        for each in hang.ranks
    ]
    verdict = " ".join([headline(hang), *reasons(hang)])
    return {"culprits": hang.culprits, "suspects": hang.suspects, "verdict": verdict, "rows": rows}


def _why_none(hang: Hang) -> str:
    if hang.was_moving:
        return "The dumps were taken while the job was still moving, so no wait in them is a hang."
    if inside := _in_state(hang, RankState.IN_CALL):
        return (
            f"No rank is seen to be missing from the call that {_ranks(inside)} "
            f"{_verb(inside, 'is', 'are')} in. If it never ended, suspect the network or a device."
        )
    if not any(each.call for each in hang.ranks):
        return "The dumps hold no calls: none was pending, or the flight recorder was off."
    if _in_state(hang, RankState.WAITING):
        return "The waits lead to no rank that the dumps show to be at fault."
    if any(each.call and each.call.state == "ended" for each in hang.ranks):
        return (
            "No rank waits for another. Gloo does not record the number of ranks: if there were "
            f"more than {len(hang.ranks):,}, give --world-size."
        )
    return "No rank waits for another."


def _in_state(hang: Hang, state: RankState) -> list[int]:
    return [each.rank for each in hang.ranks if each.state is state and not each.is_culprit]


def _where(verdict: RankVerdict) -> str:
    own = own_frame(verdict.stack)
    return f" Python was at {_frame(own)}." if own else ""


def _frame(name: str) -> str:
    where = location(name)
    return f"{where.file}:{where.line} in {where.function}" if where else name


def _own_call(hang: Hang, verdict: RankVerdict, calls: list[FlightCall]) -> str:
    if not calls:
        return "" if verdict.state is RankState.NO_DUMP else "none in its dump"
    is_last = verdict.state in (RankState.NEVER_ARRIVED, RankState.IDLE)
    return f"{'last: ' if is_last else ''}{_call(hang, *calls)}"


def _call(hang: Hang, *calls: FlightCall) -> str:
    first = calls[0]
    what = f"#{first.seq}"
    if first.peer is not None:
        peers = sorted({call.peer for call in calls if call.peer is not None} - {UNKNOWN_PEER})
        what = f"{'to' if first.op == 'send' else 'from'} {_numbers(peers) or 'another rank'}"
    return f"{first.op} {what} in {_group(hang, calls)}"


def _group(hang: Hang, calls: Iterable[FlightCall]) -> str:
    by_name = {call.group: call for call in calls}
    first = next(iter(by_name.values()))
    description = _description(hang, first)
    if description == "default_pg":
        return "the default group"
    names = f"{_verb(by_name, 'group', 'groups')} {some(list(by_name))}"
    return f"{description} ({names})" if description else names


def _description(hang: Hang, call: FlightCall) -> str:
    description = hang.descriptions[call.group]
    return "" if description == "undefined" else description


def _sizes(call: FlightCall) -> str:
    return " ".join([some([str(size) for size in call.sizes]), *call.dtypes[:1]])


def _ranks(ranks: list[int]) -> str:
    return spell("rank", ranks)


def _numbers(ranks: list[int]) -> str:
    return _ranks(ranks).partition(" ")[2].replace(" to ", "-")


def _verb(subjects: Sized, one: str, many: str) -> str:
    return one if len(subjects) == 1 else many
