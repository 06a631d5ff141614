import sys

import click

from et_engine.base.errors import TraceError
from et_engine.workers import tuning
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output


@click.command("open")
@reads_traces()
@click.option("--follow", is_flag=True, help="Take in new files as a running job writes them.")
@reports(csv=False)
def command(request: Request, out: Output, follow: bool) -> None:
    """Open traces in the app. `open` can be left out.

    When the output is not a terminal, this prints the summary instead.

    \b
    Examples:
      et-tui trace.json.gz
      et-tui kineto.json.gz et.json.gz --step 3
      et-tui traces/ --follow
    """
    if follow:
        if out.as_json or not sys.stdout.isatty():
            raise TraceError("--follow is for the app: it needs a terminal, and gives no JSON.")
        if any(str(path) == "-" for path in request.paths):
            raise TraceError("--follow needs a folder or a file, not standard input.")
    elif [path.suffix for path in request.paths] == [".zip"]:
        from et_tui.subjects.critical_path.command import open_if_saved

        open_if_saved(request, out)
    show(request, out, follow)


def show(request: Request, out: Output, follow: bool = False) -> None:
    """Open the app, or print the summary where there can be none."""
    if out.as_json or not sys.stdout.isatty():
        return _print(request, out)
    from et_tui.app import run

    sys.exit(
        run(
            request.paths,
            request.scope,
            ascii_only=out.ascii_only,
            strict=request.strict,
            options=request.options,
            follow=follow,
        )
    )


def _print(request: Request, out: Output) -> None:
    tuning.import_numpy()
    from et_engine.job.treeless import NoTree
    from et_tui.subjects.openers import opener_for
    from et_tui.subjects.summary.command import summarise

    try:
        summarise(request, out)
    except NoTree as error:
        opener_for(error).report(error.found, request, out)
