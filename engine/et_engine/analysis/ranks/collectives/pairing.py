"""Decide which collectives of two ranks are the same ones, and how far their clocks are apart.

Neither the clocks nor the order can be trusted alone: hosts disagree by seconds, and a file can
lack collectives that another has. What does hold is that the ranks of a collective are in it at
the same time, and leave it together.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from et_engine.arrays.types import NONE, Ints, Mask

SLACK_NS = 500_000
"""How far apart the ends of even the shortest collective can seem to be."""
TIME_SLICE_NS = 6_000_000
"""How long a busy host can keep a thread off its core."""
_TIGHT_NS = 50_000
_RECORDED_WEIGHT = 1.6
"""How much better a fit must be than that of the recorded clocks, to overrule them."""
_ENOUGH_ENDS = 3
_SAMPLE = 32
_NEIGHBOURS = 1024
_TIME_BITS = 44  # Over four hours, which leaves the rest of 64 bits for a key.

Pairs = tuple[Ints, Ints]
"""Positions in one rank's calls, and those of their partners in the other's."""


@dataclass(frozen=True)
class GroupCalls:
    """One rank's collectives within one group, by start."""

    row: Ints
    key: Ints
    """Equal only for collectives that could be the same: of one kind and, if it counts, size."""
    step: Ints
    sequence: Ints
    start: Ints
    end: Ints
    on_host: Mask
    """Ends are at the mercy of the scheduler."""
    rooted: Mask
    """Ranks need not overlap."""
    direction: Ints
    """1 for a send, -1 for a receive, and 0 for the rest."""
    meets: Mask
    """A send or receive that cannot end before its partner has begun."""

    def __len__(self) -> int:
        return len(self.row)

    def take(self, which: Ints | Mask | slice) -> "GroupCalls":
        return GroupCalls(*(getattr(self, field.name)[which] for field in fields(self)))

    def shifted(self, by: int) -> "GroupCalls":
        return replace(self, start=self.start + by, end=self.end + by)

    @cached_property
    def by_end(self) -> tuple[Ints, Ints]:
        """Positions in order of key and then end, and the numbers that they were sorted by."""
        places = self.places(self)
        order = np.argsort(places)
        return order, places[order]

    def places(self, calls: "GroupCalls") -> Ints:
        """Key and end as one number, counted from around our own ends."""
        ends = calls.end - self.end[0] + (1 << _TIME_BITS - 2)
        places: Ints = (calls.key << _TIME_BITS) + ends.clip(0, (1 << _TIME_BITS) - 1)
        return places


def clock_offset(a: GroupCalls, b: GroupCalls) -> int | None:
    """What to add to b's times to put them on a's clock. None if nothing shows it."""
    if a.rooted.all() or b.rooted.all():
        return _demanded_offset(a, b)
    a, b = a.take(~a.rooted), b.take(~b.rooted)
    best, best_score, tried = None, 0.0, list[int]()
    for guess, least in _guesses(a, b):
        if any(abs(guess - other) < _TIGHT_NS for other in tried):
            continue
        tried.append(guess)
        i, j = pair(a, b.shifted(guess))
        if len(i) < least:
            continue
        offset = _offset_of(a, b, (i, j))
        tightness = 1 / (1 + np.abs(a.end[i] - b.end[j] - offset) / _TIGHT_NS)
        score = float((0.25 + tightness * np.where(a.on_host[i], 0.1, 1)).sum())
        if abs(guess) < _TIGHT_NS and (a.step[i] == b.step[j]).all():
            if len(i) == len(a) == len(b):
                return 0 if _is_jitter(a, b, (i, j)) else offset
            score *= _RECORDED_WEIGHT
        if score > best_score:
            best, best_score = offset, score
    return best


def _is_jitter(a: GroupCalls, b: GroupCalls, pairs: Pairs) -> bool:
    """Whether the scheduler alone explains how far apart the ends of these spans lie."""
    i, j = pairs
    gaps = a.end[i] - b.end[j]
    # A clock that is off shows as the same distance, again and again.
    scatter = max(TIME_SLICE_NS, gaps.max() - gaps.min())
    is_chance = len(gaps) < _ENOUGH_ENDS or gaps.min() - scatter <= 0 <= gaps.max() + scatter
    return bool(a.on_host[i].all() and is_chance and (_overlap(a, b, i, j) >= -SLACK_NS).all())


def _demanded_offset(a: GroupCalls, b: GroupCalls) -> int | None:
    """For calls that need not end together: 0, unless the recorded clocks cannot be right."""
    (i, j), _ = _by_count(a, b)
    if len(i) and _can_meet(a, b, i, j).all():
        # A broadcast's receivers can all seem to have come after it, if their clocks are ahead.
        is_apart = (_overlap(a, b, i, j) < -SLACK_NS) & (a.direction[i] == 0)
        is_long = np.minimum(a.end[i] - a.start[i], b.end[j] - b.start[j]) > SLACK_NS
        if not (is_apart & is_long).any():
            return 0
    by_time = len(_by_time(a, b)[0])
    if 2 * by_time > len(i):
        return 0
    return _offset_of(a, b, (i, j)) if len(i) else None


def _can_meet(a: GroupCalls, b: GroupCalls, i: Ints, j: Ints) -> Mask:
    """Whether rooted pairs keep the order of cause and effect."""
    meet = a.meets[i] | b.meets[j]
    a_left, b_left = a.end[i] + SLACK_NS < b.start[j], b.end[j] + SLACK_NS < a.start[i]
    return ~(a_left & (meet | (a.direction[i] < 0)) | b_left & (meet | (b.direction[j] < 0)))


def _guesses(a: GroupCalls, b: GroupCalls) -> Iterator[tuple[int, int]]:
    """Offsets worth trying, each with the number of pairs that it must bring to be believed."""
    yield 0, 1
    if len((counted := _by_count(a, b)[0])[0]):
        yield _offset_of(a, b, counted), 1
    steps = set(a.step.tolist()) - {NONE}, set(b.step.tolist()) - {NONE}
    # Training repeats itself, so any step can be laid over any other. Of files that hold
    # different steps, believe only the clocks that they came with.
    if not all(steps) or steps[0] & steps[1]:
        # One collective can be laid over any other of its kind, and so proves nothing.
        yield from ((gap, 2) for gap in _common_gaps(a, b, within_steps=all(steps)))


def pair(a: GroupCalls, b: GroupCalls) -> Pairs:
    """The partners among two ranks' calls, which must be on one clock.

    Counting pairs them where it can, and is believed only if all that it pairs did run together.
    The rest go by their ends.
    """
    (i, j), bucket = _by_count(a, b)
    together = (_overlap(a, b, i, j) >= 0) | (np.abs(a.end[i] - b.end[j]) <= SLACK_NS)
    is_sound = ~np.isin(bucket, bucket[~(together | (a.rooted[i] & _can_meet(a, b, i, j)))])
    i, j = i[is_sound], j[is_sound]
    rest_a, rest_b = np.delete(np.arange(len(a)), i), np.delete(np.arange(len(b)), j)
    if not (len(rest_a) and len(rest_b)):
        return i, j
    more_i, more_j = _by_time(a.take(rest_a), b.take(rest_b))
    return np.append(i, rest_a[more_i]), np.append(j, rest_b[more_j])


def by_ends(rank: Ints, key: Ints, start: Ints, end: Ints, only_two: Mask) -> Ints:
    """For calls that name neither group nor peer: a partner that stands for each, or NONE.

    Partners end together, with no other call of theirs near. `only_two` marks those that can be a
    send, which has one partner, unless it ends together with all the ranks.
    """
    order = np.lexsort((end, key))
    is_first = np.append(True, (np.diff(end[order]) > _TIGHT_NS) | (np.diff(key[order]) != 0))
    firsts, crowd = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    size = np.bincount(crowd)
    present = np.unique(crowd * (rank.max() + 1) + rank[order]) // (rank.max() + 1)
    is_sound = (size > 1) & (np.bincount(present) == size)
    is_sound &= np.maximum.reduceat(start[order], firsts) <= end[order[firsts]] + _TIGHT_NS
    is_sound &= ~only_two[order[firsts]] | (size == 2) | (size == len(np.unique(rank)))
    found = np.empty(len(order), np.int64)
    found[order] = np.where(is_sound, order[firsts], NONE)[crowd]
    return found


def _by_count(a: GroupCalls, b: GroupCalls) -> tuple[Pairs, Ints]:
    """Pair in order within each bucket that is equally full on both, and give each pair's bucket.

    A bucket is a key with a sequence number if both ranks have those, and else with a step.
    """
    numbered = (a.sequence != NONE).any() and (b.sequence != NONE).any()
    key, step, sequence = (
        np.concatenate((getattr(a, name), getattr(b, name))) for name in ("key", "step", "sequence")
    )
    within = np.where(numbered & (sequence != NONE), -2 - sequence, step)
    within = np.unique(within, return_inverse=True)[1]
    known, bucket = np.unique(key * len(key) + within, return_inverse=True)
    of_a, of_b = bucket[: len(a)], bucket[len(a) :]
    is_even = np.bincount(of_a, minlength=len(known)) == np.bincount(of_b, minlength=len(known))
    i, j = np.argsort(of_a, kind="stable"), np.argsort(of_b, kind="stable")
    i, j = i[is_even[of_a[i]]], j[is_even[of_b[j]]]
    return (i, j), of_a[i]


def _by_time(a: GroupCalls, b: GroupCalls) -> Pairs:
    """Pair those that end nearest to each other, if that is near enough."""
    i = _nearest(a, b)
    j = np.flatnonzero(_nearest(b, a)[i] == np.arange(len(b)))
    i = i[j]
    gap, overlap = np.abs(a.end[i] - b.end[j]), _overlap(a, b, i, j)
    is_near = (gap <= overlap // 2) | ((a.on_host[i] | a.rooted[i]) & (overlap >= 0))
    numbers = a.sequence[i], b.sequence[j]
    may_be = (numbers[0] == numbers[1]) | (np.minimum(*numbers) == NONE)
    keep = (a.key[i] == b.key[j]) & may_be & (is_near | (gap <= SLACK_NS))
    return i[keep], j[keep]


def _nearest(among: GroupCalls, calls: GroupCalls) -> Ints:
    """For each of `calls`, the one `among` the others of its key whose end is nearest."""
    (order, places), wanted = among.by_end, among.places(calls)
    after = np.searchsorted(places, wanted).clip(max=len(places) - 1)
    before = (after - 1).clip(min=0)
    is_before = np.abs(places[before] - wanted) <= np.abs(places[after] - wanted)
    return order[np.where(is_before, before, after)]


def _common_gaps(a: GroupCalls, b: GroupCalls, within_steps: bool) -> list[int]:
    """The two distances between ends that most pairs of like collectives share."""
    j = np.unique(np.linspace(0, len(b) - 1, _SAMPLE).astype(np.int64))
    width = min(len(a), _NEIGHBOURS)
    first = (j * len(a) // len(b) - width // 2).clip(0, len(a) - width)
    i = first[:, None] + np.arange(width)
    alike = a.key[i] == b.key[j, None]
    if within_steps:
        alike &= a.step[i] == b.step[j, None]
    gaps = np.sort((a.end[i] - b.end[j, None])[alike])
    found = []
    for reach in (_TIGHT_NS, 4 * SLACK_NS) if len(gaps) else ():
        crowd = np.searchsorted(gaps, gaps + reach) - np.arange(len(gaps))
        found.append(int(gaps[crowd.argmax() + crowd.max() // 2]))
    return found


def _overlap(a: GroupCalls, b: GroupCalls, i: Ints, j: Ints) -> Ints:
    return np.minimum(a.end[i], b.end[j]) - np.maximum(a.start[i], b.start[j])


def _offset_of(a: GroupCalls, b: GroupCalls, pairs: Pairs) -> int:
    """The median distance between the pairs' ends, moved as little as lets them all overlap."""
    i, j = pairs
    gaps = np.sort(a.end[i] - b.end[j])  # In integers: a double would round them.
    median = (int(gaps[len(gaps) // 2]) + int(gaps[(len(gaps) - 1) // 2])) // 2
    least, most = int((a.start[i] - b.end[j]).max()), int((a.end[i] - b.start[j]).min())
    return min(max(median, least), most) if least <= most else median
