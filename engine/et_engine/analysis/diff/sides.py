"""Each side of a comparison: its steady steps, and what it ran on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.noise import ENOUGH_STEPS, margin
from et_engine.analysis.roofline.peaks import devices_of
from et_engine.arrays.types import NONE, Ints
from et_engine.base.words import spell
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_WARM_UP = 1.5
"""A leading step is warm-up if it takes this many times as long as the later ones."""
_LARGE = 1.25
"""A step this many times as long as the other is never put down to noise."""
_VERSIONS = {
    "cuda_runtime_version": "CUDA runtime",
    "cuda_driver_version": "CUDA driver",
    "cupti_version": "CUPTI",
    "hip_runtime_version": "HIP runtime",
    "hip_driver_version": "HIP driver",
    "roctracer_version": "roctracer",
}
_OPTIONS = ("with_stack", "record_shapes", "profile_memory", "with_modules")


@dataclass(frozen=True, eq=False)
class Side:
    """A scope of a trace, seen as samples: its steady steps on each rank, or else itself."""

    trace: RankTrace
    scope: Scope

    @cached_property
    def ranks(self) -> list[int]:
        if self.scope.node is not None or self.scope.annotation is not None:
            return [self.scope.one_rank(self.trace).rank or 0]
        return self.trace.ranks if self.scope.rank is None else [self.scope.rank]

    @cached_property
    def steps(self) -> pl.DataFrame:
        """The steps in scope: `step`, the `ranks` that have it, their mean `dur_ns`, and `why`.

        `why` is null for a step that counts. Empty if the scope is no set of steps.
        """
        scope, steps = self.scope, self.trace.steps
        steps = steps.filter(pl.col("rank").is_in(self.ranks))
        if scope.step is not None:
            steps = steps.filter(step=scope.step)
        if scope.node is not None or scope.annotation is not None:
            steps = steps.clear()
        steps = (
            steps.with_columns(size=self.trace.col.size[steps["id"].to_numpy()])
            .group_by("step")
            .agg(pl.mean("dur_ns", "size"), ranks=pl.len())
            .sort("step")
        )
        reasons = _why_left_out(steps["dur_ns"].fill_null(0).to_list(), steps["size"].to_list())
        return steps.drop("size").with_columns(why=pl.Series(reasons, dtype=pl.String))

    @cached_property
    def steady(self) -> pl.DataFrame:
        """The rows of `steps` that count."""
        return self.steps.filter(pl.col("why").is_null())

    @property
    def weights(self) -> Ints:
        """For each sample, how many ranks its sums are to be divided among."""
        return self.steady["ranks"].to_numpy() if len(self.steady) else np.array([len(self.ranks)])

    def sample_of(self, ids: Ints) -> Ints:
        """The sample that each node of the scope is in, or NONE."""
        if self.steady.is_empty():
            return np.zeros(len(ids), np.int64)
        numbers, steps = self.steady["step"].to_numpy(), self.trace.col.step[ids]
        at = np.searchsorted(numbers, steps).clip(max=len(numbers) - 1)
        return np.where(numbers[at] == steps, at, NONE)

    @cached_property
    def lengths(self) -> list[float]:
        """The length of each sample in nanoseconds; none if the trace has no times."""
        if not self.trace.has_times:
            return []
        if len(self.steady):
            return self.steady["dur_ns"].to_list()
        scopes = [Scope(rank=rank) for rank in self.ranks] if self.scope.is_whole else [self.scope]
        windows = [scope.window(self.trace) for scope in scopes]
        return [sum(end - start for start, end in windows) / len(windows)]

    def describe(self) -> str:
        """Such as `train.json.gz, rank 3, steps 2 to 4`."""
        words = [self.trace.label]
        if len(self.trace.ranks) > 1 or self.scope.rank is not None:
            words.append(spell("rank", self.ranks))
        if len(self.steady):
            return ", ".join([*words, spell("step", self.steady["step"].to_list())])
        part = replace(self.scope, rank=None)
        return ", ".join([*words, part.describe(self.trace)])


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
    noise = margin(
        *((len(x), float(np.var(x, ddof=int(len(x) > 1)))) for x in (a.lengths, b.lengths))
    )
    percent = 100 * (after - before) / before if before else None
    change = after - before
    if noise is None:
        return StepChange(before, after, change, percent, None, too_few_steps=True)
    is_few = min(len(a.lengths), len(b.lengths)) < ENOUGH_STEPS
    is_large = max(before, after) > _LARGE * min(before, after)
    too_few = 0 < abs(change) <= round(noise) and (is_few or is_large)
    return StepChange(before, after, change, percent, round(noise), too_few)


def left_out(a: Side, b: Side) -> list[str]:
    """A sentence for each reason that steps of a side do not count."""
    return [
        f"Left out of {letter} as {why}: {spell('step', steps['step'].to_list())}."
        for letter, side in (("A", a), ("B", b))
        for (why,), steps in side.steps.drop_nulls("why").group_by("why", maintain_order=True)
    ]


def unlike(a: Side, b: Side) -> list[dict[str, str]]:
    """What differs in how the two were run or recorded: `what`, `a` and `b`."""
    of_a, of_b = _setting(a), _setting(b)
    if a.scope.rank != b.scope.rank or len(a.ranks) > 1 or len(b.ranks) > 1:
        del of_a["rank"]  # Those ranks were asked for.
    return [
        {"what": what, "a": value, "b": of_b[what]}
        for what, value in of_a.items()
        if value and of_b[what] and value != of_b[what]
    ]


def _why_left_out(lengths: list[float], sizes: list[float]) -> list[str | None]:
    reasons: list[str | None] = [None] * len(lengths)
    # Leaving the profiler opens one more step, which holds next to nothing.
    if len(lengths) > 1 and sizes[-1] < np.median(sizes[:-1]) / 10:
        reasons[-1], lengths = "unfinished", lengths[:-1]
    for at in range(len(lengths) // 2):
        if lengths[at] <= _WARM_UP * np.median(lengths[at + 1 :]):
            break
        reasons[at] = "warm-up"
    return reasons


def _setting(side: Side) -> dict[str, str]:
    trace, header = side.trace, side.trace.header(side.ranks[0])
    info: dict[str, Any] = x if isinstance(x := header.get("distributedInfo"), dict) else {}
    names = sorted({str(d["name"]) for d in devices_of(trace, side.ranks[0]) if "name" in d})
    is_kineto = trace.kind in ("kineto", "linked")
    has_gpu = trace.tracks["is_stream"].any()
    setting = {
        "device": (", ".join(names) if has_gpu else "CPU") if is_kineto else None,
        "world size": info.get("world_size", 1 if is_kineto else None),
        "rank": info.get("rank"),
        "backend": info.get("backend"),
        "NCCL": info.get("nccl_version"),
        **{what: header.get(key) for key, what in _VERSIONS.items()},
        # Each of these adds host time of its own.
        **{key: ("on" if header.get(key) else "off") if is_kineto else None for key in _OPTIONS},
        "measured over": "steps" if len(side.steady) else "the whole span",
    }
    return {what: "" if value is None else str(value) for what, value in setting.items()}
