"""What `memory` prints of a trace."""

import polars as pl

from et_engine.analysis.memory.across import peaks_by_rank, where_fullest
from et_engine.analysis.memory.failures import failures_in, traced_failure
from et_engine.analysis.memory.lines import likely_line
from et_engine.analysis.memory.usage import memory
from et_engine.base import units
from et_engine.base.text import short_name
from et_tui.console.options import Request
from et_tui.console.output import Output, warn
from et_tui.subjects.memory import text as memory_text


def print_trace(
    request: Request, out: Output, device: str | None, by: str, at: str, top: int
) -> None:
    with request.opened() as job:
        peaks = peaks_by_rank(job, request.scope, device)
        trace, scope = where_fullest(job, request.scope, peaks, device)
        found = memory(trace, scope, device, by, at).in_job(trace.place)
    for warning in found.warnings:
        warn(warning)
    rows = found.live.head(top) if top else found.live
    folders, first_id = job.source_folders(trace.rank), trace.place.first_id
    lines = [
        None if node is None or by == "module" else likely_line(trace, node - first_id, folders)
        for node in rows["node"]
    ]
    rows = rows.with_columns(likely_line=pl.Series(lines, dtype=pl.String))
    last = [traced_failure(trace, row) for row in failures_in(trace, *found.window)[-1:].tolist()]
    if not out.as_text:
        out.rows(
            rows,
            (),
            rank=found.rank,
            **found.usage._asdict(),
            at=at,
            earlier_bytes=found.earlier_bytes,
            **memory_text.split_keys(found.split),
            failures=[
                {"requested_bytes": each.requested_bytes, "node": trace.place.id_in_job(each.node)}
                | each.shortage._asdict()
                for each in last
            ],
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
        if usage == found.usage and (besides := memory_text.earlier(found)):
            when = "" if at == "peak" else f"at the {at}, "
            out.paragraph(f"{when}{besides}. {memory_text.uncounted(found.split)}", " " * 8)
        if failed := memory_text.failures(usage):
            out.line(f"{usage.device:<8}{failed}", bold=True)
    for each in last:
        out.paragraph(f"{each.shortage.reason} {each.shortage.advice}", " " * 8)
    out.line()
    memory_text.print_split(out, found.split, f"the {at}")
    out.line()
    out.line(f"Live on {found.usage.device} at the {at}:")
    filled = [c for c in memory_text.live_columns(by) if rows[c.key].is_not_null().any()]
    out.rows(rows, filled, "Nothing that the trace saw allocated.")
    if len(rest := found.live[len(rows) :]):
        out.line(f"and {len(rest):,} more, {units.size(rest['bytes'].to_numpy().sum())}")
    if len(found.steps):
        out.line()
        out.table(found.steps, memory_text.STEP_COLUMNS)
    if growth := memory_text.growth(found):
        out.line(f"Allocated memory: {growth}.")
    for path in sorted(folders[0].glob(f"rank-{found.rank}.snapshot.json*")):
        out.line(f"For the segments and every block, run: et-tui memory {path}")
