"""Compare like batches, and say which phase or which part of a step changed."""

from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.diff.sides import Side
from et_engine.analysis.steps.parts import ON_DEVICE, ON_HOST
from et_engine.model.phases import TRAIN

_NOTABLE = 0.01  # Of the step.
_MUCH = 0.25  # Of all the steps.


class PhaseChange(NamedTuple):
    """The mean of a phase's steps on each side."""

    phase: str
    a_ns: int
    b_ns: int
    change_ns: int


class PartChange(NamedTuple):
    """The mean of one part of the training steps, on the `host` or the `device`."""

    side: str
    part: str
    a_ns: int
    b_ns: int
    change_ns: int
    is_notable: bool


class GapChange(NamedTuple):
    """The usual time between two periods, in which a server schedules and samples."""

    a_ns: int
    b_ns: int
    change_ns: int
    with_step_a_ns: int
    with_step_b_ns: int
    """The mean step with its gap. A prefill has none."""
    percent: float
    """The change in that."""
    is_notable: bool


def match_batches(a: Side, b: Side) -> None:
    """Leave out steps until both sides have the same batches, in the same proportions.

    Else a run with fewer prefills, or fewer optimizer steps, would pass for a faster one. Two
    single steps that were asked for, and steps of which nothing is known, are compared as they are.
    """
    sides = a, b
    if a.scope.step is not None or any(side.steady["phase"].is_null().all() for side in sides):
        return
    of_a, of_b = (dict(side.steady.group_by("batch").agg("step").iter_rows()) for side in sides)
    shared = of_a.keys() & of_b.keys()
    if not shared:
        if any(side.steady["phase"].ne_missing(TRAIN).all() for side in sides):
            b.doubts.append("has no batch of a phase and size that A has")
        return
    for phase in sorted(_unmatched_phases(a, shared) & _unmatched_phases(b, shared)):
        b.doubts.append(f"has no {phase} batch of a size that A has")
    is_alike = len({len(of_a[batch]) / len(of_b[batch]) for batch in shared}) == 1
    for side, own, other in ((a, of_a, of_b), (b, of_b, of_a)):
        lone = [step for batch in own.keys() - shared for step in own[batch]]
        side.leave_out(lone, "batches that the other run lacks")
        spare = [s for batch in shared for s in _beyond(own[batch], len(other[batch]))]
        side.leave_out([] if is_alike else spare, "more of a batch than the other run has")


def _unmatched_phases(side: Side, shared: set[str]) -> set[str]:
    """The phases that take much of a side's time, and of which nothing would be compared."""
    period, is_shared = pl.col("period_ns"), pl.col("batch").is_in(shared)
    phases = side.steady.group_by("phase").agg(period.sum(), is_shared.any())
    lost = phases.filter(~pl.col("batch"), period > _MUCH * period.sum())
    return set(lost["phase"].drop_nulls()) - {TRAIN}


def _beyond(steps: list[int], most: int) -> list[int]:
    """Those left over when `most` are taken, evenly spread."""
    count = min(most, len(steps))
    kept = (2 * np.arange(count) + 1) * len(steps) // (2 * count)
    return [int(step) for step in np.delete(steps, kept)]


def phase_changes(a: Side, b: Side) -> list[PhaseChange]:
    """For each phase that both sides have, the largest change first."""
    before, after = (
        side.steady.drop_nulls(["phase", "period_ns"]).group_by("phase").agg(pl.mean("period_ns"))
        for side in (a, b)
    )
    found = [
        PhaseChange(phase, round(was), round(now), round(now) - round(was))
        for phase, was, now in before.join(after, "phase").rows()
    ]
    return sorted(found, key=lambda each: (-abs(each.change_ns), each.phase))


def gap_change(a: Side, b: Side) -> GapChange | None:
    """None unless both sides have steps with such a gap before them."""
    gaps, spent, steps = [], [], []
    for side in (a, b):
        usual = side.steady.select(pl.col("gap_ns").filter("has_gap").median()).item()
        if usual is None or not all(side.lengths):
            return None
        gaps.append(round(usual))
        spent.append(usual * side.steady["has_gap"].sum() / len(side.steady))
        steps.append(float(np.mean(side.lengths)))
    before, after = round(steps[0] + spent[0]), round(steps[1] + spent[1])
    is_notable = abs(spent[1] - spent[0]) > _NOTABLE * before
    percent = 100 * (after - before) / before
    return GapChange(gaps[0], gaps[1], gaps[1] - gaps[0], before, after, percent, is_notable)


def part_changes(a: Side, b: Side) -> list[PartChange]:
    """For each part that both sides' training steps have, the largest change first."""
    before, after = (s.steady.filter(phase=TRAIN).mean().row(0, named=True) for s in (a, b))
    found = []
    for side, keys in (("host", ON_HOST), ("device", ON_DEVICE)):
        for part, key in keys.items():
            if before[key] is not None and after[key] is not None:
                was, now = round(before[key]), round(after[key])
                is_notable = abs(now - was) > _NOTABLE * before["period_ns"]
                found.append(PartChange(side, part, was, now, now - was, is_notable))
    return sorted(found, key=lambda each: -abs(each.change_ns))
