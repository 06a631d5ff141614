"""Pair the events of one Kineto trace with the nodes of one Execution Trace."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.lazy import pl
from et_engine.job.link.calls import Calls, et_calls, timed_calls
from et_engine.job.link.fit import Judge
from et_engine.job.link.sequences import LEAST_SHARE, alignments, common
from et_engine.model.schema import Fit, Kind
from et_engine.model.table import RankTables
from et_engine.store.results import cached_frame

_MOST_ET_STEPS = 8
"""Tried for each timed step."""


class Method(IntEnum):
    """How pairs were found, from the weakest evidence to the strongest."""

    PIECEMEAL = 0  # by name and order, where much of the ET has no event
    ORDER = 1
    EXTERNAL_ID = 2
    RECORD_FUNCTION_ID = 3


@dataclass(frozen=True)
class Pairs:
    """Parallel columns, with a row for each event that has a counterpart."""

    method: Method
    event: Ints
    node: Ints
    """The counterpart. A node of another step can be that of one event in each timed step."""
    fit: Ints
    source: Ints
    """The node whose id the event bears, or NONE. No two events bear the same."""
    is_checked: Mask
    """Whether the node's inputs, if it has any, could be compared with the event's own."""


def pairs_of(kineto: RankTables, et: RankTables) -> Pairs:
    key = f"link {kineto.identity} {et.identity}"
    rows = cached_frame(kineto.location, key, lambda: _rows(kineto, et))
    columns = (rows[name].to_numpy() for name in ("event", "node", "fit", "source", "is_checked"))
    return Pairs(Method(rows["method"][0] if len(rows) else 0), *columns)


def are_other_steps(kineto: RankTables, et: RankTables) -> bool:
    """Whether both mark steps and share none. Their ids can then agree only by accident."""
    timed, described = ({each.step for each in table.steps} for table in (kineto, et))
    return bool(timed and described and timed.isdisjoint(described))


def _rows(kineto: RankTables, et: RankTables) -> pl.DataFrame:
    events, nodes = timed_calls(kineto), et_calls(et)
    codes = {name: code for code, name in enumerate(kineto.names)}
    in_kineto = np.array([codes.get(name, NONE) for name in et.names])
    nodes.rows = nodes.rows.with_columns(name=in_kineto[et.col.name[nodes.rows["node"].to_numpy()]])
    method, found = _one_to_one(events.rows, nodes.rows, kineto, et)
    judge = Judge(kineto, et, events, nodes)
    source = np.full(len(kineto.col.kind), NONE, np.int64)
    source[found["event"].to_numpy()] = found["node"].to_numpy()
    match = source.copy()
    if method is Method.PIECEMEAL or are_other_steps(kineto, et):
        _step_by_step(match, events, nodes, judge, kineto, et)
    match = np.where(match == NONE, source, match)
    event = np.flatnonzero(match != NONE)
    node = match[event]
    if method is Method.PIECEMEAL:
        firsts = np.unique(node, return_index=True)[1]
        source[event[firsts]] = node[firsts]
    columns = {"event": event, "node": node, "fit": judge.settled(event, node)}
    columns |= {"source": source[event], "method": np.full(len(event), method, np.int8)}
    return pl.DataFrame({**columns, "is_checked": judge.can_check(event, node)})


def _one_to_one(
    events: pl.DataFrame, nodes: pl.DataFrame, kineto: RankTables, et: RankTables
) -> tuple[Method, pl.DataFrame]:
    """Each `node` with the `event` of the same call, or else of one run of the same ops."""
    nothing = pl.DataFrame(schema={"event": pl.Int64, "node": pl.Int64})
    best, how, is_stretch = nothing, Method.PIECEMEAL, False
    if not are_other_steps(kineto, et):
        for method, key in (Method.RECORD_FUNCTION_ID, "rf_id"), (Method.EXTERNAL_ID, "external"):
            known = events.filter(pl.col(key) > 0).unique([key, "name"], keep="none")
            found = nodes.join(known, left_on=["rf_id", "name"], right_on=[key, "name"])
            found = found.unique("event", keep="none")
            if len(found) <= len(best):
                continue
            best, how = found, method
            if method is Method.RECORD_FUNCTION_ID:  # It counts on through a whole process.
                shared = len(nodes.join(known, left_on="rf_id", right_on=key, how="semi"))
                if len(found) >= LEAST_SHARE * shared:
                    return method, found
            is_stretch = len(found) >= LEAST_SHARE * len(events)
    if len(best) < 0.99 * len(nodes):
        found = _by_order(events, nodes, kineto, et)
        if len(found) > len(best):
            best, how, is_stretch = found, Method.ORDER, False
    if is_stretch or len(best) >= LEAST_SHARE * len(nodes):
        return how, best
    return Method.PIECEMEAL, nothing


@dataclass
class _Sequence:
    """One thread's ops in the order they began, without the steps."""

    ids: Ints
    names: Ints
    sequence: Ints


def _threads(rows: pl.DataFrame, key: str, sequence: str) -> list[_Sequence]:
    groups = rows.filter(~pl.col("is_step")).partition_by("track", maintain_order=True)
    return [
        _Sequence(*(g[column].fill_null(NONE).to_numpy() for column in (key, "name", sequence)))
        for g in sorted(groups, key=len, reverse=True)
    ]


def _by_order(
    events: pl.DataFrame, nodes: pl.DataFrame, kineto: RankTables, et: RankTables
) -> pl.DataFrame:
    """Find each ET thread's run of names within a Kineto thread, which may hold many iterations."""
    # Sorting by time instead would lose the order of ops that began in the same microsecond.
    hosts = _threads(events.sort("external", "event"), "event", "sequence")
    event, node = np.empty(0, np.int64), np.empty(0, np.int64)
    for thread in _threads(nodes, "node", "seq_id"):
        best = None
        for host in hosts:
            for own, other in alignments(thread.names, host.names):
                ids, numbers = host.ids[other], thread.sequence[own]
                agreeing = int(((numbers >= 0) & (numbers == host.sequence[other])).sum())
                # Failing all else, take the iteration nearest to the threads already linked.
                start = int(kineto.col.start[ids[0]])
                distance = abs(start - int(kineto.col.start[event[0]])) if len(event) else start
                is_free = ~np.isin(ids, event)
                score = int(is_free.sum()), agreeing, -distance
                if best is None or score > best[0]:
                    best = score, ids[is_free], thread.ids[own][is_free]
        if best:
            event, node = np.append(event, best[1]), np.append(node, best[2])
    # Steps were left out, as one side may lack them. They pair up through the ops within them.
    steps = pl.DataFrame(
        {
            "event": nearest(kineto.col.parent, kineto.col.kind == Kind.STEP, event),
            "node": nearest(et.col.parent, et.col.kind == Kind.STEP, node),
        }
    ).filter(pl.min_horizontal(pl.all()) >= 0)
    steps = steps.unique("event", keep="first", maintain_order=True).unique("node", keep="first")
    return pl.concat([pl.DataFrame({"event": event, "node": node}), steps])


def _step_by_step(
    match: Ints, events: Calls, nodes: Calls, judge: Judge, kineto: RankTables, et: RankTables
) -> None:
    """Give each timed step, in `match`, the nodes of the one ET step that fits it best.

    One step for all its ops, since tensor ids from two would not join up. Unless both files mark
    steps, each counts as one.
    """
    has_steps = bool(kineto.steps and et.steps)
    timed = _steps(events.rows.sort("external", "event"), "event", "sequence", has_steps)
    described = _steps(nodes.rows, "node", "seq_id", has_steps)

    def score(event: Ints, node: Ints) -> tuple[int, int]:
        return int((judge.fits(event, node) != Fit.OTHER).sum()), len(event)

    for at, (mark, hosts) in enumerate(timed):
        ids = np.concatenate([host.ids for host in hosts])
        event = ids[match[ids] != NONE]
        best = score(event, match[event])
        for turn in range(at, at + min(len(described), _MOST_ET_STEPS)):
            if best[0] == len(ids):
                break
            et_mark, threads = described[turn % len(described)]
            event, node = _laid_over(threads, hosts)
            if (found := score(event, node)) > best:
                best, match[ids] = found, NONE
                match[event], match[mark] = node, et_mark[0] if len(et_mark) else NONE


def _steps(
    rows: pl.DataFrame, key: str, sequence: str, has_steps: bool
) -> list[tuple[Ints, list[_Sequence]]]:
    """Each step that has ops: the ids of the annotations that mark it, and its threads."""
    groups = [rows.filter(~pl.col("is_step"))]
    if has_steps:
        groups = rows.filter(pl.col("step") != NONE).partition_by("step", maintain_order=True)
    found = ((g.filter("is_step")[key].to_numpy(), _threads(g, key, sequence)) for g in groups)
    return [(marks, threads) for marks, threads in found if threads]


def _laid_over(threads: list[_Sequence], hosts: list[_Sequence]) -> tuple[Ints, Ints]:
    """Events and nodes, with each ET thread on the Kineto thread that has most of its ops."""
    events, nodes, free = [], [], list(hosts)
    for thread in threads[: len(hosts)]:
        places = [common(thread.names, host.names) for host in free]
        best = max(range(len(free)), key=lambda at: len(places[at][0]))
        own, other = places[best]
        nodes.append(thread.ids[own])
        events.append((free.pop(best) if len(own) else free[best]).ids[other])
    return np.concatenate(events), np.concatenate(nodes)
