"""Make the events of one process's threads fit for a tree."""

from collections.abc import Callable, Iterator

import numpy as np

from et_engine.arrays.types import Ints, Mask
from et_engine.build import nesting
from et_engine.build.events import Events, Label
from et_engine.formats.nsys.capture import DRIVER_CALL, FREE, NUMBERED, RUNTIME_CALL, SYSTEM_CALL
from et_engine.formats.nsys.ranges import WRAPPER
from et_engine.model.categories import ANNOTATION_CATEGORY, OP_CATEGORY
from et_engine.model.schema import Kind

ASIDE = " ranges"
"""Ends the tid of the track for a thread's ranges that do not nest among its other events."""
_CALLS = (RUNTIME_CALL, DRIVER_CALL)
_RANGES = (OP_CATEGORY, ANNOTATION_CATEGORY)
_OWN_WORK = (*_CALLS, *_RANGES)
_MOST_ROUNDS = 4


def tidy(events: Events) -> list[int]:
    """Returns the labels that are still used."""
    _number_wrappers(events)
    _drop_idle_system_calls(events)
    _set_crossing_ranges_aside(events)
    is_used = np.zeros(len(events.labels), np.bool_)
    is_used[events.label] = True
    used: list[int] = np.flatnonzero(is_used).tolist()
    return used


def _number_wrappers(events: Events) -> None:
    """Older torch numbers a backward op, but not the range around it, by which it is known."""

    def is_bare(label: Label) -> bool:
        return label.name.startswith(WRAPPER) and label.phase != NUMBERED

    for tid, wrappers in _by_thread(events, is_bare):
        numbered = _rows(events, lambda label: label.phase == NUMBERED, tid)
        if len(numbered):
            after = np.searchsorted(events.start[numbered], events.start[wrappers])
            inner = numbered[after.clip(max=len(numbered) - 1)]
            names = [label.name.removeprefix(WRAPPER) for label in events.labels]
            codes = {name: code for code, name in enumerate(names)}
            name = np.array([codes[each] for each in names])
            lag = events.start[inner] - events.start[wrappers]
            is_own = (lag >= 0) & (lag < events.dur[wrappers])
            is_own &= name[events.label[inner]] == name[events.label[wrappers]]
            events.position[wrappers[is_own]] = events.position[inner[is_own]]


def _drop_idle_system_calls(events: Events) -> None:
    """Those in which a side thread sleeps between jobs, and those by which a CUDA call waits."""
    working = {label.tid for label in events.labels if label.category in _OWN_WORK}
    if not working or not any(label.category == SYSTEM_CALL for label in events.labels):
        return
    is_kept = ~_where(events, lambda label: label.category == SYSTEM_CALL)
    for tid, rows in _by_thread(events, lambda x: x.category == SYSTEM_CALL and x.tid in working):
        is_kept[rows] = ~_begin_within(events, rows, _CALLS, tid)
        if tid != events.labels[events.label[rows[0]]].pid and len(working) > 1:
            is_kept[rows] &= _begin_within(events, rows, _RANGES, tid)
    events.keep(is_kept)


def _begin_within(events: Events, rows: Ints, categories: tuple[str, ...], tid: str) -> Mask:
    around = _rows(events, lambda label: label.category in categories, tid)
    ends = np.append(np.iinfo(np.int64).min, events.start[around] + events.dur[around])
    begun = np.searchsorted(events.start[around], events.start[rows], "right")
    within: Mask = np.maximum.accumulate(ends)[begun] > events.start[rows]
    return within


def _set_crossing_ranges_aside(events: Events) -> None:
    """A range from `nvtxRangeStart` may end anywhere. Nested, it would adopt others' events."""
    for tid, _ in _by_thread(events, lambda label: label.phase == FREE):
        rows = _rows(events, lambda label: label.category in (*_OWN_WORK, SYSTEM_CALL), tid)
        kind = np.full(len(events.label), Kind.OP, np.int8)
        rows = nesting.in_start_order(rows, events.start, events.dur, kind)
        is_free = np.array([label.phase == FREE for label in events.labels])[events.label[rows]]
        stays = np.ones(len(rows), np.bool_)
        for _ in range(_MOST_ROUNDS):
            left = np.flatnonzero(stays)
            nested = nesting.nest(
                events.start[rows[left]], events.dur[rows[left]], kind[rows[left]]
            )
            inner, outer = left[nested.crossing], left[nested.parent[nested.crossing]]
            crossing = np.where(is_free[inner], inner, outer)
            if not is_free[crossing].any():
                break
            stays[crossing[is_free[crossing]]] = False
        else:
            stays = ~is_free
        codes, which = np.unique(events.label[rows[~stays]], return_inverse=True)
        events.label[rows[~stays]] = len(events.labels) + which
        events.labels += [events.labels[code]._replace(tid=tid + ASIDE) for code in codes.tolist()]


def _by_thread(events: Events, fits: Callable[[Label], bool]) -> Iterator[tuple[str, Ints]]:
    for tid in sorted({label.tid for label in events.labels if fits(label)}):
        yield tid, _rows(events, fits, tid)


def _rows(events: Events, fits: Callable[[Label], bool], tid: str) -> Ints:
    """A thread's events whose labels fit, by start."""
    rows = np.flatnonzero(_where(events, lambda label: label.tid == tid and fits(label)))
    return rows[np.argsort(events.start[rows], kind="stable")]


def _where(events: Events, fits: Callable[[Label], bool]) -> Mask:
    return np.array([*map(fits, events.labels)], np.bool_).take(events.label)
