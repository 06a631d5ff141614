"""The dependencies between threads that collectives on worker threads make, as gloo's do."""

import re
from typing import NamedTuple

import numpy as np

from et_engine.analysis.blocking.names import is_span_name
from et_engine.analysis.blocking.workers import WorkerSpans
from et_engine.analysis.critical_path.threads import HandOvers, Thread
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import LONG_AGO, joined
from et_engine.model.nodes import named
from et_engine.model.schema import HOST
from et_engine.model.trace import RankTrace

_NEEDS_RESULTS = re.compile(r"Optimizer\.step#|.*reducer::copy_bucket_to_grad")


class Needs(NamedTuple):
    """Dependencies that held nothing up: `thread` at `time` needed `partner` to reach `done`."""

    thread: Ints
    time: Ints
    partner: Ints
    done: Ints


class Collectives(NamedTuple):
    spans: Ints
    """The collectives that ran on worker threads, by id."""
    starts: HandOvers
    """A worker was idle until a call queued a collective."""
    waits: HandOvers
    """A thread was idle until a worker finished one."""
    awaited: Ints
    """The span that each of `waits` is for."""
    needs: Needs


def find_collectives(trace: RankTrace, threads: list[Thread], mains: list[int]) -> Collectives:
    """Those of the threads' window. `mains` has the thread that drives each file."""
    found = []
    for file in trace.table.files if is_span_name(trace).any() else ():
        own = [at for at, thread in enumerate(threads) if thread.root in file.ids]
        for main in set(own) & set(mains):
            events = {threads[at].track: threads[at].ids_of(HOST) for at in own}
            workers = WorkerSpans(trace, events, threads[main].track)
            if len(workers.spans):
                found.append(_links(workers, threads))
    return Collectives(
        joined(some.spans for some in found),
        HandOvers.joined([some.starts for some in found]),
        HandOvers.joined([some.waits for some in found]),
        joined(some.awaited for some in found),
        Needs(*(joined(some.needs[at] for some in found) for at in range(4))),
    )


def _links(workers: WorkerSpans, threads: list[Thread]) -> Collectives:
    index = np.full(len(workers.trace.table.tracks), NONE)
    index[[thread.track for thread in threads]] = np.arange(len(threads))
    worker, caller, queued = index[workers.worker], index[workers.caller], workers.queued
    free = np.where(np.diff(worker, prepend=NONE) == 0, np.roll(workers.end, 1), LONG_AGO)
    was_idle = queued > free
    starts = HandOvers(*(x[was_idle] for x in (worker, caller, free, queued)))
    needs = [[x[~was_idle] for x in (worker, workers.start, caller, queued)]]
    waits, awaited = [], []
    for track in workers.waiters:
        rows, since, time = workers.waits(track)
        waits.append(HandOvers(np.full(len(rows), index[track]), worker[rows], since, time))
        awaited.append(workers.spans[rows])
        rows, due = _due(workers, track, np.setdiff1d(workers.rows_of(track), rows), time)
        needs.append([np.full(len(rows), index[track]), due, worker[rows], workers.end[rows]])
    needed = Needs(*map(joined, zip(*needs, strict=True)))
    return Collectives(workers.spans, starts, HandOvers.joined(waits), joined(awaited), needed)


def _due(workers: WorkerSpans, track: int, rows: Ints, waited: Ints) -> tuple[Ints, Ints]:
    """A collective that held nothing up is due by the next wait or use of the gradients."""
    trace, ids = workers.trace, workers.events[track]
    uses = trace.col.start[ids[named(trace, ids, _NEEDS_RESULTS.match)]]
    moments = np.sort(np.append(waited, uses))
    due = np.searchsorted(moments, workers.end[rows])
    return rows[due < len(moments)], moments[due[due < len(moments)]]
