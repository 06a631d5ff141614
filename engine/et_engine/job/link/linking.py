"""Join Execution Traces to the Kineto traces of the same process.

The result has Kineto's tree, times and shapes, which are the ones to trust. An event takes the
arguments of an ET node only where these agree with its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.errors import TraceError
from et_engine.base.words import some
from et_engine.job.link.calls import LINKABLE
from et_engine.job.link.pairs import Pairs, pairs_of
from et_engine.job.link.shortfall import Shortfall, are_days_apart, shortfall
from et_engine.model.schema import Fit, Kind, among
from et_engine.model.table import RankTables
from et_engine.model.tracks import UNKNOWN_PID

_Choice = tuple[int, int]
"""Places among the traces and among the ETs."""


def link(
    traces: Sequence[RankTables], ets: Sequence[RankTables]
) -> tuple[list[RankTables], list[str]]:
    """One rank's traces, each linked to the ET that fits it if one does; and any warnings."""
    chosen = _choose(traces, ets)
    tables, warnings = list(traces), []
    for number, et in enumerate(ets):
        own = {at: pairs for (at, which), pairs in chosen.items() if which == number}
        if not own:
            warnings.append(
                f"{et.files[0].label} was left out: no Kineto trace has its ops, or another ET "
                "fits better. The times are not affected."
            )
            continue
        lack = shortfall(et, [(traces[at], pairs) for at, pairs in own.items()])
        warnings += lack.warnings
        is_borne = np.zeros(len(et.col.kind), np.bool_)
        for at, pairs in own.items():
            tables[at] = _joined(traces[at], et, pairs, is_borne)
        first = next(iter(own))
        tables[first] = _holding(tables[first], et, list(own.values()), lack)
    if chosen and (bare := [table.files[0].label for table in tables if table.kind != "linked"]):
        notes = (*tables[0].link_notes, f"no ET is of {some(bare)}")
        tables[0] = replace(tables[0], link_notes=notes)
    return tables, warnings


def _choose(traces: Sequence[RankTables], ets: Sequence[RankTables]) -> dict[_Choice, Pairs]:
    """At most one ET for each trace. An ET that has a trace's very calls goes to no look-alike."""
    found = {
        (at, which): pairs_of(traces[at], ets[which]) for at, which in _candidates(traces, ets)
    }
    fitting = {
        (at, which): pairs
        for (at, which), pairs in found.items()
        if len(pairs.event) and (pairs.method or not are_days_apart(traces[at], ets[which]))
    }
    if found and not fitting and all(_are_strangers(traces[a], ets[b]) for a, b in found):
        at, which = next(iter(found))
        raise TraceError(
            f"{ets[which].files[0].label} and {traces[at].files[0].label} are not from the same "
            "run: they have the same pid, but other ops.",
            "Open them one at a time.",
        )
    strongest = [
        max((pairs.method for (_, of), pairs in fitting.items() if of == which), default=0)
        for which in range(len(ets))
    ]

    def merit(choice: _Choice) -> tuple[int, int, int]:
        pairs = fitting[choice]
        return pairs.method, int((pairs.fit != Fit.OTHER).sum()), -abs(choice[0] - choice[1])

    chosen = {}
    for at in range(len(traces)):
        own = [c for c in fitting if c[0] == at and fitting[c].method == strongest[c[1]]]
        if own:
            best = max(own, key=merit)
            chosen[best] = fitting[best]
    return chosen


def _candidates(traces: Sequence[RankTables], ets: Sequence[RankTables]) -> list[_Choice]:
    """Those of one process. Where an ET has the steps of some traces, only these."""
    pids = [{t.pid for t in table.tracks if not t.is_stream} for table in traces]
    steps = [{step.step for step in table.steps} for table in traces]
    found = []
    for which, et in enumerate(ets):
        possible = {UNKNOWN_PID, *(track.pid for track in et.tracks)}
        own = [at for at in range(len(traces)) if pids[at] & possible]
        sharing = [at for at in own if any(step.step in steps[at] for step in et.steps)]
        found += [(at, which) for at in sharing or own]
    return found


def _are_strangers(kineto: RankTables, et: RankTables) -> bool:
    """Whether a shared pid must be chance, as between containers."""
    if are_days_apart(kineto, et):
        return True
    timed, described = (
        {table.names[code] for code in np.unique(table.col.name[table.col.kind == Kind.OP])}
        for table in (kineto, et)
    )
    return timed.isdisjoint(described) and not (kineto.steps and et.steps)


def _joined(kineto: RankTables, et: RankTables, pairs: Pairs, is_borne: Mask) -> RankTables:
    """`is_borne` marks the nodes whose ids an earlier trace bears, and is brought up to date."""

    def column(events: Ints, values: Ints, dtype: type) -> Ints:
        whole: Ints = np.full(len(kineto.col.kind), NONE, dtype)
        whole[events] = values
        return whole

    event, position = pairs.event, et.col.et_event[pairs.node]
    agrees, bears = pairs.fit == Fit.SAME, (pairs.source != NONE) & ~is_borne[pairs.source]
    is_borne[pairs.source[bears]] = True
    col = replace(
        kineto.col,
        source_id=column(event[bears], et.col.source_id[pairs.source[bears]], np.int64),
        et_event=column(event[agrees], position[agrees], np.int32),
        et_match=column(event, position, np.int32),
        et_fit=column(event, pairs.fit, np.int8),
    )
    roots: list[int | None] = [None] * len(kineto.tracks)
    for number, track in enumerate(et.tracks):  # Each goes to where most of its nodes went.
        linked_on = kineto.col.track[event[et.col.track[pairs.node] == number]]
        if len(linked_on) and track.root is not None:
            roots[np.bincount(linked_on).argmax()] = track.root
    tracks = [msgspec.structs.replace(t, root=r) for t, r in zip(kineto.tracks, roots, strict=True)]
    for track in tracks:
        col.source_id[track.id] = NONE if track.root is None else track.root
    return replace(kineto, kind="linked", col=col, tracks=tracks, et_details=et.et_details)


def _holding(table: RankTables, et: RankTables, found: list[Pairs], lack: Shortfall) -> RankTables:
    """`table` with what is said of the ET as a whole, which only one of its traces must say."""
    is_paired = np.zeros(len(et.col.kind), np.bool_)
    for pairs in found:
        is_paired[pairs.node] = is_paired[pairs.source[pairs.source != NONE]] = True
    total = int(among(et.col.kind, LINKABLE).sum()) + lack.missed
    return replace(
        table,
        files=[replace(table.files[0], entries=et.files[0].entries)],
        unlinked=(et,),
        link_counts=(int(is_paired.sum()), total),
        link_notes=tuple(lack.notes),
    )
