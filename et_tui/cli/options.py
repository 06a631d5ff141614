"""The arguments and flags that commands share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from et_engine.analysis.scope import Scope
from et_tui import startup
from et_tui.cli.output import Output, warn
from et_tui.cli.progress import progress_bar

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from et_engine.index.replayed import ReplayedTimes
    from et_engine.job import Job
    from et_engine.trace import Trace

Command = Callable[..., Any]
TRACE_PATH = click.Path(path_type=Path, allow_dash=True, readable=False)
"""Whether it exists is for the engine to say, in one line."""


@dataclass(frozen=True)
class Request:
    """The traces and the scope that a command was given."""

    paths: tuple[Path, ...]
    scope: Scope
    strict: bool

    def job(self, cluster: "Executor | None" = None) -> "Job":
        """Index the traces, with progress on a terminal."""
        startup.import_numpy()
        from et_engine.job import open_job

        with progress_bar() as progress:
            return open_job(self.paths, strict=self.strict, progress=progress, cluster=cluster)

    def trace(self, job: "Job | None" = None) -> "Trace":
        """Open the traces, check the scope against them, and print the warnings."""
        job = job or self.job()
        trace = job.trace(self.scope.rank)
        if not job.is_joined and self.scope.rank is None:
            trace.warnings.append(
                f"This covers rank {trace.ranks[0]} alone: {len(job.ranks):,} ranks are too much "
                "for one table. Pass --rank for another, or see `et-tui ranks`."
            )
        self.scope.rows(trace)
        for warning in trace.warnings:
            warn(warning)
        return trace

    def inputs(self, job: "Job | None" = None) -> list[Path]:
        """What was named and, with `job`, what was found there. No output may replace these."""
        from et_engine.writers.existing import files_of

        return [*self.paths, *(files_of(job) if job else ())]


def replayed_times(trace: "Trace") -> "ReplayedTimes | None":
    """For a trace with no times of its own, those of its latest replay, which are announced."""
    if trace.has_times:
        return None
    from et_engine.replay.store import latest_times

    if times := latest_times(trace):
        warn(f"This trace has no times. The replayed ones are those of {times.label}.")
    return times


def reads_traces(*, required: bool = True) -> Callable[[Command], Command]:
    """Add TRACE..., the scope flags and --strict; the command receives them as `request`."""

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
        @functools.wraps(command)
        def wrapper(paths: tuple[Path, ...], scope: Scope, strict: bool, **rest: Any) -> Any:
            return command(request=Request(paths, scope, strict), **rest)

        return wrapper

    return decorate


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


def scope_options(command: Command) -> Command:
    """Add the scope flags; the command receives them as `scope`."""

    @click.option("--rank", type=int, metavar="N", help="Only this rank.")
    @click.option("--step", type=int, metavar="N", help="Only ProfilerStep#N.")
    @click.option("--node", type=int, metavar="ID", help="Only this subtree; `tree` lists the ids.")
    @click.option("--annotation", metavar="NAME", help="Only this record_function range.")
    @click.option("--instance", type=int, metavar="K", help="Which --annotation, from 0.")
    @functools.wraps(command)
    def wrapper(instance: int | None, **rest: Any) -> Any:
        fields = {key: rest.pop(key) for key in ("rank", "step", "node", "annotation")}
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
