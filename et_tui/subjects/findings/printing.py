"""Print a verdict and its findings."""

from typing import TYPE_CHECKING

from et_tui.console.output import Output
from et_tui.subjects.findings.text import evidence, figures, outlook_text, promise

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.findings import Outlook, Verdict


def print_verdict(out: Output, verdict: "Verdict", ranks: list[int]) -> None:
    """With several `ranks` in the scope, say so if the verdict is about only one of them."""
    is_of_one = verdict.rank is not None and verdict.ranks is None
    whose = f"Rank {verdict.rank}. " if is_of_one and len(ranks) > 1 else ""
    out.paragraph(whose + verdict.headline, bold=True)
    if verdict.advice:
        out.paragraph(verdict.advice)


def print_findings(out: Output, findings: "pl.DataFrame", outlook: "Outlook | None") -> None:
    rows = findings.rows(named=True)
    for row, (time, share) in zip(rows, figures(rows), strict=True):
        gain = f"{time:>8} {share:>5}  "
        out.line()
        out.paragraph(row["title"], gain, bold=True)
        if text := promise(row):
            out.paragraph(text, " " * len(gain))
        out.paragraph(f"{evidence(row)} See --node={row['node']}.", " " * len(gain))
        out.paragraph(row["suggestion"], "Try: ".rjust(len(gain)))
    if text := outlook_text(outlook, memory_leads=not all(row["cost_ns"] for row in rows)):
        out.line()
        out.paragraph(text)
