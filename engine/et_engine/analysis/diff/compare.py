"""Open the two sides of a diff: two runs, or two parts of one job."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from et_engine.analysis.diff import Side
from et_engine.base.progress import Progress, silent
from et_engine.job.job import Job
from et_engine.job.opening import open_job
from et_engine.model.scope import Scope


class OpenedSide(NamedTuple):
    """One side, with the job that it is part of."""

    job: Job
    side: Side


def run_of(job: Job, scope: Scope) -> OpenedSide:
    """Open the part of `job` that `scope` names, which must exist."""
    trace = job.joined(scope.rank)
    scope.rows(trace)
    return OpenedSide(job, Side(trace, scope))


def open_runs(
    paths: Sequence[Path], scopes: Sequence[Scope], strict: bool, progress: Progress = silent
) -> tuple[OpenedSide, OpenedSide]:
    """A and B. A path that is given twice is read once."""
    jobs = {p: open_job([p], strict=strict, progress=progress) for p in dict.fromkeys(paths)}
    a, b = (run_of(jobs[path], scope) for path, scope in zip(paths, scopes, strict=True))
    return a, b


def warnings_of(a: OpenedSide, b: OpenedSide) -> list[str]:
    """What opening them had to repair or leave out, each marked with its side."""
    of_a, of_b = _warnings(a), _warnings(b)
    return [
        f"{'A and B' if text in of_a and text in of_b else 'A' if text in of_a else 'B'}: {text}"
        for text in dict.fromkeys(of_a + of_b)
    ]


def _warnings(run: OpenedSide) -> list[str]:
    trace = run.side.trace
    if run.job.is_joined or run.side.scope.rank is not None:
        return trace.warnings
    alone = f"This covers rank {trace.ranks[0]} alone, of {len(run.job.ranks):,}."
    return [*trace.warnings, f"{alone} Pass --rank for another."]
