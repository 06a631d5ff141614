"""Stretches in which a rank records nothing, and which of them may be waits for another rank.

A barrier on a backend that is not traced, or a wait on a store, leaves no event. It shows only in
that the silence ends as a rank that was at work arrives.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from et_engine.analysis.blocking.names import is_span_name
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import Ints
from et_engine.base import units
from et_engine.base.words import spell
from et_engine.model.schema import CALLS, DEVICE_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_LEAST_SHARE = 0.02
"""Of a step. A shorter silence changes no prediction much."""
_TOGETHER = 0.01
"""Of a silence's length: how near to its end something must happen."""
_NAMED = DEVICE_WORK | {Kind.OP}


class Silence(NamedTuple):
    """On the aligned clocks."""

    start: int
    end: int
    name: str | None
    """Of the op or kernel that the rank goes on with. None at the end of the scope."""
    before: int
    after: int
    """How many of that name come before this one in the scope, and after it."""

    @property
    def reach(self) -> int:
        return round(_TOGETHER * (self.end - self.start))


def silences_of(trace: RankTrace, scope: Scope, offset: int) -> list[Silence]:
    """The long stretches with no op, call or kernel. Annotations and frames can hold a wait."""
    col, ids = trace.col, scope.ids(trace)
    first, last = scope.window(trace)
    active = ids[among(col.kind[ids], _NAMED | CALLS) | is_span_name(trace)[col.name[ids]]]
    begins = np.append(np.sort(col.start[active]), last)
    ends = np.append(first, np.sort(col.start[active] + col.dur[active]))
    steps = 1 if scope.step is not None else max(1, len(trace.steps))
    named, found = _named(trace, scope), []
    starts, names = col.start[named], col.name[named]
    for at in np.flatnonzero(begins - ends > _LEAST_SHARE * (last - first) / steps):
        start, end = int(ends[at]) + offset, int(begins[at]) + offset
        if (place := int(np.searchsorted(starts, begins[at]))) == len(named):
            found.append(Silence(start, end, None, 0, 0))
            continue
        alike = names == names[place]
        name = trace.name_series[int(names[place])]
        before, after = int(alike[:place].sum()), int(alike[place + 1 :].sum())
        found.append(Silence(start, end, name, before, after))
    return found


def arrives_at(trace: RankTrace, scope: Scope, offset: int, asked: Sequence[Silence]) -> list[bool]:
    """For each, whether this rank comes to the same place in the program as it ends."""
    named = _named(trace, scope)
    starts, names = trace.col.start[named] + offset, trace.name_series.gather(trace.col.name[named])
    times = {name: starts[(names == name).to_numpy()] for name in {s.name for s in asked} - {None}}

    def arrives(silence: Silence) -> bool:
        if silence.name is None:
            done = int((starts + trace.col.dur[named]).max(initial=0))
            return abs(done - silence.end) <= silence.reach
        own = times[silence.name]
        same = np.append(own[silence.before :][:1], own[::-1][silence.after :][:1])
        return bool((np.abs(same - silence.end) <= silence.reach).any())

    return [*map(arrives, asked)]


def busy_during(own: Sequence[Silence], others: Sequence[Silence]) -> list[Silence]:
    """Those of the others' silences for most of which a rank with these was not silent."""
    start, end = _spans(others)
    is_busy = 2 * covered(own).during(start, end) < end - start
    return [each for each, busy in zip(others, is_busy, strict=True) if busy]


def end_as_one_falls_silent(silences: Mapping[int, Sequence[Silence]]) -> set[Silence]:
    """Those that end together on several ranks, as a rank that was at work stops.

    That rank can go straight on into another wait with no event, so no op shows its arrival.
    """
    every = sorted((each for own in silences.values() for each in own), key=lambda each: each.end)
    ends, reach = _spans(every)[1], np.array([each.reach for each in every], np.int64)
    crowd = np.searchsorted(ends, ends + reach, "right") - np.searchsorted(ends, ends - reach)
    shared = [each for each, count in zip(every, crowd, strict=True) if count > 1]
    stops = np.sort(_spans(every)[0])
    near = [each for each in shared if _any_in(stops, each.end - each.reach, each.end)]
    return {
        each
        for own in (silences.values() if near else ())
        for each in busy_during(own, near)
        if _any_in(_spans(own)[0], each.end - each.reach, each.end)
    }


def covered(silences: Sequence[Silence]) -> Coverage:
    return Coverage(*_spans(silences))


def in_words(waits: Mapping[int, Sequence[Silence]]) -> str:
    """Names the ranks with the longest."""
    longest = {rank: max(each.end - each.start for each in own) for rank, own in waits.items()}
    most = max(longest.values())
    ranks = [rank for rank, ns in sorted(longest.items()) if 2 * ns >= most]
    return (
        f"Nothing is recorded on {spell('rank', ranks)} for up to {units.duration(most)}, until "
        "another rank arrives. That may be a wait that left no event."
    )


def _named(trace: RankTrace, scope: Scope) -> Ints:
    """The ops and kernels, by start."""
    ids = scope.ids(trace)
    ids = ids[among(trace.col.kind[ids], _NAMED)]
    return ids[np.argsort(trace.col.start[ids], kind="stable")]


def _spans(silences: Sequence[Silence]) -> tuple[Ints, Ints]:
    start, end = np.array([each[:2] for each in silences], np.int64).reshape(-1, 2).T
    return start, end


def _any_in(times: Ints, low: int, high: int) -> bool:
    return bool(np.searchsorted(times, low) < np.searchsorted(times, high, "right"))
