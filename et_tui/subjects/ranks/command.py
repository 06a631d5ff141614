import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.subjects.ranks import text as ranks_text

_EXTRA_ROWS = 5


@click.command("ranks")
@reads_traces(cluster=True)
@click.option(
    "--top",
    type=click.IntRange(0),
    default=32,
    metavar="N",
    help="Ranks in the printed table, the latest first if not all fit; 0 for all.",
)
@reports()
def command(request: Request, top: int, out: Output) -> None:
    """Compare the ranks of a job, and name the one that the others wait for.

    It predicts the step with that rank mended, and for a pipeline gives each stage's bubble.
    Times are means over the steps. --node and --annotation choose the step that holds them.

    \b
    Examples:
      et-tui ranks traces/
      et-tui ranks traces/ --step 3 --json
      et-tui ranks /shared/traces --scheduler tcp://head:8786
    """
    scope = request.scope
    with request.opened() as job:
        from et_engine.analysis.mending import mended_step
        from et_engine.analysis.ranks import pipeline
        from et_engine.analysis.ranks.survey import survey, what_held_up
        from et_engine.job.across import step_of
        from et_engine.job.assign import missing_ranks, say_missing

        ranks = survey(job, scope.phase).at_step(step_of(job, scope))
        found = ranks.straggler
        meanwhile = what_held_up(job, ranks, found.rank) if found else None
        stages, slow = pipeline.stages(ranks), pipeline.slow_ranks(ranks)
        mended = mended_step(job, ranks, slow)
    setter = pipeline.pace_setter(stages) if slow else None
    rows = ranks.rows if scope.rank is None else ranks.rows.filter(rank=scope.rank)
    missing, world = missing_ranks(job.recordings)
    notes = list(ranks.notes)
    if missing and len(job.ranks) == 1:
        notes.insert(0, say_missing(missing, world))
    if not out.as_text:
        return out.rows(
            rows,
            (),
            straggler=found and found.rank,
            late_ns=found and found.late_ns,
            stragglers=[each.rank for each in ranks.stragglers],
            meanwhile=[] if meanwhile is None else meanwhile,
            slow_ranks=slow,
            predicted_step_ns=mended and mended.predicted_ns,
            if_waits_ns=mended and mended.if_waits_ns,
            predicted_from=mended and {"steps": mended.steps, "step_ns": mended.recorded_ns},
            stages=[stage._asdict() for stage in stages],
            pace_stage=setter and setter.stage,
            steps=ranks.steps,
            cells=ranks.cells if scope.rank is None else ranks.cells.filter(rank=scope.rank),
            missing=missing,
            notes=notes,
            warnings=job.warnings,
        )
    out.paragraph(ranks_text.headline(ranks), bold=True)
    if mended:
        out.paragraph(ranks_text.outlook(mended))
    elif slow:
        out.paragraph(ranks_text.unknown_outlook())
    if stages:
        out.line()
        out.table(ranks_text.stage_rows(stages), ranks_text.STAGES)
    if meanwhile is not None and len(meanwhile) and found and found.rank in slow:
        out.line()
        out.table(meanwhile.head(_EXTRA_ROWS), ranks_text.MEANWHILE)
    if 0 < top < len(rows):
        notes.append(f"These are the {top} latest of {len(rows):,} ranks. --top 0 shows all.")
        rows = rows.sort("late_ns", descending=True, nulls_last=True, maintain_order=True)[:top]
    out.line()
    out.table(rows, ranks_text.filled(ranks_text.RANKS, rows))
    if notes:
        out.line()
    for line in notes:
        out.paragraph(line)
    return None
