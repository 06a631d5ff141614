import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output

_MOST_ROWS, _LONGEST_ROWS = 40, 10  # All steps are listed, or else only the longest.
_WIDTH, _PLOT_HEIGHT = 78, 12


@click.command("steps")
@reads_traces(cluster=True)
@click.option(
    "--top", type=click.IntRange(0), metavar="N", help="Only the N longest; 0 for all, as in JSON."
)
@reports()
def command(request: Request, top: int | None, out: Output) -> None:
    """Divide training steps into their parts, and a server's iterations into their phases.

    \b
    Examples:
      et-tui steps trace.json.gz
      et-tui steps traces/ --phase decode --csv
    """
    with request.opened() as job:
        from et_engine.analysis.steps.phases import by_batch, by_phase
        from et_engine.analysis.steps.table import job_steps

        rows = job_steps(job, request.scope)
    from et_engine.model.tracks import FOUND_BY
    from et_tui.subjects.steps import text
    from et_tui.subjects.steps.plot import plots
    from et_tui.toolkit.widgets.lines import plain

    phases, batches, count = by_phase(rows), by_batch(rows), len(rows)
    rules = rows["found_by"].unique(maintain_order=True)
    if top is None:
        top = _LONGEST_ROWS if out.as_text and count > _MOST_ROWS else 0
    if 0 < top < count:
        rows = rows.top_k(top, by="period_ns").sort("rank", "step")
    if not out.as_text or rows.is_empty():
        out.rows(rows, (), "No step is in this scope.", phases=phases, batches=batches)
        return
    out.line(f"Steps were found {' and '.join(FOUND_BY[rule] for rule in rules)}.")
    out.line()
    out.table(phases, text.phase_columns(phases))
    for lines in plots(batches, _WIDTH, _PLOT_HEIGHT).values():
        for line in ([], *lines):
            out.line(plain(line))
    rows = text.with_notes(rows)
    if len(rows) < count:
        out.line()
        out.line(f"The {len(rows):,} longest steps of {count:,}, in order; --top 0 lists all.")
    has_device = text.has_device(rows)
    for on_device in [False, True] if has_device and text.has_host(rows) else [has_device]:
        out.line()
        if has_device:
            out.line("On the device" if on_device else "On the host", bold=True)
        out.table(rows, text.step_columns(rows, on_device))
