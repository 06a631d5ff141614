"""Match two sequences of names that are mostly alike."""

from collections.abc import Iterator

import numpy as np

from et_engine.arrays.types import Ints

LEAST_SHARE = 0.9
"""Two recordings count as being of the same ops if this share of them is paired."""
_ANCHOR = 4
"""Names in a row that put two sequences back in step."""
_MOST_SKIPPED = 64
_MOST_TRIALS = 200
_MIXER = 1_000_003


def alignments(names: Ints, within: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Ways to lay `names` over `within`, as matching places in each: the exact ones if any."""
    exact = _occurrences(names, within)
    for start in exact:
        yield np.arange(len(names)), np.arange(len(names)) + start
    for first in () if exact else range(0, min(len(names), _MOST_SKIPPED), _ANCHOR):
        starts = _occurrences(names[first : first + 2 * _ANCHOR], within)[:_MOST_TRIALS]
        for start in starts:
            own, other = _follow(names, within, first, start)
            back, back_within = _follow(names[:first][::-1], within[:start][::-1], 0, 0)
            yield np.r_[first - 1 - back[::-1], own], np.r_[start - 1 - back_within[::-1], other]
        if starts:
            return


def _occurrences(names: Ints, within: Ints) -> list[int]:
    needle, haystack = names.tobytes(), within.tobytes()
    found, at = [], haystack.find(needle)
    while at >= 0:
        if at % within.itemsize == 0:
            found.append(at // within.itemsize)
        at = haystack.find(needle, at + 1)
    return found


def _follow(a: Ints, b: Ints, i: int, j: int) -> tuple[Ints, Ints]:
    """Match from `a[i]` and `b[j]` onward, stepping over short stretches that differ."""
    in_a, in_b, spare = [], [], (1 - LEAST_SHARE) * len(a) + _ANCHOR
    while spare > 0:
        length = min(len(a) - i, len(b) - j)
        run = int(np.append(a[i : i + length] != b[j : j + length], True).argmax())
        in_a.append(np.arange(i, i + run))
        in_b.append(np.arange(j, j + run))
        i, j = i + run, j + run
        skips = [
            (skip, starts[0])
            for skip in range(min(_MOST_SKIPPED, len(a) - i))
            if (starts := _occurrences(a[i + skip :][:_ANCHOR], b[j : j + _MOST_SKIPPED]))
        ]
        if not skips:
            break
        skip_a, skip_b = min(skips, key=sum)
        i, j, spare = i + skip_a, j + skip_b, spare - max(1, skip_a)
    return np.concatenate(in_a), np.concatenate(in_b)


def common(a: Ints, b: Ints) -> tuple[Ints, Ints]:
    """The matching places in two whole iterations, however long the stretches that differ."""
    head = _equal_run(a, b)
    tail = _equal_run(a[head:][::-1], b[head:][::-1])
    runs = [(0, 0, head)]
    i, j, a_stop, b_stop = head, head, len(a) - tail, len(b) - tail
    while skips := _next_anchor(a[i:a_stop], b[j:b_stop]):
        i, j = i + skips[0], j + skips[1]
        run = _equal_run(a[i:a_stop], b[j:b_stop])
        runs.append((i, j, run))
        i, j = i + max(run, 1), j + max(run, 1)
    runs.append((a_stop, b_stop, tail))
    return (
        np.concatenate([np.arange(i, i + run) for i, _, run in runs]),
        np.concatenate([np.arange(j, j + run) for _, j, run in runs]),
    )


def _equal_run(a: Ints, b: Ints) -> int:
    length, reach = min(len(a), len(b)), _MOST_SKIPPED
    while True:  # Looking a little way first keeps many short runs from costing their square.
        stop = min(length, reach)
        if len(differing := np.flatnonzero(a[:stop] != b[:stop])):
            return int(differing[0])
        if stop == length:
            return length
        reach *= 8


def _next_anchor(a: Ints, b: Ints) -> tuple[int, int] | None:
    """How much of each to skip, least in all, to come to names in a row that both have."""
    reach = _MOST_SKIPPED
    while min(len(a), len(b)) >= _ANCHOR:
        _, in_a, in_b = np.intersect1d(_rows(a[:reach]), _rows(b[:reach]), return_indices=True)
        if len(in_a):
            nearest = (in_a + in_b).argmin()
            return int(in_a[nearest]), int(in_b[nearest])
        if reach >= max(len(a), len(b)):
            break
        reach *= 8
    return None


def _rows(names: Ints) -> Ints:
    """A hash of the `_ANCHOR` names from each place on."""
    windows = np.lib.stride_tricks.sliding_window_view(names.astype(np.int64), _ANCHOR)
    hashes: Ints = windows @ _MIXER ** np.arange(_ANCHOR)
    return hashes
