"""The arguments and flags that commands share."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from et_engine.base.progress import Progress
from et_engine.base.reading_options import AS_RECORDED, ReadingOptions
from et_engine.model.scope import Scope
from et_engine.workers import tuning
from et_tui.console.output import Output, warn
from et_tui.console.progress import progress_bar

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from et_engine.job.job import Job

Command = Callable[..., Any]
TRACE_PATH = click.Path(path_type=Path, allow_dash=True, readable=False)
"""Whether it exists is for the engine to say, in one line."""


@dataclass(frozen=True)
class Request:
    """The traces and the scope that a command was given."""

    paths: tuple[Path, ...]
    scope: Scope
    strict: bool
    scheduler: str | None = None
    options: ReadingOptions = AS_RECORDED

    def job(self) -> "Job":
        """Index the traces, with progress on a terminal."""
        with progress_bar() as progress:
            return self._open(progress, None)

    @contextmanager
    def opened(self) -> Iterator["Job"]:
        """The job, with the cluster and the progress bar for the block. Its warnings follow."""
        with ExitStack() as stack:
            cluster = None
            if self.scheduler is not None:
                from et_engine.workers.cluster import cluster_executor

                cluster = stack.enter_context(cluster_executor(self.scheduler))
            warnings = stack.enter_context(ExitStack())  # Left once the bar is gone.
            progress = stack.enter_context(progress_bar())
            job = self._open(progress, cluster)
            warnings.callback(_print_warnings, job)
            with job.working(cluster, progress):
                yield job

    def _open(self, progress: Progress, cluster: "Executor | None") -> "Job":
        tuning.import_numpy()
        from et_engine.analysis.ranks.early_digest import early_digest
        from et_engine.job.opening import open_job

        return open_job(
            self.paths,
            strict=self.strict,
            options=self.options,
            progress=progress,
            cluster=cluster,
            digest=early_digest,
        )

    def inputs(self, job: "Job | None" = None) -> list[Path]:
        """What was named and, with `job`, what was found there. No output may replace these."""
        from et_engine.writers.existing import files_of

        return [*self.paths, *(files_of(job) if job else ())]


def _print_warnings(job: "Job") -> None:
    for warning in job.warnings:
        warn(warning)


def reads_traces(*, required: bool = True, cluster: bool = False) -> Callable[[Command], Command]:
    """Add TRACE..., and the scope and reading flags; the command receives them as `request`.

    With `cluster` it also takes --scheduler, which `Request.opened` connects to.
    """

    def decorate(command: Command) -> Command:
        @click.argument(
            "paths",
            metavar="TRACE..." if required else "[TRACE]...",
            nargs=-1,
            required=required,
            type=TRACE_PATH,
        )
        @scope_options
        @strict_option
        @reading_options
        @functools.wraps(command)
        def wrapper(paths: tuple[Path, ...], scope: Scope, strict: bool, **rest: Any) -> Any:
            request = Request(
                paths, scope, strict, rest.pop("scheduler", None), rest.pop("options")
            )
            return command(request=request, **rest)

        return scheduler_option(wrapper) if cluster else wrapper

    return decorate


scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Read and add up the ranks on this Dask cluster."
)
strict_option = click.option(
    "--strict", is_flag=True, help="Refuse a damaged file instead of repairing it."
)
force_option = click.option(
    "--force", is_flag=True, help="Replace an output that exists. An input is never replaced."
)
keep_header_option = click.option(
    "--keep-header",
    is_flag=True,
    help="Keep host names, home folders and the whole header in what is written.",
)


def reading_options(command: Command) -> Command:
    """Add --comm and --steps-by; the command receives them as `options`."""

    @click.option(
        "--comm", metavar="GLOB", multiple=True, help="Count these kernels as communication too."
    )
    @click.option("--steps-by", metavar="GLOB", help="Take these annotations as the steps.")
    @functools.wraps(command)
    def wrapper(comm: tuple[str, ...], steps_by: str | None, **rest: Any) -> Any:
        return command(options=ReadingOptions(comm, steps_by), **rest)

    return wrapper


def scope_options(command: Command) -> Command:
    """Add the scope flags; the command receives them as `scope`."""

    @click.option("--rank", type=int, metavar="N", help="Only this rank.")
    @click.option("--step", type=int, metavar="N", help="Only step N.")
    @click.option("--phase", metavar="NAME", help="Only these steps: train, prefill, decode, ...")
    @click.option("--node", type=int, metavar="ID", help="Only this subtree; `tree` lists the ids.")
    @click.option("--annotation", metavar="NAME", help="Only this record_function range.")
    @click.option("--instance", type=int, metavar="K", help="Which --annotation, from 0.")
    @functools.wraps(command)
    def wrapper(instance: int | None, **rest: Any) -> Any:
        fields = {key: rest.pop(key) for key in ("rank", "step", "phase", "node", "annotation")}
        if instance is not None and fields["annotation"] is None:
            raise click.UsageError("--instance needs --annotation.")
        return command(scope=Scope(**fields, instance=instance or 0), **rest)

    return wrapper


def reports(*, csv: bool = True) -> Callable[[Command], Command]:
    """Add --json, --csv and --ascii; the command receives them as `out`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(as_json: bool, ascii_only: bool, as_csv: bool = False, **rest: Any) -> Any:
            if as_json and as_csv:
                raise click.UsageError("Give --json or --csv, not both.")
            return command(out=Output(as_json, as_csv, ascii_only), **rest)

        click.option("--ascii", "ascii_only", is_flag=True, help="Draw with ASCII only.")(wrapper)
        if csv:
            click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")(wrapper)
        return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(wrapper)

    return decorate
