"""Why an ET describes less than all the timed ops, and whether that is worth a warning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base import units
from et_engine.base.words import spell
from et_engine.job.link.pairs import Method, Pairs, are_other_steps
from et_engine.job.link.sequences import LEAST_SHARE
from et_engine.model.schema import Fit, Kind
from et_engine.model.table import RankTables

_MOST_SECONDS_APART = 48 * 3600  # An ET's `time` is local, and names no zone.
_YEAR_2001 = 10**9
_LEAST_TAIL = 0.02
"""A step's last few ops, such as reading the loss, often come after the observer is stopped."""
_STRAY_NODES = 4
"""At its very end, an ET can hold what the observer itself called as it failed."""

_Linked = Sequence[tuple[RankTables, Pairs]]


@dataclass
class Shortfall:
    notes: list[str] = field(default_factory=list)
    """Clauses that explain the share of timed ops with an ET node."""
    warnings: list[str] = field(default_factory=list)
    missed: int = 0
    """The ops of its last step that the ET lacks because it stopped."""


def shortfall(et: RankTables, linked: _Linked) -> Shortfall:
    """`linked` has each trace that the ET was given to."""
    found, label = Shortfall(), et.files[0].label
    by_id = all(pairs.method >= Method.EXTERNAL_ID for _, pairs in linked)
    other_steps = all(are_other_steps(kineto, et) for kineto, _ in linked)
    ops = sum(int((kineto.col.kind == Kind.OP).sum()) for kineto, _ in linked)
    fit = np.concatenate([p.fit[k.col.kind[p.event] == Kind.OP] for k, p in linked])
    described = _steps([step.step for step in et.steps])
    share = f"only {units.share(len(fit) / max(ops, 1))} of the timed ops are in it"

    if other_steps:
        found.notes.append(f"the ET is of {described}")
    found.missed = _missed(et, linked)
    is_loose = other_steps or any(pairs.method is Method.PIECEMEAL for _, pairs in linked)
    if found.missed:
        where = f" in step {et.steps[-1].step}" if et.steps else ""
        found.notes.append(f"the ET stopped early{where}")
        found.warnings.append(f"{label} stopped early{where}, so {share}.")
    elif len(fit) < LEAST_SHARE * ops and is_loose:
        found.notes.append("the ET has other ops than were timed")
        found.warnings.append(
            f"{label} has other ops than were timed, as after a recompile or in another run: "
            f"{share}. The rest have their times and their own shapes."
        )
    elif len(fit) < LEAST_SHARE * ops:
        found.notes.append(f"the ET covers only {described if et.steps else 'part of the time'}")

    if by_id and (fit == Fit.OTHER).sum() > (1 - LEAST_SHARE) * len(fit):
        found.warnings.append(
            f"{label} has other shapes than the timed ops with the same ids, so it may be of "
            "another run. Those ops keep their own."
        )
    if not by_id:
        found.warnings += _unchecked(et, linked, other_steps)
    if any(are_days_apart(kineto, et) for kineto, _ in linked):
        found.warnings.append(f"{label} is dated days from the timed ops: it may be another run's.")
    return found


def are_days_apart(kineto: RankTables, et: RankTables) -> bool:
    """Whether both files say when they were recorded, and that is not around the same day."""
    try:
        stated = datetime.fromisoformat(et.files[0].metadata.date or "")
    except ValueError:
        return False
    timed = (kineto.files[0].metadata.base_ns + int(kineto.col.start[0])) / 1e9
    apart = abs(stated.replace(tzinfo=UTC).timestamp() - timed)
    return timed > _YEAR_2001 and apart > _MOST_SECONDS_APART


def _unchecked(et: RankTables, linked: _Linked, other_steps: bool) -> list[str]:
    """A warning, if shapes that may be another iteration's had nothing to be compared with."""
    fit = np.concatenate([pairs.fit[~pairs.is_checked] for _, pairs in linked])
    paired = sum(len(pairs.event) for _, pairs in linked)
    if len(fit) <= (1 - LEAST_SHARE) * paired:  # Even with `record_shapes`, a few ops have none.
        return []
    how = "shapes may be from another iteration than the times"
    if other_steps:
        timed = _steps([step.step for kineto, _ in linked for step in kineto.steps])
        how = f"times are from {timed}, and shapes from {_steps([s.step for s in et.steps])}"
    varying = int((fit == Fit.OTHER).sum())
    unknown = f" Those of {varying:,} ops vary between steps, and are unknown." if varying else ""
    return [
        f"{et.files[0].label} was linked by name and order to a trace with no shapes: {how}."
        f"{unknown} Profile with record_shapes=True to be sure of them."
    ]


def _missed(et: RankTables, linked: _Linked) -> int:
    """How many ops come after the ET's end, in the timed step that has fewest of them."""
    ops = np.flatnonzero(et.col.kind == Kind.OP)
    if et.steps:
        sizes = [int((et.col.step[ops] == step.step).sum()) for step in et.steps[-2:]]
        if len(sizes) > 1 and sizes[1] >= sizes[0]:
            return 0
        ops = ops[et.col.step[ops] == et.steps[-1].step]
    ops = ops[np.argsort(et.col.source_id[ops])]
    tails = [tail for kineto, pairs in linked for tail in _tails(kineto, pairs, ops, et)]
    missed = min(tails, default=0)
    return missed if missed > max(_STRAY_NODES, _LEAST_TAIL * len(ops)) else 0


def _tails(kineto: RankTables, pairs: Pairs, ops: Ints, et: RankTables) -> list[int]:
    """For each timed step that begins as the ET's last `ops` do, the ops that follow them."""
    col, is_last = kineto.col, np.zeros(len(et.col.kind), np.bool_)
    is_last[ops] = True
    event, node = pairs.event[is_last[pairs.node]], pairs.node[is_last[pairs.node]]
    timed = np.flatnonzero(col.kind == Kind.OP)
    if not et.steps and (kineto.steps or pairs.method < Method.EXTERNAL_ID):
        return []  # Nothing says where it was meant to end.
    tails = []
    for step in np.unique(col.step[event]).tolist():
        within = col.step[event] == step
        if step == NONE and kineto.steps:
            continue
        starts, paired = col.start[timed[col.step[timed] == step]], col.start[event[within]]
        is_whole = np.isin(ops[-_STRAY_NODES:], node[within]).any()
        is_start = len(paired) >= LEAST_SHARE * (starts <= paired.max()).sum()
        tails.append(int((starts > paired.max()).sum()) if is_whole and is_start else 0)
    return tails


def _steps(numbers: list[int]) -> str:
    return spell("step", sorted(set(numbers)))
