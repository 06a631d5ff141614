"""Findings about memory. They cost no time on the path, and come before those that do."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from et_engine.analysis.findings.finding import OUT_OF_MEMORY, Finding, Verdict
from et_engine.analysis.memory.failures import failures_in, traced_failure
from et_engine.analysis.memory.lines import likely_line
from et_engine.analysis.memory.phases import whole_steps
from et_engine.analysis.memory.usage import window_of
from et_engine.analysis.source import autograd
from et_engine.analysis.source.origins import origins
from et_engine.base.text import short_name
from et_engine.base.units import size
from et_engine.base.words import counted, spell
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


def with_memory(
    trace: RankTrace,
    scope: Scope,
    verdict: Verdict,
    timed: pl.DataFrame,
    growth: pl.DataFrame,
    folders: Sequence[Path],
) -> tuple[Verdict, pl.DataFrame]:
    """A scope's verdict and findings, in the light of its memory."""
    rows = _growing(trace, growth, folders)
    if len(failed := failures_in(trace, *window_of(trace, scope))):
        last = traced_failure(trace, failed.item(-1))
        place, source = _place(trace, last.node, folders)
        asked = f"{size(last.requested_bytes)} on {last.device}"
        went_on = any(start > last.time_ns for _, start, _ in whole_steps(trace))
        evidence = f"The request came from {place}. {last.shortage.reason}"
        if len(failed) > 1:
            evidence += f" It is the last of {counted(len(failed), 'failure')}."
        if went_on:
            evidence += " The program went on."
        who = f"Rank {trace.rank} ran out" if trace.place.job_size > 1 else "Out"
        title, advice = f"{who} of memory, asking for {asked}", last.shortage.advice
        rows.insert(
            0,
            _row(
                trace, Finding("out_of_memory", title, 0, last.node or 0, evidence, advice), source
            ),
        )
        # cuDNN tries algorithms until one's workspace fits, and such a failure ends nothing.
        if not (went_on and last.node is not None and "conv" in trace.name(last.node).lower()):
            verdict = verdict._replace(
                bound=OUT_OF_MEMORY,
                headline=f"Out of memory: {place} asked for {asked}.",
                advice="Make it fit first. `et-tui memory` lists what was live.",
                also=None,
                node=last.node,
                source=source,
            )
            timed = timed if went_on else timed.clear()
    return verdict, pl.concat([pl.DataFrame(rows, timed.schema), timed])


def _growing(
    trace: RankTrace, growth: pl.DataFrame, folders: Sequence[Path]
) -> list[dict[str, object]]:
    rows = []
    for device, step_bytes, end_bytes, steps, node in growth.rows():
        is_joined = node is not None and trace.name(node) == "aten::cat"
        if is_joined and not len(autograd.backward_spans(trace)):
            continue  # A cache of keys and values, which is meant to grow with each token.
        evidence = f"It grows through {spell('step', sorted(steps[1:]))}, to {size(end_bytes)}."
        place, source = _place(trace, node, folders)
        finding = Finding(
            "memory_growth",
            f"Memory on {device} grows by {size(step_bytes)} a step",
            0,
            node or 0,
            evidence if node is None else f"{evidence} Most of what is kept comes from {place}.",
            "Look for a list or a sum that keeps tensors from each step, and use .item() or "
            ".detach().cpu(). `et-tui memory --at end` lists what is left.",
        )
        rows.append(_row(trace, finding, source))
    return rows


def _place(trace: RankTrace, node: int | None, folders: Sequence[Path]) -> tuple[str, str | None]:
    """An op and its line in words, and the line alone."""
    if node is None:
        return "code outside any op", None
    op = short_name(trace.name(node).removeprefix(autograd.WRAPPER))
    if line := likely_line(trace, node, folders):
        return f"{op} at {line}", line
    frame, line = origins(trace, [node])["source", "line"].row(0)
    return f"{op} in {short_name(frame)}" if frame else op, line


def _row(trace: RankTrace, finding: Finding, source: str | None) -> dict[str, object]:
    return finding._asdict() | {"share": 0.0, "source": source, "rank": trace.rank}
