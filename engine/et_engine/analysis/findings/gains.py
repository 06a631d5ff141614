"""What each finding's change would buy, from the graph of the scope or of its typical steps."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from et_engine.analysis.critical_path.traced import TracedPath
from et_engine.analysis.findings.case import Case
from et_engine.analysis.findings.change import Fix
from et_engine.analysis.findings.finding import Finding, Gain, Outlook
from et_engine.analysis.findings.model import Model, rank_model
from et_engine.arrays.types import NONE
from et_engine.base.words import spell
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

MOST_NODES = 100_000
"""A graph takes about 160 bytes a node. A whole trace with more than this is sampled."""
MOST_STEPS = 3
LARGEST_STEP = 500_000
"""In nodes. One step is the least that can stand for a trace."""
TOGETHER = 3
_LOOP_SHARE = 0.5  # Of the window, in steps, for a gain to be put as the mean step's.
_FEWEST_SHARE = 0.2  # Of its due part of a change, for the sample to stand for the trace.
_LEAST_LOCAL_SHARE = 0.02
_TOO_LONG = (
    "This trace is too long to work gains out whole, and has no step that could stand for it. "
    "Choose a part with --step, --annotation or --node."
)


class Placed(NamedTuple):
    """A finding with the rank that its node is in, and its change in every rank that has it."""

    trace: RankTrace
    finding: Finding
    fix: Fix

    @staticmethod
    def in_rank(trace: RankTrace, finding: Finding) -> "Placed":
        return Placed(trace, finding, {trace.rank: finding.change} if finding.change else {})


class Graphs(NamedTuple):
    """Where the models come from."""

    of_step: Callable[[int | None], Model]
    """None stands for the scope itself."""
    nodes: int
    """In all the ranks that a model has."""
    note: str = ""


class _Period(NamedTuple):
    ns: int
    step: int


def rank_graphs(case: Case) -> Graphs:
    def of_step(step: int | None) -> Model:
        if step is None:
            return rank_model(case.trace, case.path, case.scope.step is not None)
        # Not the cached path, which would keep its graph.
        return rank_model(case.trace, TracedPath(case.trace, Scope(step=step)), True)

    return Graphs(of_step, len(case.trace))


class Gains:
    """A gain is never above the cost, though a change may take out time that is no part of it.

    `case` gives the scope and its steps, and `length` is the time that is judged.
    """

    def __init__(self, case: Case, length: int, graphs: Graphs) -> None:
        self._case, self._length, self._graphs = case, length, graphs
        scope = case.scope
        has_steps = (scope.step, scope.node, scope.annotation) == (None, None, None)
        self._periods = _whole_steps(case) if has_steps else []
        self._in_steps = min(length, sum(each.ns for each in self._periods))
        self._is_sampled = has_steps and graphs.nodes > MOST_NODES
        self._models: dict[int | None, Model] = {}
        self._local: dict[Finding, int] = {}

    def of(self, placed: Placed) -> Gain | None:
        trace, finding, fix = placed
        if (change := finding.change) is None:
            return None
        if not self._is_sampled:
            gain = min(finding.cost_ns, self._model(None).gain([fix]))
            return self._put(gain, 0 if change.is_once else self._share_in_steps([fix]))
        due = finding.cost_ns * (1 - change.factor)
        held = sum(self._model(step).removed(fix) for step in self._sample) * self._scale
        # A rank's lateness is no measure of the work that it would shed.
        is_in_sample = change.like_median or held >= max(1, _FEWEST_SHARE * due)
        if self._sample and is_in_sample and not change.is_once:
            # The rest of it is in steps that have more than those of the sample, or in no step.
            seen = 1 if change.like_median else min(1, held / max(1, due))
            gain = min(finding.cost_ns, round(self._sampled([fix]) / seen))
            return self._put(gain, max(seen, self._in_steps / self._length))
        # It is rare, so the place of its worst instance stands for the others.
        model = self._around(trace, finding.node)
        if model is None or (removed := model.removed(fix)) < max(1, _LEAST_LOCAL_SHARE * due):
            return None
        self._local[finding] = gain = round(due * min(1, model.gain([fix]) / removed))
        is_in_loop = not change.is_once and trace.col.step[finding.node] != NONE
        return self._put(gain, 1 if is_in_loop else 0)

    def outlook(self, ranked: Sequence[tuple[Placed, Gain | None]]) -> Outlook:
        """The gain of the first few together, and what all the gains rest on."""
        first = [(each, gain) for each, gain in ranked[:TOGETHER] if gain and gain.gain_ns]
        basis = self._basis() if any(each.fix for each, _ in ranked) else None
        if len(first) < 2:
            return Outlook(basis=basis)
        fixes = [each.fix for each, _ in first if each.finding not in self._local]
        if self._is_sampled:
            # Rare ones may well be one thing under two names, such as start-up and warm-up.
            rare = max(self._local.get(each.finding, 0) for each, _ in first)
            in_steps = self._sampled(fixes)
            gain = max(first[0][1].gain_ns, in_steps + rare)
            share = max(in_steps / gain, self._in_steps / self._length)
        else:
            gain, share = self._model(None).gain(fixes), self._share_in_steps(fixes)
        most = min(self._length, sum(each.finding.cost_ns for each, _ in first))
        gain = max(first[0][1].gain_ns, min(gain, most))
        if any(each.of == self._name for _, each in first):
            share = 0
        return Outlook(len(first), *self._put(gain, share), basis)

    def _basis(self) -> str | None:
        sampled = ""
        if self._is_sampled and self._sample:
            steps, count = spell("step", sorted(self._sample)), len(self._periods)
            if len(self._sample) < count:
                sampled = f"Gains come from {steps}, scaled to all {count:,} steps."
        elif self._is_sampled:
            sampled = _TOO_LONG
        return f"{sampled} {self._graphs.note}".strip() or None

    def _put(self, gain: int, share_in_steps: float) -> Gain:
        """As the mean step's, if the trace is mostly steps and the gain mostly in them."""
        length, count = self._length, len(self._periods)
        if min(share_in_steps, self._in_steps / length) < _LOOP_SHARE:
            return Gain(gain, self._name, length, length - gain)
        after = max(0, self._in_steps - round(gain * share_in_steps))
        name = "step" if count == 1 else "mean step"
        return Gain(gain, name, self._in_steps // count, after // count)

    @cached_property
    def _name(self) -> str:
        scope = self._case.scope
        return "trace" if scope.is_whole else "step" if scope.steps(self._case.trace) else "scope"

    def _model(self, step: int | None) -> Model:
        if step not in self._models:
            self._models[step] = self._graphs.of_step(step)
        return self._models[step]

    def _share_in_steps(self, fixes: Sequence[Fix]) -> float:
        if not self._periods:
            return 0
        whole, steps = self._model(None), [each.step for each in self._periods]
        inside = sum(whole.removed(fix, steps) for fix in fixes)
        return inside / max(1, sum(whole.removed(fix) for fix in fixes))

    @cached_property
    def _step_nodes(self) -> int:
        return self._graphs.nodes // max(1, len(self._case.trace.steps))

    @cached_property
    def _sample(self) -> list[int]:
        """Steps spread evenly from the short to the long; the median, if there is room for one."""
        if not self._periods or self._step_nodes > LARGEST_STEP:
            return []
        room = max(1, MOST_NODES // max(1, self._step_nodes))
        count, periods = min(len(self._periods), MOST_STEPS, room), sorted(self._periods)
        return [
            periods[((2 * at + 1) * len(periods) - 1) // (2 * count)].step for at in range(count)
        ]

    @cached_property
    def _scale(self) -> float:
        """From the sample to all steps. By their count, as a warm-up's extra time is its own."""
        return len(self._periods) / max(1, len(self._sample))

    def _sampled(self, fixes: Sequence[Fix]) -> int:
        gain = sum(self._model(step).gain(fixes) for step in self._sample)
        return min(self._in_steps, round(gain * self._scale))

    def _around(self, trace: RankTrace, node: int) -> Model | None:
        step = int(trace.col.step[node])
        if step != NONE and self._step_nodes <= LARGEST_STEP:
            return self._model(step)
        if trace.col.size[node] > LARGEST_STEP:
            return None
        return rank_model(trace, TracedPath(trace, Scope(node=node)), False)


def _whole_steps(case: Case) -> list[_Period]:
    """The scope's finished steps of which nothing is unknown."""
    steps = case.trace.steps.filter("is_finished")
    ns, step, start = (steps[key].to_numpy() for key in ("period_ns", "step", "period_start_ns"))
    is_whole = (ns > 0) & (case.unrecorded_or_missing.during(start, start + ns) == 0)
    if case.scope.phase:
        is_whole &= (start >= case.start) & (start < case.end)
    return [_Period(*row) for row in np.column_stack((ns, step))[is_whole].tolist()]
