"""A run, or two side by side, as the commands print them."""

from typing import Any

import msgspec

from et_engine.replay.run import Run, compare, differences
from et_tui.console.output import Output
from et_tui.subjects.replay import text as replay_text


def print_run(run: Run, out: Output, *, each_call: bool, top: int) -> None:
    """JSON and CSV have every op. Text adds them up by name, unless `each_call`."""
    if not out.as_text:
        out.rows(run.rows, (), **_facts(run))
        return
    passes = len(run.samples_ns)
    out.paragraph(f"{run.selection}: {replay_text.timing(run)}", bold=True)
    count = "1 pass" if passes == 1 else f"{passes:,} passes"
    out.paragraph(f"The median of {count} on {replay_text.machine(run)}. {replay_text.OPS_ONLY}.")
    out.paragraph(f"{replay_text.account(run)}; {replay_text.against_recording(run)}.")
    for note in run.notes:
        out.paragraph(note, "Note: ")
    out.line()
    rows = run.rows if each_call else run.by_name()
    shown = rows.head(top) if top else rows
    out.table(shown, [each for each in replay_text.op_columns(shown) if each.key != "reason"])
    if len(shown) < len(rows):
        out.line(f"and {len(rows) - len(shown):,} more; --top 0 shows all.")
    reasons = shown.select("name", "reason").unique(maintain_order=True).rows()
    if explained := [f"{name}: {reason}" for name, reason in reasons if reason]:
        out.line()
        for text in explained:
            out.paragraph(text)


def print_comparison(a: Run, b: Run, out: Output, *, top: int) -> None:
    rows, changed = compare(a, b), differences(a, b)
    if out.as_text:
        out.paragraph(f"A {a.id} to B {b.id}: {replay_text.change(a, b)}", bold=True)
        out.paragraph("; ".join(changed) or "The selection and the settings are the same.")
        out.line()
        rows = rows.head(top) if top else rows
    out.rows(
        rows, replay_text.COMPARISON, "No op ran.", a=_facts(a), b=_facts(b), differences=changed
    )


def _facts(run: Run) -> dict[str, Any]:
    facts: dict[str, Any] = msgspec.to_builtins(run.heading())
    return facts
