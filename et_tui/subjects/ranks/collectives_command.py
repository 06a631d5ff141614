import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.subjects.ranks import text as ranks_text


@click.command("collectives")
@reads_traces(cluster=True)
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help="Only the N longest waits; 0 for all. A printed table has 40 unless told.",
)
@click.option("--calls", is_flag=True, help="A row for each rank's part in each collective.")
@reports()
def command(request: Request, top: int | None, calls: bool, out: Output) -> None:
    """Match collectives across ranks, and split each into waiting and transfer.

    \b
    Examples:
      et-tui collectives traces/
      et-tui collectives traces/ --step 3 --top 5
      et-tui collectives traces/ --calls --rank 1 --csv
    """
    scope = request.scope
    with request.opened() as job:
        from et_engine.analysis.ranks.collectives.matching import by_collective, involving
        from et_engine.analysis.ranks.survey import survey
        from et_engine.job.across import one_rank

        rank, ids = scope.rank, None
        if scope.node is not None or scope.annotation is not None:
            trace, part = one_rank(job, scope)
            rank, ids = part.rank, part.ids(trace) + trace.place.first_id
        elif rank is not None:
            job.files_of(rank)  # Refuses a rank that is not there.
        ranks = survey(job, scope.phase).at_step(scope.step)
    own, whole = involving(ranks.calls, rank, ids)
    rows, notes = own if calls else by_collective(whole), list(ranks.notes)
    if not calls and (~rows["complete"] & rows["algbw"].is_not_null()).any():
        notes.append(ranks_text.LOWER_BOUND)
    top = (40 if out.as_text else 0) if top is None else top
    if 0 < top < len(rows):
        notes.append(f"These are the {top} longest waits of {len(rows):,}. --top 0 shows all.")
        rows = rows.sort("wait_ns", "dur_ns", descending=True, nulls_last=True)[:top]
    shown = tuple(column for column in ranks_text.COLLECTIVES if column.key in rows)
    out.rows(
        rows,
        ranks_text.filled(shown, rows),
        "No collectives in this scope.",
        matched=own["match"].count(),
        unmatched=own["match"].null_count(),
        notes=notes,
    )
    for line in ["", *notes] if notes and out.as_text and len(rows) else ():
        out.line(line)
