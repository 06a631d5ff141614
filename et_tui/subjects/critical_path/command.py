import json
import sys
from contextlib import nullcontext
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
from et_tui.subjects.critical_path.question import Question
from et_tui.toolkit import columns

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.critical_path import CriticalPath
    from et_engine.model.scope import Scope
    from et_engine.model.trace import RankTrace

_FILE = click.Path(path_type=Path, readable=False)
_JSON_ROWS = 20_000
_OWN_SCOPE = "A saved path has its own scope: leave out the scope flags."


@click.command("critical-path")
@reads_traces(required=False, cluster=True)
@click.option(
    "--what-if",
    "changes",
    multiple=True,
    metavar="GLOB=FACTOR[@RANK]",
    help="Predict the length if events with such a name took FACTOR times as long. Repeatable.",
)
@click.option("--launched", is_flag=True, help="Also scale the GPU work that those events launch.")
@click.option(
    "--like-median",
    type=int,
    multiple=True,
    metavar="RANK",
    help="Predict the length if this rank worked at the others' pace. Repeatable.",
)
@click.option(
    "--transfers",
    metavar="FACTOR",
    help="Predict the length if transfers between ranks took FACTOR times as long.",
)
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
    like_median: tuple[int, ...],
    transfers: str | None,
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

    Without --rank, the path of a job runs through all its ranks. JSON and CSV hold every segment.
    For an Execution Trace with no times, this shows the longest chain of ops that depend on each
    other.

    \b
    Examples:
      et-tui critical-path trace.json.gz --step 3
      et-tui critical-path trace.json.gz --step 3 --what-if 'nccl*=0.5'
      et-tui critical-path traces/ --step 3 --like-median 5 --transfers 0.5
      et-tui critical-path trace.json.gz --step 3 --save path.zip --overlay marked.json
      et-tui critical-path --restore path.zip --what-if 'aten::mm=0.5' --launched
    """
    from et_engine.analysis.critical_path import saved
    from et_engine.analysis.critical_path.across import job_path, with_lines
    from et_engine.job.across import one_rank
    from et_engine.writers.existing import check_folder, check_outputs
    from et_engine.writers.files import Export

    if not request.paths and (overlay or not restore):
        raise click.UsageError("--overlay needs TRACE." if restore else "Give TRACE or --restore.")
    if restore and request.scope != WHOLE:
        raise click.UsageError(_OWN_SCOPE)
    question = Question.parse(changes, launched, like_median, transfers)
    outputs, restored = [file for file in (save, overlay) if file], [restore] if restore else []
    for file in outputs:
        check_folder(file)
    check_outputs(outputs, request.inputs() + restored, force)
    # Ranks are opened as the path asks for them, so all the work is done while the job is open.
    with request.opened() if request.paths else nullcontext() as job:
        if job is None:
            assert restore is not None
            path = saved.restore(restore)
        else:
            check_outputs(outputs, request.inputs(job), force)
            if restore:
                path = saved.restore_for(job, restore)
            elif job.has_times or one_rank(job, request.scope)[0].has_times:
                path = job_path(job, request.scope)
            elif question.is_asked or slack or outputs:
                raise NotRecorded(
                    "--what-if, --slack, --save and --overlay need times, and this Execution "
                    "Trace has none.",
                    "Open it together with its Kineto trace.",
                )
            else:
                return _print_chain(*one_rank(job, request.scope), top, out)
        prediction = question.put_to(path)
        warnings = path.warnings + question.unmatched(prediction)
        if prediction and prediction.doubt:
            warnings.append(prediction.doubt)
        slacks = path.slack() if slack else None
        if save:
            path.write(save, force=force, keep_header=keep_header)
        if overlay and job is not None:
            from et_engine.writers.overlay import write_overlay

            write_overlay(job, path, Export(overlay, force, keep_header))
        if out.as_text:
            frame, shown = (
                path_text.listing(path, by)
                if slacks is None
                else path_text.slack_listing(path, slacks)
            )
            rows = frame.head(top) if top else frame
            if job is not None and slacks is None:
                rows, shown = with_lines(job, rows), (*shown, path_text.LINE)

    for warning in warnings:
        warn(warning)
    if out.as_json:
        _print_json(path, question.answer(prediction), warnings, slacks)
    elif out.as_csv:
        out.csv(path.segments if slacks is None else slacks)
    else:
        _print_totals(path, out)
        if prediction:
            out.line()
            answer = f"{question.words(prediction)}: {path_text.outcome(prediction)}"
            out.paragraph(answer, bold=True)
        _print_rows(rows, shown, len(frame), out)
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


def _print_totals(path: "CriticalPath", out: Output) -> None:
    origin, length = path.origin, path.length_ns
    out.paragraph(
        f"Critical path of {origin.label}, {origin.title}: {units.duration(length)}", bold=True
    )
    for kind, time in path_text.kinds(path):
        out.line(f"  {kind:<13}{units.duration(time):>9}{units.share(time / length):>7}")
    if len(path.ranks) > 1 and length:
        out.paragraph(path_text.route(path))


def _print_rows(
    rows: "pl.DataFrame", shown: tuple[columns.Column, ...], total: int, out: Output
) -> None:
    if len(rows):
        out.line()
        out.table(rows, path_text.filled(shown, rows))
    if len(rows) < total:
        out.line(f"… and {total - len(rows):,} more; --top 0 shows all.")


def _print_json(
    path: "CriticalPath", answer: dict[str, Any], warnings: list[str], slack: "pl.DataFrame | None"
) -> None:
    times = path.by_rank
    head: dict[str, Any] = {
        "method": "critical_path",
        "rank": path.origin.scope.rank,
        "start_ns": path.start_ns,
        "end_ns": path.end_ns,
        "length_ns": path.length_ns,
        "by_kind": path.by_kind,
        "ranks": [
            {"rank": rank, "critical_ns": times.get(rank, 0), "clock_offset_ns": offset}
            for rank, offset in sorted(path.offsets.items())
        ],
        "warnings": warnings,
        **answer,
    }
    tables = {"segments": path.segments} | ({} if slack is None else {"slack": slack})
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
        out.paragraph(chain.label, bold=True)
        out.line(path_text.extent(chain))
        _print_rows(chain.ops.head(top) if top else chain.ops, path_text.CHAIN, len(chain.ops), out)
