"""What the commands on a whole job share."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import click

from et_engine.analysis.scope import no_such_rank
from et_tui.cli.options import Request
from et_tui.cli.output import warn
from et_tui.cli.progress import progress_bar

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from et_engine.analysis.ranks.overview import Ranks
    from et_engine.job import Job

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Read the files on this Dask cluster."
)


@contextmanager
def surveyed(
    request: Request, scheduler: str | None
) -> Iterator[tuple["Job", "Ranks", "Executor | None"]]:
    """Open a job, print its warnings and compare its ranks. The cluster lasts for the block."""
    from et_engine.workers.cluster import cluster_executor

    with nullcontext() if scheduler is None else cluster_executor(scheduler) as cluster:
        job = request.job(cluster)
        if request.scope.rank not in (None, *job.ranks):
            raise no_such_rank(job.label, request.scope.rank or 0, job.ranks)
        from et_engine.survey import survey

        with progress_bar() as progress:
            ranks = survey(job, progress)
        for warning in job.warnings:
            warn(warning)
        yield job, ranks.at_step(request.scope.step), cluster
