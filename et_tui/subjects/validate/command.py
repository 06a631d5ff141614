from typing import TYPE_CHECKING

import click

from et_engine.base.words import counted
from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.console.progress import progress_bar

if TYPE_CHECKING:
    from et_engine.validation import Validation


@click.command("validate")
@reads_traces()
@reports()
def command(request: Request, out: Output) -> None:
    """Check a trace, and say what it is good for. Exits with 1 if a check fails.

    \b
    Examples:
      et-tui validate run.et.json.gz
      et-tui validate traces/ --step 3
      et-tui validate run.kineto.json.gz run.et.json.gz --json
    """
    from et_engine.validation import validate

    job = request.job()
    with progress_bar() as progress:
        found = validate(job, request.scope, progress)
    if out.as_json:
        out.json({"ok": found.ok, **vars(found)})
    elif out.as_csv:
        out.csv(found.checks)
    else:
        _print(job.label, found, out)
    click.get_current_context().exit(0 if found.ok else 1)


def _print(label: str, found: "Validation", out: Output) -> None:
    count = len(found.problems)
    verdict = "valid" if found.ok else f"not valid, {counted(count, 'problem')}"
    out.line(f"{label}: {verdict}", bold=True)
    out.line()
    for check, status, checked, unit, _ in found.checks.iter_rows():
        seen = counted(checked, unit) if checked else "nothing to check"
        word = {"failed": "FAILED", "passed": "ok"}.get(status, "-")
        out.line(f"  {word:<8}{check:<22}{seen}", bold=status == "failed")
    uses = found.uses.rows(named=True)
    sections = {
        "Problems": found.problems,
        "Notes": found.notes,
        "Good for": [f"{use['use']:<10}{use['gives']}" for use in uses if use["available"]],
        f"To add the rest, give {found.profiler}": [
            f"{use['use']:<10}{use['option']}"
            + (f" (on {use['lacking']})" if use["lacking"] else "")
            for use in uses
            if not use["available"]
        ],
    }
    for title, lines in sections.items():
        if lines:
            out.line()
            out.line(title, bold=True)
        for line in lines:
            out.line(f"  {line}")
