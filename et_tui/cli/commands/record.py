import os
import shlex
from pathlib import Path
from typing import Any

import click

from et_engine.base.errors import TraceError
from et_tui.console.options import reports
from et_tui.console.output import Output, warn

_WORD = click.Path(readable=False)  # Any word passes, and the shell offers files.


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument("program", type=_WORD, metavar="-- SCRIPT [ARGS]...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="trace",
    metavar="FOLDER",
    help="Where the traces go: ./trace.",
)
@click.option(
    "--steps",
    type=click.IntRange(1),
    default=5,
    metavar="N",
    help="Steps, or calls of generate(), to record: 5.",
)
@click.option(
    "--skip",
    type=click.IntRange(0),
    metavar="N",
    help="Steps to let pass first: 2. Or calls of generate(): 1.",
)
@click.option(
    "--tokens",
    type=click.IntRange(1),
    default=128,
    metavar="N",
    help="The most forward passes of generate() to time: 128.",
)
@click.option(
    "--step-on",
    type=click.Choice(["auto", "optimizer", "inference", "forward", "exit"]),
    default="auto",
    help="What a step is. By default optimizer.step() ends one, or with no optimizer, a forward "
    "pass of the model.",
)
@click.option("--together", is_flag=True, help="Record both traces in the same steps.")
@click.option("--stacks", is_flag=True, help="Add Python frames and modules; slows the host.")
@click.option("--memory", is_flag=True, help="Add allocations, and on CUDA a snapshot.")
@click.option("--indices", is_flag=True, help="Save the contents of index tensors, for replay.")
@click.option("--stop", is_flag=True, help="End the program once it has been recorded.")
@click.option(
    "--hang-after",
    type=click.FloatRange(0.1, 1e9),
    metavar="SECONDS",
    help="Leave dumps for `et-tui hang` if no step ends for this long.",
)
@click.option("--on-demand", is_flag=True, help="Record nothing until `et-tui attach` asks.")
@click.option("--force", is_flag=True, help="Replace an earlier recording in the folder.")
@reports(csv=False)
def command(
    program: tuple[str, ...], folder: Path, force: bool, out: Output, **options: Any
) -> None:
    """Run a PyTorch program unchanged, and record a Kineto trace and an ET that link.

    Kineto times some steps, and the Execution Trace then describes as many more, since its
    observer inflates times. SCRIPT may also be any command that starts Python.

    \b
    Examples:
      et-tui record -- train.py --epochs 1
      et-tui record -o ddp --stop -- torchrun --nproc-per-node 8 train.py
      et-tui record --on-demand --hang-after 300 -- torchrun --nproc-per-node 8 train.py
      et-tui record -- ~/env/bin/python generate.py
    """
    from et_engine.recording.launch import DUMPS, TRACES, recording_in, run_recorded

    if program[0].endswith(".py") and not Path(program[0]).is_file():
        raise TraceError(f"There is no script {program[0]}.")
    if on_demand := options["on_demand"]:
        _refuse_flags_of_attach(options)
    if not force and (earlier := recording_in(folder, DUMPS if on_demand else TRACES + DUMPS)):
        raise TraceError(
            f"{folder} already holds a recording: {earlier[0].name}.",
            "Pass another folder to -o, or --force to replace it.",
        )
    if on_demand:
        click.echo(f"et-tui: To record some steps, run: et-tui attach {os.getpid()}", err=True)
    try:
        run = run_recorded(program, folder, {**options, "replace": force}, out.as_json)
    except OSError as error:
        raise TraceError(f"Cannot use {error.filename}: {error.strerror}.") from error
    if not (run.paths or run.has_reported or run.has_dumps or on_demand):
        if not run.status:
            raise TraceError(
                "Nothing was recorded: the program took no step.",
                "Pass --step-on inference (it has an optimizer, unused) or --step-on exit (all).",
            )
        warn("The program failed before anything was recorded.")
    if out.as_json:
        ranks, share = _look_at(run.paths)
        out.json({"paths": run.paths, "ranks": ranks, "link_share": share, "status": run.status})
    else:
        if run.paths:
            out.line(f"Open it with: et-tui {shlex.quote(str(folder))}")
        if run.has_dumps:
            out.line(f"See where each rank stood with: et-tui hang {shlex.quote(str(folder))}")
    click.get_current_context().exit(run.status)


def _refuse_flags_of_attach(options: dict[str, Any]) -> None:
    source_of = click.get_current_context().get_parameter_source
    for name in ("steps", "skip", "tokens", "together", "stacks", "memory", "indices", "stop"):
        if source_of(name) is not click.core.ParameterSource.DEFAULT:
            raise TraceError(
                f"--{name} does not go with --on-demand.", "`et-tui attach` says what to record."
            )
    if options["step_on"] in ("forward", "exit"):
        raise TraceError("With --on-demand, --step-on is auto, optimizer or inference.")


def _look_at(paths: list[Path]) -> tuple[list[int], float | None]:
    """The ranks, and the share of the first one's ET that links. The program's status stands."""
    from et_engine.job.opening import open_job

    ranks: list[int] = []
    try:
        if paths:
            job = open_job(paths)
            ranks = job.ranks
            return ranks, job.trace().link_share
    except (TraceError, OSError) as error:
        warn(f"The recording is saved, but did not open: {error}")
    return ranks, None
