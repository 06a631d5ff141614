"""Open the two sides of a diff: two runs, or two parts of one job."""

from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

from et_engine.analysis.diff.batches import match_batches
from et_engine.analysis.diff.sides import Side
from et_engine.base.progress import Progress, silent
from et_engine.base.reading_options import AS_RECORDED, ReadingOptions
from et_engine.job.job import Job
from et_engine.job.opening import open_job
from et_engine.model.scope import Scope


def open_sides(
    paths: Sequence[Path],
    scopes: Sequence[Scope],
    strict: bool,
    cluster: Executor | None = None,
    progress: Progress = silent,
    *,
    options: ReadingOptions = AS_RECORDED,
) -> tuple[Side, Side]:
    """A and B, whose later work runs on `cluster` too. A path that is given twice is read once."""
    jobs = {}
    for path in dict.fromkeys(paths):
        jobs[path] = open_job(
            [path], strict=strict, options=options, progress=progress, cluster=cluster
        )
        jobs[path].cluster = cluster
    return sides_of([jobs[path] for path in paths], scopes, progress)


def sides_of(
    jobs: Sequence[Job], scopes: Sequence[Scope], progress: Progress = silent
) -> tuple[Side, Side]:
    a, b = (Side(job, scope, progress) for job, scope in zip(jobs, scopes, strict=True))
    match_batches(a, b)
    return a, b


def warnings_of(a: Side, b: Side) -> list[str]:
    """What had to be repaired or left out so far, each marked with its side."""
    of_a, of_b = a.job.warnings, b.job.warnings
    return [
        f"{'A and B' if text in of_a and text in of_b else 'A' if text in of_a else 'B'}: {text}"
        for text in dict.fromkeys(of_a + of_b)
    ]
