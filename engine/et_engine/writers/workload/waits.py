"""Where a host thread waited: for the device, for another thread, or to be given a collective.

A wait becomes a dependency, and its length is taken off the node that waited. Left in, it would
be simulated twice: once as work, and once as the thing waited for.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.schedule import Schedule
from et_engine.analysis.ranks.collectives import kind_of
from et_engine.arrays.types import NONE, Ints
from et_engine.model.arguments import signatures
from et_engine.model.schema import ANNOTATIONS, among
from et_engine.writers.workload.cast import Cast

QUIET_NS = 200_000
"""A thread that starts nothing for this long may be waiting for another."""
_FAR = 1 << 64


class WorkloadWaits(NamedTuple):
    """Parallel columns."""

    follower: Ints
    """The host node that came next, or NONE."""
    awaited: Ints
    waiter: Ints
    """The node whose self time holds the wait, or NONE."""
    length_ns: Ints


def stream_waits(schedule: Schedule) -> tuple[Ints, Ints]:
    """A device event and one on another stream that it waited for, as the critical path has them.

    Kineto records these only when asked to. Otherwise an event that was queued in good time, and
    began as soon as another had ended, is taken to have waited for it.
    """
    ids, recorded, releases = schedule.work.id, schedule.stream_waits, schedule.releases
    waiters = np.append(recorded.waiter, np.flatnonzero(releases.inferred))
    awaited = np.append(recorded.awaited, releases.cause[releases.inferred])
    return ids[waiters], ids[awaited]


def device_waits(cast: Cast, schedule: Schedule) -> WorkloadWaits:
    """A call that synchronises, or that outlasts its own copy, and each event that it awaited."""
    col, hosts, found = cast.trace.col, cast.hosts, schedule.waits
    is_own = np.isin(found.call, cast.in_scope)
    calls, awaited = found.call[is_own], schedule.work.id[found.awaited[is_own]]
    after = hosts[np.searchsorted(hosts, calls).clip(max=len(hosts) - 1)]
    followers = np.where((after > calls) & (col.track[after] == col.track[calls]), after, NONE)
    ends = np.minimum(cast.end(awaited), cast.end(calls))
    lengths = np.where(found.blocks[is_own], ends - col.start[calls], 0)
    return WorkloadWaits(followers, awaited, cast.holders(calls), lengths)


def thread_waits(cast: Cast, collectives: set[int]) -> WorkloadWaits:
    """A thread that wakes soon after another's node has ended is taken to have waited for it."""
    rows = list(_thread_waits(cast, collectives))
    found = WorkloadWaits(*np.array(rows, np.int64).reshape(-1, len(WorkloadWaits._fields)).T)
    return found._replace(awaited=cast.last_within(found.awaited))


def _thread_waits(cast: Cast, collectives: set[int]) -> Iterator[tuple[int, int, int, int]]:
    trace, col, hosts = cast.trace, cast.trace.col, cast.hosts
    before = np.roll(hosts, 1)
    is_first = col.track[before] != col.track[hosts]
    is_open = (cast.parent[hosts] == before) | among(col.kind[before], ANNOTATIONS)
    is_open &= ~np.isin(before, list(collectives))
    quiet_from = np.where(is_open, col.start[before], cast.end(before))
    is_candidate = is_first | (col.start[hosts] - quiet_from > QUIET_NS)
    for track in np.unique(col.track[hosts]).tolist():
        others = _Ends(cast, hosts[col.track[hosts] != track])
        spans = _Ends(cast, others.ids[np.isin(others.ids, list(collectives))])
        for at in np.flatnonzero(is_candidate & (col.track[hosts] == track)).tolist():
            node, start, since = int(hosts[at]), int(col.start[hosts[at]]), int(quiet_from[at])
            awaited, end = others.last_by(start)
            # A gloo worker wakes those that wait for it first, and closes its span afterwards.
            span, span_end = spans.first_after(start)
            is_nearer = span_end - start < min(start - end, (start - since) // 4)
            if not is_first[at] and is_nearer and col.start[span] < start:
                awaited, end = span, start
            if awaited == NONE or node in collectives:
                continue
            if is_first[at]:
                yield node, awaited, NONE, 0
            elif end - since > start - end:
                waiter = int(before[at])
                while waiter != NONE and col.start[waiter] + col.dur[waiter] < end:
                    since = max(since, int(col.start[waiter] + col.dur[waiter]))
                    waiter = cast.parent.item(waiter)
                if waiter == NONE or not trace.name(waiter).startswith("aten::"):
                    yield node, awaited, waiter, end - since


class _Ends:
    """Nodes by their ends. Where none fits, the answer is NONE and a time far away."""

    def __init__(self, cast: Cast, ids: Ints) -> None:
        self.ids = ids[np.argsort(cast.end(ids), kind="stable")]
        self._ends = cast.end(self.ids)

    def last_by(self, moment: int) -> tuple[int, int]:
        at = int(np.searchsorted(self._ends, moment, side="right")) - 1
        return (self.ids.item(at), self._ends.item(at)) if at >= 0 else (NONE, -_FAR)

    def first_after(self, moment: int) -> tuple[int, int]:
        at = int(np.searchsorted(self._ends, moment, side="right"))
        return (self.ids.item(at), self._ends.item(at)) if at < len(self.ids) else (NONE, _FAR)


def launchers(cast: Cast, spans: Ints) -> dict[int, int]:
    """The `c10d::` op that queued each of gloo's spans for a worker thread."""
    trace, col = cast.trace, cast.trace.col
    is_c10d = np.array([name.startswith("c10d::") for name in trace.names])
    ops = cast.hosts[is_c10d[col.name[cast.hosts]] & (col.device_total[cast.hosts] == 0)]
    spans = spans[~np.isin(col.track[spans], col.track[ops])]
    ids = np.append(ops, spans)
    ids = ids[np.argsort(col.start[ids], kind="stable")]
    queued: list[tuple[int, str | None, set[int | None]]] = []
    found, latest = {}, NONE
    for node, signature in zip(ids.tolist(), signatures(trace, ids), strict=True):
        kind, sizes = kind_of(trace.name(node)), {each.nbytes for each in signature.inputs} - {None}
        if is_c10d[col.name[node]]:
            queued.append((node, kind, sizes))
            latest = node
        elif alike := [entry for entry in queued if entry[1] == kind]:
            # Workers race, so the first span to start need not be the first that was queued.
            entry = next((entry for entry in alike if entry[2] & sizes), alike[0])
            queued.remove(entry)
            found[node] = entry[0]
        elif latest != NONE:
            found[node] = latest
    return found
