import shlex
from pathlib import Path
from typing import Any

import click

from et_engine.errors import TraceError
from et_tui.cli.options import reports
from et_tui.cli.output import Output, warn

_STEPS = click.IntRange(1)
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
@click.option("--steps", type=_STEPS, default=2, metavar="N", help="Steps to record: 2.")
@click.option("--skip", type=_STEPS, default=2, metavar="N", help="Steps to let pass first: 2.")
@click.option(
    "--step-on",
    type=click.Choice(["optimizer", "forward", "exit"]),
    default="optimizer",
    help="What ends a step: optimizer.step(), a call of the model, or only the program's end.",
)
@click.option("--together", is_flag=True, help="Record both traces in the same steps.")
@click.option("--stacks", is_flag=True, help="Add Python frames and modules; slows the host.")
@click.option("--memory", is_flag=True, help="Add allocations.")
@click.option("--indices", is_flag=True, help="Save the contents of index tensors, for replay.")
@click.option("--stop", is_flag=True, help="End the program once it has been recorded.")
@reports(csv=False)
def command(program: tuple[str, ...], folder: Path, out: Output, **options: Any) -> None:
    """Run a PyTorch program unchanged, and record a Kineto trace and an ET that link.

    Kineto times some steps, and the Execution Trace then describes as many more, since its
    observer inflates times. SCRIPT may also be any command that starts Python.

    \b
    Examples:
      et-tui record -- train.py --epochs 1
      et-tui record -o ddp --stop -- torchrun --nproc-per-node 8 train.py
      et-tui record --step-on forward -- ~/env/bin/python serve.py
    """
    from et_engine.job import open_job
    from et_engine.recording.launch import recordings_in, run_recorded

    if recordings_in(folder):
        raise TraceError(f"{folder} already holds a recording.", "Pass another folder to -o.")
    if program[0].endswith(".py") and not Path(program[0]).is_file():
        raise TraceError(f"There is no script {program[0]}.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        status = run_recorded(program, {"folder": str(folder.absolute()), **options}, out.as_json)
    except OSError as error:
        raise TraceError(f"Cannot use {error.filename}: {error.strerror}.") from error
    if paths := recordings_in(folder):
        job = open_job(paths)
        try:
            share = job.alone(job.ranks[0]).link_share
        except TraceError as error:
            fix = "The steps differ from one another: record with --together."
            raise TraceError(error.message, fix) from error
        if out.as_json:
            out.json({"paths": paths, "ranks": job.ranks, "link_share": share, "status": status})
        else:
            linked = "" if share is None else f"{share:.1%} of the ET's nodes link. "
            out.line(f"{linked}Open it with: et-tui {shlex.quote(str(folder))}")
    elif status:
        warn("The program failed before anything was recorded.")
    else:
        raise TraceError(
            "Nothing was recorded: the program took too few steps.",
            "Lower --skip, or pass --step-on forward (inference) or --step-on exit (all of it).",
        )
    click.get_current_context().exit(status)
