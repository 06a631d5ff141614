"""What a job's step would be if its slow ranks worked at the pace of the others."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import polars as pl

from et_engine.analysis.ranks.overview import Ranks
from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.model.scope import Scope

_MOST_STEPS = 5
_MOST_GRAPHS = 32
"""One is built for each rank in each step, so a large job is judged by fewer steps."""


class MendedStep(NamedTuple):
    ranks: list[int]
    steps: list[int]
    """Those that the times are means over. With none, they are of the whole trace."""
    recorded_ns: int
    predicted_ns: int
    if_waits_ns: int | None
    doubt: str | None
    """As a `Prediction`'s. A silence can end with an arrival by chance, but not in most steps."""


def mended_step(job: Job, ranks: Ranks, slow: Sequence[int]) -> MendedStep | None:
    """None if nobody is slow, or if no step ties these ranks to others."""
    if not slow or not job.has_times:
        return None
    steps: Sequence[int | None] = _typical_steps(ranks, slow) if ranks.steps else [None]
    fields = job.cached_on_disk(f"mended {[*slow]} {steps}", lambda: _predicted(job, steps, slow))
    return MendedStep(*fields) if fields else None


def _predicted(job: Job, typical: Sequence[int | None], slow: Sequence[int]) -> MendedStep | None:
    # A cached answer needs no path, which is slow to import.
    from et_engine.analysis.critical_path.job.meetings import meetings_of
    from et_engine.analysis.critical_path.job.path import JobPath

    steps, predictions = [], []
    for step in typical:
        parts = split(job, scope := Scope(step=step))
        meetings = meetings_of(job, [part.files.place.rank for part in parts], scope.step)
        if set(slow) < meetings.offsets.keys():
            predictions.append(JobPath(job, scope, parts, meetings).what_if(like_median=slow))
            steps += [] if step is None else [step]
    if not predictions:
        return None
    recorded = round(fmean(each.recorded_ns for each in predictions))
    predicted = round(fmean(each.predicted_ns for each in predictions))
    doubts = [each.doubt for each in predictions if each.doubt]
    if 2 * len(doubts) <= len(predictions):
        return MendedStep([*slow], steps, recorded, predicted, None, None)
    if_waits = round(fmean(each.if_waits_ns or each.predicted_ns for each in predictions))
    return MendedStep([*slow], steps, recorded, predicted, if_waits, doubts[0])


def _typical_steps(ranks: Ranks, slow: Sequence[int]) -> list[int]:
    """Those of middling length. The first also holds how far apart the profilers started."""
    cells = ranks.cells.drop_nulls("step").filter(pl.col("rank").is_in(slow))
    lengths = cells.group_by("step").agg(pl.max("step_ns")).sort("step")
    steps = lengths.tail(max(2, len(lengths) - 1)).sort("step_ns", "step")["step"]
    count = min(len(steps), _MOST_STEPS, max(1, _MOST_GRAPHS // len(ranks.rows)))
    return sorted(steps.slice((len(steps) - count) // 2, count))
