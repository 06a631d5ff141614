import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from et_engine.base import units
from et_engine.base.errors import NotRecorded
from et_engine.model.scope import WHOLE
from et_tui.console.options import Request, force_option, keep_header_option, reads_traces, reports
from et_tui.console.output import Output, warn
from et_tui.subjects.critical_path import text as path_text
from et_tui.toolkit import columns

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.critical_path import CriticalPath
    from et_engine.analysis.critical_path.solve import Prediction
    from et_engine.model.scope import Scope
    from et_engine.model.trace import RankTrace

_FILE = click.Path(path_type=Path, readable=False)
_JSON_ROWS = 20_000
_OWN_SCOPE = "A saved path has its own scope: leave out the scope flags."


@click.command("critical-path")
@reads_traces(required=False)
@click.option(
    "--what-if",
    "changes",
    multiple=True,
    metavar="GLOB=FACTOR",
    help="Predict the length if events with such a name took FACTOR times as long. Repeatable.",
)
@click.option("--launched", is_flag=True, help="Also scale the GPU work that those events launch.")
@click.option(
    "--by",
    type=click.Choice(["op", "name", "time"]),
    default="op",
    help="Add the segments up by op or by their own name, or list them in time order.",
)
@click.option("--top", type=click.IntRange(0), default=15, metavar="N", help="Rows; 0 for all.")
@click.option("--slack", is_flag=True, help="List each event's slack instead of the segments.")
@click.option("--save", type=_FILE, metavar="ZIP", help="Save the path and its graph.")
@click.option("--restore", type=_FILE, metavar="ZIP", help="Use a saved path; needs no TRACE.")
@click.option("--overlay", type=_FILE, metavar="FILE", help="Write a marked trace for Perfetto.")
@force_option
@keep_header_option
@reports()
def command(
    request: Request,
    changes: tuple[str, ...],
    launched: bool,
    by: str,
    top: int,
    slack: bool,
    save: Path | None,
    restore: Path | None,
    overlay: Path | None,
    force: bool,
    keep_header: bool,
    out: Output,
) -> None:
    """Show the chain of work that sets the time, and predict what a change would buy.

    JSON and CSV hold every segment. For an Execution Trace with no times, this shows the longest
    chain of ops that depend on each other.

    \b
    Examples:
      et-tui critical-path trace.json.gz --step 3
      et-tui critical-path trace.json.gz --step 3 --what-if 'nccl*=0.5'
      et-tui critical-path trace.json.gz --step 3 --save path.zip --overlay marked.json
      et-tui critical-path --restore path.zip --what-if 'aten::mm=0.5' --launched
    """
    from et_engine.analysis.critical_path import critical_path, saved
    from et_engine.analysis.critical_path.moved import in_job
    from et_engine.job.across import one_rank
    from et_engine.writers.existing import check_folder, check_outputs
    from et_engine.writers.files import Export

    if not request.paths and (overlay or not restore):
        raise click.UsageError("--overlay needs TRACE." if restore else "Give TRACE or --restore.")
    if restore and request.scope != WHOLE:
        raise click.UsageError(_OWN_SCOPE)
    factors = _factors(changes)
    if launched and not factors:
        raise click.UsageError("--launched needs --what-if.")
    outputs, restored = [file for file in (save, overlay) if file], [restore] if restore else []
    for file in outputs:
        check_folder(file)
    check_outputs(outputs, request.inputs() + restored, force)
    trace = own = None
    if request.paths:
        with request.opened() as job:
            check_outputs(outputs, request.inputs(job), force)
            if restore:
                trace, own = saved.restore_in(job, restore)
            else:
                trace, scope = one_rank(job, request.scope)
                own = critical_path(trace, scope) if trace.has_times else None
    if trace is None:
        assert restore is not None
        path = saved.restore(restore)
    elif own is not None:
        path = in_job(trace, own)
    elif factors or slack or save or overlay:
        raise NotRecorded(
            "--what-if, --slack, --save and --overlay need times, and this Execution Trace "
            "has none.",
            "Open it together with its Kineto trace.",
        )
    else:
        return _print_chain(trace, scope, top, out)

    prediction = path.what_if(factors, launched=launched) if factors else None
    unmatched = [glob for glob in factors if prediction and not prediction.matches[glob]]
    warnings = path.warnings + [f"No event in the window is named {g!r}." for g in unmatched]
    for warning in warnings:
        warn(warning)
    if save:
        path.write(save, force=force, keep_header=keep_header)
    if overlay and trace is not None and own is not None:
        from et_engine.writers.overlay import write_overlay

        write_overlay(trace, own, Export(overlay, force, keep_header))

    if out.as_json:
        _print_json(path, prediction, factors, warnings, slack)
    elif out.as_csv:
        out.csv(path.slack() if slack else path.segments)
    else:
        _print_text(path, prediction, factors, "slack" if slack else by, top, out)
    for file in outputs:
        click.echo(f"Wrote {click.format_filename(file)}", err=True)
    return None


def open_if_saved(request: Request, out: Output) -> None:
    """For `et-tui PATH.zip`: if that is a saved path, show it and exit."""
    from et_engine.analysis.critical_path.archive import is_saved_path

    if not is_saved_path(file := request.paths[0]):
        return
    if request.scope != WHOLE:
        raise click.UsageError(_OWN_SCOPE)
    if out.as_json or not sys.stdout.isatty():
        flags = {"as_json": out.as_json, "ascii_only": out.ascii_only}
        click.get_current_context().invoke(command, paths=(), restore=file, **flags)
        sys.exit(0)
    from et_tui.subjects.critical_path.saved_screen import load
    from et_tui.toolkit.running import run_screen

    sys.exit(run_screen(file.name, partial(load, file), ascii_only=out.ascii_only))


def _factors(changes: tuple[str, ...]) -> dict[str, float]:
    from et_engine.analysis.critical_path.solve import parse_change

    factors = dict(map(parse_change, changes))
    if len(factors) < len(changes):
        raise click.UsageError("--what-if gives one glob two factors.")
    return factors


def _print_text(
    path: "CriticalPath",
    prediction: "Prediction | None",
    factors: dict[str, float],
    by: str,
    top: int,
    out: Output,
) -> None:
    origin, length = path.origin, path.length_ns
    out.line(
        f"Critical path of {origin.label}, {origin.title}: {units.duration(length)}", bold=True
    )
    for kind, time in path_text.kinds(path):
        out.line(f"  {kind:<13}{units.duration(time):>9}{units.share(time / length):>7}")
    if prediction:
        asked = (f"{g} ×{f:g} ({prediction.matches[g]:,} matched)" for g, f in factors.items())
        out.line()
        out.line(f"What if {', '.join(asked)}: {path_text.outcome(prediction)}", bold=True)
    shown: tuple[columns.Column, ...]
    if by == "slack":
        frame = path.slack().drop_nulls().sort("slack_ns", "node", descending=[True, False])
        shown = (columns.Column("node", "id"), columns.NAME, columns.time("slack_ns", "slack"))
    else:
        frame, shown = path_text.listing(path, by)
    _print_rows(frame, shown, top, out)


def _print_rows(
    frame: "pl.DataFrame", shown: tuple[columns.Column, ...], top: int, out: Output
) -> None:
    rows = frame.head(top) if top else frame
    if len(rows):
        out.line()
        out.table(rows, path_text.filled(shown, rows))
    if len(rows) < len(frame):
        out.line(f"… and {len(frame) - len(rows):,} more; --top 0 shows all.")


def _print_json(
    path: "CriticalPath",
    prediction: "Prediction | None",
    factors: dict[str, float],
    warnings: list[str],
    slack: bool,
) -> None:
    head: dict[str, Any] = {
        "method": "critical_path",
        "rank": path.origin.scope.rank,
        "start_ns": path.start_ns,
        "end_ns": path.end_ns,
        "length_ns": path.length_ns,
        "by_kind": path.by_kind,
        "warnings": warnings,
    }
    if prediction:
        head["predicted_ns"] = prediction.predicted_ns
        head["what_if"] = [
            {"glob": glob, "factor": factor, "matches": prediction.matches[glob]}
            for glob, factor in factors.items()
        ]
    tables = {"segments": path.segments} | ({"slack": path.slack()} if slack else {})
    # Millions of rows as dictionaries would not fit in memory, so they go out a part at a time.
    click.echo(json.dumps(head)[:-1], nl=False)
    for key, table in tables.items():
        click.echo(f', "{key}": [', nl=False)
        for number, rows in enumerate(table.iter_slices(_JSON_ROWS)):
            click.echo((", " if number else "") + json.dumps(rows.to_dicts())[1:-1], nl=False)
        click.echo("]", nl=False)
    click.echo("}")


def _print_chain(trace: "RankTrace", scope: "Scope", top: int, out: Output) -> None:
    from et_engine.analysis.dataflow import longest_chain
    from et_engine.replay.store import latest_times

    chain = longest_chain(trace, scope, latest_times(trace))
    chain = replace(chain, ops=trace.place.in_job(chain.ops))
    if out.as_json:
        untimed: dict[str, Any] = {"start_ns": None, "end_ns": None, "by_kind": {}, "segments": []}
        found = {"label": chain.label, "chain": chain.ops, "replayed_ns": chain.total_ns}
        out.json({"method": "longest_chain", **untimed, **found})
    elif out.as_csv:
        out.csv(chain.ops)
    else:
        out.line(chain.label, bold=True)
        out.line(path_text.extent(chain))
        _print_rows(chain.ops, path_text.CHAIN, top, out)
