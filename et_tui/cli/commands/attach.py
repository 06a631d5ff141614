import shlex
from pathlib import Path
from typing import Any

import click

from et_engine.base.errors import TraceError
from et_engine.base.text import inert
from et_tui.console.options import reports
from et_tui.console.output import Output


@click.command("attach")
@click.argument("pid", type=click.IntRange(1))
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="trace",
    metavar="FOLDER",
    help="Where the traces go: ./trace.",
)
@click.option("--steps", type=click.IntRange(1), default=5, metavar="N", help="Steps to record: 5.")
@click.option(
    "--seconds",
    type=click.FloatRange(0.01, 3600),
    metavar="S",
    help="With KINETO_USE_DAEMON, record this long in place of steps.",
)
@click.option("--together", is_flag=True, help="Record both traces in the same steps.")
@click.option("--stacks", is_flag=True, help="Add Python frames and modules; slows the host.")
@click.option("--memory", is_flag=True, help="Add allocations, and on CUDA a snapshot.")
@click.option("--indices", is_flag=True, help="Save the contents of index tensors, for replay.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Give up after this long. By default it waits while the job runs.",
)
@click.option("--force", is_flag=True, help="Replace an earlier recording in the folder.")
@reports(csv=False)
def command(pid: int, folder: Path, force: bool, out: Output, **options: Any) -> None:
    """Record some steps of a job that is already running, which then runs on.

    The job must have been started by `et-tui record --on-demand`, or with KINETO_USE_DAEMON=1. A
    launcher's PID stands for all its ranks on this machine.

    \b
    Examples:
      et-tui attach 4242
      et-tui attach 4242 --steps 3 --stacks -o slow
    """
    from et_engine.recording.attaching.attach import attach
    from et_engine.recording.attaching.order import Order

    try:
        deliveries = attach(pid, Order(folder, replace=force, tell=_tell, **options))
    except OSError as error:
        raise TraceError(f"Cannot use {error.filename or folder}: {error.strerror}.") from error
    paths = [path for each in deliveries for path in each.paths]
    if not paths:
        raise TraceError("Nothing was recorded.")
    if out.as_json:
        out.json({"paths": paths, "ranks": [each.rank for each in deliveries if each.paths]})
    else:
        out.line(f"Open it with: et-tui {shlex.quote(str(folder))}")
    if missing := [str(each.rank) for each in deliveries if not each.paths]:
        raise TraceError(f"These ranks recorded nothing: {', '.join(missing)}.")


def _tell(line: str) -> None:
    click.echo(f"et-tui: {inert(line)}", err=True)
