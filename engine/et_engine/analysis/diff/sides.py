"""Each side of a comparison: its steady steps, and what it ran on."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np
import polars as pl

from et_engine.analysis.diff.doubts import doubts_about_files, lost_kernels
from et_engine.analysis.noise import ENOUGH_STEPS, margin
from et_engine.analysis.steps.parts import ON_DEVICE, ON_HOST, step_parts
from et_engine.analysis.steps.table import gaps
from et_engine.base.progress import Progress, silent
from et_engine.base.words import spell
from et_engine.job.across import across, split
from et_engine.job.job import Job
from et_engine.model.phases import TRAIN, work_of_steps
from et_engine.model.place import RankPlace
from et_engine.model.scope import Scope
from et_engine.model.serving import PREFILL
from et_engine.model.trace import RankTrace
from et_engine.model.tracks import StepsBy

T = TypeVar("T")
P = ParamSpec("P")

_WARM_UP = 1.5
"""A leading step is warm-up if it takes this many times as long as the later ones."""
_STEPS_BY = "steps by"
_PARTS = (*ON_HOST.values(), *ON_DEVICE.values())
_AFTER_A_LULL = (None, PREFILL, "idle")
"""Before a step of these phases, a server may only be waiting for requests."""
_LARGE = 1.25
"""A step this many times as long as the other is never put down to noise."""


class Side:
    """A scope of a job, seen as samples: its steady steps, or else itself.

    Making one takes a pass over its ranks, and refuses a scope that does not exist.
    """

    def __init__(self, job: Job, scope: Scope, progress: Progress = silent) -> None:
        self.job, self.scope = job, scope
        self.ranks = [part.files.place.rank for part in split(job, scope)]
        outlines = [each for _, each in self.across(progress, _outline, scope.instance)]
        self.has_times = all(each.has_times for each in outlines)
        self.steps = _mean_steps([step for each in outlines for step in each.steps])
        """Each `step` in scope, its mean `period_ns` over ranks, and `why` it does not count."""
        steady = self.steady
        self.steady_steps: list[int] = steady["step"].to_list()
        """The numbers of those that count, ascending. Empty if the scope is no set of steps."""
        self.lengths: list[float] = []
        """The length of each sample in nanoseconds; none if the trace has no times."""
        if self.has_times:
            spans = [each.span_ns for each in outlines if each.span_ns is not None]
            self.lengths = steady["period_ns"].to_list() or [sum(spans) / len(spans)]
        self.setting = _merged([each.setting for each in outlines])
        """How it was run and recorded, with every value that its ranks have."""
        self.setting["measured over"] = "steps" if self.steady_steps else "the whole span"
        self._part = outlines[0].part
        lost = (each.lost for each in outlines if each.lost)
        self.doubts = [*doubts_about_files(job, self.ranks), *lost][:1]
        """Why its length cannot be relied on, as a clause that follows its name."""
        if not self.has_times:
            self.doubts.append("has no times")
        elif len(self.steps) and not self.steps["is_finished"].any():
            self.doubts.append("has no finished step")
        elif not all(self.lengths):
            self.doubts.append("has a step of no length" if self.steady_steps else "has no length")
        stepless = [rank for rank, each in zip(self.ranks, outlines, strict=True) if not each.steps]
        if stepless and self.steady_steps:
            job.warn(f"The step leaves out {spell('rank', stepless)}, where no step is marked.")

    @property
    def steady(self) -> pl.DataFrame:
        """The rows of `steps` that count."""
        return self.steps.filter(pl.col("why").is_null())

    def leave_out(self, numbers: list[int], why: str) -> None:
        """Let these of the steady steps count no more."""
        reason = pl.when(pl.col("step").is_in(numbers)).then(pl.lit(why)).otherwise("why")
        self.steps = self.steps.with_columns(why=reason)
        self.steady_steps = self.steady["step"].to_list()
        self.lengths = self.steady["period_ns"].to_list() if self.has_times else []

    def spread(self) -> tuple[int, float]:
        """How many samples it has, and their variance among those of one batch."""
        count = len(self.lengths)
        if not self.steady_steps:
            return count, 0.0
        period = pl.col("period_ns")
        squares = self.steady.select(((period - period.mean().over("batch")) ** 2).sum()).item()
        freedom = count - self.steady["batch"].n_unique()
        return (count, squares / freedom) if freedom else (1, 0.0)

    def across(
        self,
        progress: Progress,
        function: Callable[Concatenate[RankTrace, Scope, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Iterator[tuple[RankPlace, T]]:
        """`across` for this side. The app's panes share the job, so progress is not set on it."""
        for done, answer in enumerate(across(self.job, self.scope, function, *args, **kwargs), 1):
            progress("adding up ranks", done, len(self.ranks))
            yield answer

    def describe(self) -> str:
        """Such as `train.json.gz, rank 3, steps 2 to 4`."""
        words = [self.job.label]
        if len(self.job.ranks) > 1 or self.scope.rank is not None:
            words.append(spell("rank", self.ranks))
        words.append(spell("step", self.steady_steps) if self.steady_steps else self._part)
        return ", ".join(words)


class StepChange(NamedTuple):
    """The mean step of each side; with no steps, the whole span."""

    a_ns: int
    b_ns: int
    change_ns: int
    percent: float | None
    noise_ns: int | None
    """How far chance could move the mean, one time in twenty. None with a single step."""
    too_few_steps: bool
    """Whether it would take more steps to tell this change from noise."""

    @property
    def within_noise(self) -> bool:
        if self.too_few_steps or self.noise_ns is None:
            return False
        return abs(self.change_ns) <= self.noise_ns


def step_change(a: Side, b: Side) -> StepChange | None:
    """None unless both have times."""
    if not (a.lengths and b.lengths):
        return None
    before, after = (round(float(np.mean(side.lengths))) for side in (a, b))
    noise = margin(a.spread(), b.spread())
    percent = 100 * (after - before) / before if before else None
    change = after - before
    if noise is None:
        return StepChange(before, after, change, percent, None, too_few_steps=True)
    is_few = min(len(a.lengths), len(b.lengths)) < ENOUGH_STEPS
    is_large = max(before, after) > _LARGE * min(before, after)
    too_few = 0 < abs(change) <= round(noise) and (is_few or is_large)
    return StepChange(before, after, change, percent, round(noise), too_few)


def cannot_judge(a: Side, b: Side) -> list[str]:
    """Why a gate must neither pass nor fail the two, as clauses. Empty if it can judge."""
    found = [f"{name} {doubt}" for name, side in (("A", a), ("B", b)) for doubt in side.doubts]
    by_a, by_b = (side.setting.get(_STEPS_BY) for side in (a, b))
    if bool(a.steady_steps) != bool(b.steady_steps):
        found.append(f"only {'A' if a.steady_steps else 'B'} has steps, so there is no like pair")
    elif by_a != by_b:
        found.append(f"the steps of A were found by {by_a} and those of B by {by_b}")
    return found


def left_out(a: Side, b: Side) -> list[str]:
    """A sentence for each reason that steps of a side do not count."""
    return [
        f"Left out of {letter} as {why}: {spell('step', steps['step'].to_list())}".removesuffix(".")
        + "."
        for letter, side in (("A", a), ("B", b))
        for (why,), steps in side.steps.drop_nulls("why").group_by("why", maintain_order=True)
    ]


def unlike(a: Side, b: Side) -> list[dict[str, str]]:
    """What differs in how the two were run or recorded: `what`, `a` and `b`."""
    of_a, of_b = dict(a.setting), b.setting
    if a.scope.rank != b.scope.rank or len(a.ranks) > 1 or len(b.ranks) > 1:
        of_a.pop("rank", None)  # Those ranks were asked for.
    return [
        {"what": what, "a": value, "b": of_b[what]}
        for what, value in of_a.items()
        if of_b.get(what, value) != value
    ]


class _StepLength(NamedTuple):
    step: int
    period_ns: int | None
    is_finished: bool
    batch: str
    """Equal for steps whose lengths can be compared."""
    phase: str | None
    has_gap: bool
    """Whether the time before it is the program's own work."""
    gap_ns: int | None
    parts: tuple[int | None, ...]
    """Its `_PARTS`."""


class _RankOutline(NamedTuple):
    """What a side needs of one rank, before any row is added up."""

    has_times: bool
    steps: list[_StepLength]
    span_ns: int | None
    """The length of the scope, if it has times and no steps."""
    setting: dict[str, str]
    part: str
    """The scope in words, less its rank."""
    lost: str | None


def _outline(trace: RankTrace, scope: Scope, instance_in_job: int) -> _RankOutline:
    steps, span = _step_lengths(trace, scope), None
    if trace.has_times and not steps:
        start, end = scope.window(trace)
        span = end - start
    part = replace(scope, rank=None, instance=instance_in_job).describe(trace)
    setting = _setting(trace)
    if steps:
        setting[_STEPS_BY] = trace.table.steps[0].found_by
    return _RankOutline(trace.has_times, steps, span, setting, part, lost_kernels(trace, scope))


def _step_lengths(trace: RankTrace, scope: Scope) -> list[_StepLength]:
    """The steps of a rank's scope. This is the one place where a diff reads their lengths."""
    if scope.node is not None or scope.annotation is not None:
        return []
    work, parts = work_of_steps(trace), step_parts(trace).select(_PARTS).rows()
    before, found = trace.steps.select(gaps(trace))["exposed_gap_ns"], []
    for step, gap, times in zip(trace.table.steps, before, parts, strict=True):
        own = work[step.step]
        if scope.step in (None, step.step) and scope.phase in (None, own.phase):
            # The profiler's training steps hold the whole loop, and only it runs between them.
            is_whole_loop = own.phase == TRAIN and step.found_by is StepsBy.PROFILER
            has_gap = own.phase not in _AFTER_A_LULL and not is_whole_loop
            length = step.step, step.period_ns, step.is_finished
            found.append(_StepLength(*length, str(own), own.phase, has_gap, gap, times))
    return found


def _mean_steps(of_ranks: list[_StepLength]) -> pl.DataFrame:
    schema = {"step": int, "period_ns": int, "is_finished": bool, "batch": str, "phase": str}
    schema |= {"has_gap": bool, "gap_ns": int}
    rows = [(*each[:-1], *each.parts) for each in of_ranks]
    steps = (
        pl.DataFrame(rows, schema | dict.fromkeys(_PARTS, int), orient="row")
        .group_by("step")
        .agg(
            pl.mean("period_ns", "gap_ns", *_PARTS),
            pl.all("is_finished", "has_gap"),
            pl.first("batch", "phase"),
        )
        .sort("step")
    )
    return steps.with_columns(why=pl.Series(_why_left_out(steps), dtype=pl.String))


def _merged(settings: list[dict[str, str]]) -> dict[str, str]:
    values: dict[str, set[str]] = defaultdict(set)
    for setting in settings:
        for what, value in setting.items():
            values[what].add(value)
    return {what: ", ".join(sorted(found)) for what, found in values.items()}


def _why_left_out(steps: pl.DataFrame) -> list[str | None]:
    """With no finished step, the unfinished are all that there is to show."""
    if not steps["is_finished"].any():
        return [None] * len(steps)
    reasons = [None if is_finished else "unfinished" for is_finished in steps["is_finished"]]
    finished = steps.with_row_index().filter("is_finished")
    lengths, batches = finished["period_ns"].fill_null(0).to_numpy(), finished["batch"].to_numpy()
    for at in range(len(finished) // 2):
        later = lengths[at + 1 :][batches[at + 1 :] == batches[at]]
        if not len(later) or lengths[at] <= _WARM_UP * np.median(later):
            break
        reasons[finished["index"][at]] = "warm-up"
    return reasons


def _setting(trace: RankTrace) -> dict[str, str]:
    """What a rank's file does not record is left out."""
    stated = trace.metadata
    is_profile = bool(stated.options)  # An Execution Trace does not say what it ran on.
    devices = ", ".join(sorted({device.name for device in stated.devices} - {""}))
    has_gpu = any(track.is_stream for track in trace.table.tracks)
    setting = {
        "profiler": stated.profiler if is_profile else None,
        "device": (devices if has_gpu else "CPU") if is_profile else None,
        "world size": stated.world_size or (1 if is_profile else None),
        "rank": stated.rank,
        "backend": stated.backend,
        **stated.versions,
        # Each of these adds host time of its own.
        **{option: "on" if is_on else "off" for option, is_on in stated.options.items()},
    }
    return {what: str(value) for what, value in setting.items() if value not in (None, "")}
