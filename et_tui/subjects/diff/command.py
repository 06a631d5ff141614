import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import polars as pl

from et_engine.analysis.diff import (
    WAYS,
    Side,
    cannot_judge,
    changes,
    left_out,
    step_change,
    tallies,
    unlike,
)
from et_engine.analysis.diff.batches import gap_change, part_changes, phase_changes
from et_engine.analysis.diff.memory import change_in_traces
from et_engine.analysis.diff.opening import open_sides, warnings_of
from et_engine.base.errors import TraceError
from et_engine.base.privacy import frame_without_home, shareable
from et_engine.base.progress import Progress
from et_engine.base.reading_options import ReadingOptions
from et_engine.job.treeless import NoTree
from et_engine.model.scope import Scope
from et_engine.workers.cluster import cluster_executor
from et_tui.console.options import (
    TRACE_PATH,
    reading_options,
    reports,
    scheduler_option,
    scope_options,
    strict_option,
)
from et_tui.console.output import Output, warn
from et_tui.console.progress import progress_bar
from et_tui.subjects.diff import memory as diff_memory
from et_tui.subjects.diff import text as diff_text

_LEAST_NAME = 24  # cells, so that a table fits 80 columns
_OVERVIEW = ("op", "kernel", "path")
_OVERVIEW_ROWS, _ROWS = 8, 20


@click.command("diff")
@click.argument("a", type=TRACE_PATH)
@click.argument("b", type=TRACE_PATH, required=False)
@click.option("--by", type=click.Choice(list(WAYS)), help="What a row is; op in JSON and CSV.")
@click.option("--top", type=click.IntRange(0), metavar="N", help="Rows; 0 for all, as in JSON.")
@click.option(
    "--fail-above",
    type=float,
    metavar="PERCENT",
    help="Exit 1 if the step got over this much slower, 2 if unknown. Prints Markdown.",
)
@click.option(
    "--fail-memory-above",
    type=float,
    metavar="PERCENT",
    help="The same for the peak of memory, in traces or snapshots.",
)
@scope_options
@click.option("--rank-b", type=int, metavar="N", help="B's rank, if not that of --rank.")
@click.option("--step-b", type=int, metavar="N", help="B's step, if not that of --step.")
@click.option("--node-b", type=int, metavar="ID", help="B's subtree, if not that of --node.")
@strict_option
@reading_options
@scheduler_option
@click.option("--markdown", is_flag=True, help="Print Markdown, to post on a pull request.")
@click.option("--keep-header", is_flag=True, help="Keep host names and home folders in Markdown.")
@click.option("--text", is_flag=True, help="Print tables, even on a terminal.")
@reports()
def command(
    a: Path,
    b: Path | None,
    by: str | None,
    top: int | None,
    fail_above: float | None,
    fail_memory_above: float | None,
    scope: Scope,
    strict: bool,
    options: ReadingOptions,
    scheduler: str | None,
    markdown: bool,
    keep_header: bool,
    text: bool,
    out: Output,
    **of_b: Any,
) -> None:
    """Show what changed from run A to run B, or between two steps or ranks of A.

    Times are for one steady step, and rows are ranked by their effect on it. On a terminal this
    opens a screen; elsewhere it prints.

    \b
    Examples:
      et-tui diff before.json.gz after.json.gz
      et-tui diff before.json.gz after.json.gz --by kernel --text
      et-tui diff before.json.gz after.json.gz --fail-above 5 > comment.md
      et-tui diff before.pickle after.pickle --fail-memory-above 5
      et-tui diff traces/ --rank 0 --rank-b 1
    """
    other = {key.removesuffix("_b"): value for key, value in of_b.items() if value is not None}
    if b is None and not other:
        raise click.UsageError("Give a second trace, or --step-b, --rank-b or --node-b.")
    if [markdown, text, not out.as_text].count(True) > 1:
        raise click.UsageError("Give only one of --markdown, --text, --json and --csv.")
    limits = {"--fail-above": fail_above, "--fail-memory-above": fail_memory_above}
    for flag, limit in limits.items():
        if limit is not None and not math.isfinite(limit):
            raise click.UsageError(f"{flag} needs a number.")
    is_gate = any(limit is not None for limit in limits.values())
    paths, scopes = (a, b or a), (scope, replace(scope, **other))
    markdown |= is_gate and out.as_text and not text
    ways = [by or "op"] if by or not out.as_text else _OVERVIEW
    with (
        ExitStack() as leaving,  # A failed gate is no failure to read.
        _errors_in_markdown(out) if markdown and is_gate else nullcontext(),
        nullcontext() if scheduler is None else cluster_executor(scheduler) as cluster,
    ):
        opened = partial(open_sides, paths, scopes, strict, cluster, options=options)
        try:
            if out.as_text and sys.stdout.isatty() and not (markdown or text):
                sys.exit(_show_screen(f"{a.name} → {(b or a).name}", opened, by, out))
            with progress_bar() as progress:
                sides = opened(progress)
        except NoTree as error:
            if fail_above is not None:
                raise TraceError(f"--fail-above cannot judge: {error.message}", error.fix) from None
            public = markdown and not keep_header
            peaks = diff_memory.change_in_snapshots(paths, scopes, strict, public)
            diff_memory.print_snapshots(peaks, fail_memory_above, top, markdown, out)
            leaving.callback(diff_memory.enforce, peaks, fail_memory_above)
            return
        hosts = sides[0].job.hosts | sides[1].job.hosts if markdown and not keep_header else None
        try:
            for side in sides:
                with progress_bar() as progress:
                    tallies(side, ways, progress)
            peaks = change_in_traces(*sides)
        finally:  # A warning may explain an error.
            for warning in warnings_of(*sides):  # A CI job may post these with the comment.
                warn(warning if hosts is None else shareable(warning, hosts))
    doubts = [] if fail_above is None else cannot_judge(*sides)
    failed = None if doubts else fail_above is not None and _is_slower(*sides, fail_above)
    if not out.as_text:
        memory = diff_memory.as_json(peaks, fail_memory_above, top)
        _print_data(*sides, by or "op", top, failed, doubts, memory, out)
    else:
        gate = "" if fail_above is None else _gate_line(failed, doubts, fail_above)
        memory_lines = [
            diff_memory.headline(peaks),
            diff_memory.gate_line(peaks, fail_memory_above),
        ]
        _print_report(*sides, by, top, gate, memory_lines, markdown, hosts, out)
        diff_memory.print_sites(peaks, top, markdown, out)
    if doubts:
        raise TraceError(
            f"--fail-above cannot judge: {'; '.join(doubts)}.",
            "Give two whole Kineto traces that were recorded alike, or pass --steps-by.",
        )
    if failed:
        click.echo(f"et-tui: {diff_text.headline(*sides)} The limit is {fail_above:g}%.", err=True)
    diff_memory.enforce(peaks, fail_memory_above)
    if failed:
        sys.exit(1)


def _show_screen(
    label: str, opened: Callable[[Progress], tuple[Side, Side]], by: str | None, out: Output
) -> int:
    from et_tui.subjects.diff.screen import diff_screen  # Printing need not wait for Textual.
    from et_tui.toolkit.running import run_screen

    return run_screen(
        label, lambda report: diff_screen(*opened(report), by, report), ascii_only=out.ascii_only
    )


@contextmanager
def _errors_in_markdown(out: Output) -> Iterator[None]:
    """So that no empty comment is posted. The error itself may name a host, so it stays out."""
    try:
        yield
    except TraceError:
        out.line("**Cannot judge: a trace could not be read, or lacks what was asked for.**")
        raise


def _is_slower(a: Side, b: Side, percent: float) -> bool:
    return any(
        each and (each.percent or 0) > percent for each in (step_change(a, b), gap_change(a, b))
    )


def _gate_line(failed: bool | None, doubts: list[str], percent: float) -> str:
    if doubts:
        return f"Cannot judge: {'; '.join(doubts)}."
    return f"{'Failed' if failed else 'Passed'}: the limit is {percent:+g}%."


def _print_data(
    a: Side,
    b: Side,
    by: str,
    top: int | None,
    failed: bool | None,
    doubts: list[str],
    memory: dict[str, Any] | None,
    out: Output,
) -> None:
    rows, change = changes(a, b, by), step_change(a, b)
    out.rows(
        rows.head(top) if top else rows,
        (),
        unlike=unlike(a, b),
        summary=diff_text.headline(a, b),
        step=change and change._asdict() | {"within_noise": change.within_noise},
        a={"label": a.describe(), "steps": a.steady_steps},
        b={"label": b.describe(), "steps": b.steady_steps},
        notes=left_out(a, b),
        gap=(gap := gap_change(a, b)) and gap._asdict(),
        phases=[each._asdict() for each in phase_changes(a, b)],
        parts=[each._asdict() for each in part_changes(a, b)],
        by=by,
        memory=memory,
        failed=diff_memory.either_failed(failed, memory),
        cannot_judge=doubts + (memory["cannot_judge"] if memory else []),
    )


def _print_report(
    a: Side,
    b: Side,
    by: str | None,
    top: int | None,
    gate: str,
    memory_lines: list[str],
    markdown: bool,
    hosts: set[str] | None,
    out: Output,
) -> None:
    """Unless `hosts` is None, those and home folders are left out."""
    caution = diff_text.caution(a, b)
    lead = [caution, diff_text.headline(a, b)]
    bold = [line for line in ([gate, *lead] if cannot_judge(a, b) else [*lead, gate]) if line]
    bold += filter(None, memory_lines)
    plain = [f"A: {a.describe()}", f"B: {b.describe()}", *left_out(a, b)]
    plain += diff_text.where_changed(a, b)
    if hosts is not None:
        bold = [shareable(line) for line in bold]
        plain = [shareable(line, hosts) for line in plain]
    if markdown:
        lines = [line for text in bold for line in (f"**{diff_text.markdown_text(text)}**", "")]
        for line in [*lines, *(f"- {diff_text.markdown_text(text)}" for text in plain)]:
            out.line(line)
    else:
        for line in [*bold, "", *plain]:
            out.paragraph(line, bold=line in bold)
    top = (_ROWS if by else _OVERVIEW_ROWS) if top is None else top
    tables = {way: _changed(changes(a, b, way), top) for way in ([by] if by else _OVERVIEW)}
    for way, rows in tables.items():
        if len(rows):
            out.line()
            shown = diff_text.row_columns(way, rows, _LEAST_NAME)
            public = rows if hosts is None else frame_without_home(rows)
            for line in diff_text.markdown_table(public, shown) if markdown else ():
                out.line(line)
            if not markdown:
                out.table(rows, shown)
    out.line()
    if not any(map(len, tables.values())):
        out.line(f"No {by or 'op or kernel'} changed.")
    elif step_change(a, b):
        each = "in one step" if a.steady_steps else "in all"
        note = f"Times are each row's own, {each}. Calls are counted over the whole scope."
        (out.line if markdown else out.paragraph)(note)


def _changed(rows: pl.DataFrame, top: int) -> pl.DataFrame:
    rows = rows.filter(rows["status"] != "same")
    return rows.head(top) if top else rows
