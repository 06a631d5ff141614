from pathlib import Path

import click

from et_tui.console.options import TRACE_PATH, reports
from et_tui.console.output import Output, warn


@click.command("runs")
@click.argument("names", metavar="[RUN [RUN] | TRACE...]", nargs=-1)
@click.option(
    "--trace",
    "paths",
    type=TRACE_PATH,
    multiple=True,
    metavar="TRACE",
    help="List only its runs. Give it once for each file of a pair.",
)
@click.option("--delete", is_flag=True, help="Delete the runs named.")
@click.option("--calls", is_flag=True, help="Print a row for each call, not for each name.")
@click.option("--top", type=click.IntRange(0), default=20, metavar="N", help="Rows; 0 for all.")
@reports()
def command(
    names: tuple[str, ...],
    paths: tuple[Path, ...],
    delete: bool,
    calls: bool,
    top: int,
    out: Output,
) -> None:
    """List the stored replays, show one, or compare two side by side.

    A RUN is an id or its start, `last`, `last~1` for the one before, or a run's JSON file.
    `et-tui replay --again RUN` runs one again. Given a TRACE, it lists the runs of any of
    its ranks.

    \b
    Examples:
      et-tui runs
      et-tui runs ranks/
      et-tui runs last --calls
      et-tui runs last~1 last
    """
    from et_engine.replay import store
    from et_tui.subjects.replay import printing
    from et_tui.subjects.replay import text as replay_text

    if names and not delete and all(map(_is_trace, names)):
        names, paths = (), (*paths, *map(Path, names))
    if len(names) > 2 and not delete:
        raise click.UsageError("Give one run to show, or two to compare.")
    if (delete and not names) or (paths and names):
        raise click.UsageError("--delete needs a RUN, and --trace takes none.")
    if delete:
        deleted = store.delete(*names)
        if out.as_json:
            out.json({"deleted": deleted})
    elif len(names) == 2:
        printing.print_comparison(store.read(names[0]), store.read(names[1]), out, top=top)
    elif names:
        printing.print_run(store.read(names[0]), out, each_call=calls, top=top)
    else:
        from et_engine.job.opening import open_job

        listing = store.stored(open_job(paths) if paths else None)
        for warning in listing.warnings:
            warn(warning)
        out.rows(
            listing.frame(), replay_text.RUNS, "No runs are stored. `et-tui replay` makes one."
        )


def _is_trace(name: str) -> bool:
    """Whether it is a file or a folder that is no run, and that no stored run is named as."""
    from et_engine.replay import store

    return Path(name).exists() and not store.is_run(name)
