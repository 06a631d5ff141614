from dataclasses import replace

import click

from et_engine.base import units
from et_engine.base.text import short_name
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output, warn
from et_tui.subjects.memory import text as memory_text


@click.command("memory")
@reads_traces(cluster=True)
@click.option("--device", metavar="NAME", help="Such as cuda:0 or cpu; by default the fullest GPU.")
@click.option(
    "--by",
    type=click.Choice(["site", "op", "module", "source"]),
    default="site",
    help="What a row is. A site is an op, its module and its line.",
)
@click.option(
    "--at",
    type=click.Choice(["peak", "end"]),
    default="peak",
    help="When in the scope to list what is live. The end shows a leak.",
)
@click.option("--top", type=click.IntRange(0), default=20, metavar="N", help="Rows; 0 for all.")
@reports()
def command(request: Request, device: str | None, by: str, at: str, top: int, out: Output) -> None:
    """Show the peak of memory, what is live there, and growth from step to step.

    The trace must have been recorded with profile_memory=True.

    \b
    Examples:
      et-tui memory trace.json.gz
      et-tui memory trace.json.gz --step 3 --by module
      et-tui memory trace.json.gz --at end --by source --json
    """
    from et_engine.analysis.memory.across import fullest_rank, peaks_by_rank
    from et_engine.analysis.memory.usage import memory
    from et_engine.job.across import one_rank

    with request.opened() as job:
        peaks, wanted = peaks_by_rank(job, request.scope, device), request.scope
        if wanted.annotation is None:  # An instance is counted across ranks, and is in one.
            wanted = replace(wanted, rank=fullest_rank(peaks, device))
        trace, scope = one_rank(job, wanted)
        found = memory(trace, scope, device, by, at).in_job(trace.place)
    for warning in found.warnings:
        warn(warning)
    rows = found.live.head(top) if top else found.live
    if not out.as_text:
        out.rows(
            rows,
            (),
            rank=found.rank,
            **found.usage._asdict(),
            at=at,
            earlier_bytes=found.earlier_bytes,
            growth_bytes=found.growth_bytes,
            devices=[usage._asdict() for usage in found.devices],
            steps=found.steps,
            ranks=peaks,
        )
        return
    out.line(f"{trace.label}: {scope.describe(trace)}", bold=True)
    if len(peaks) > 1:
        out.paragraph(memory_text.among_ranks(peaks, found.rank))
    out.line()
    for usage in found.devices:
        words = f"{usage.device:<8}peak {units.size(usage.peak_bytes)}"
        if usage.node is not None:
            name = short_name(trace.name(usage.node - trace.place.first_id))
            words += f" in {name} (id {usage.node})"
        if usage.reserved_bytes:
            words += f", {units.size(usage.reserved_bytes)} reserved"
        out.line(words)
        if failed := memory_text.failures(usage):
            out.line(f"{usage.device:<8}{failed}", bold=True)
    out.line()
    besides = memory_text.earlier(found)
    out.line(f"Live on {found.usage.device} at the {at}{f' ({besides})' if besides else ''}:")
    filled = [c for c in memory_text.live_columns(by) if rows[c.key].is_not_null().any()]
    out.rows(rows, filled, "Nothing that the trace saw allocated.")
    if len(rest := found.live[len(rows) :]):
        out.line(f"and {len(rest):,} more, {units.size(rest['bytes'].to_numpy().sum())}")
    if len(found.steps):
        out.line()
        out.table(found.steps, memory_text.STEP_COLUMNS)
    if growth := memory_text.growth(found):
        out.line(f"Allocated memory: {growth}.")
