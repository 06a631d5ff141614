"""Print a verdict and its findings."""

from typing import TYPE_CHECKING

from et_engine.base import units
from et_tui.console.output import Output

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.findings import Verdict


def print_verdict(out: Output, verdict: "Verdict", ranks: list[int]) -> None:
    """With several `ranks` in the scope, say which one the verdict is about."""
    whose = f"Rank {verdict.rank}. " if len(ranks) > 1 and verdict.rank is not None else ""
    out.paragraph(whose + verdict.headline, bold=True)
    if verdict.advice:
        out.paragraph(verdict.advice)


def print_findings(out: Output, findings: "pl.DataFrame") -> None:
    for row in findings.iter_rows(named=True):
        cost = f"{units.duration(row['cost_ns']):>8} {units.share(row['share']):>5}  "
        cost = cost if row["cost_ns"] else "memory  ".rjust(len(cost))
        out.line()
        out.paragraph(row["title"], cost, bold=True)
        out.paragraph(f"{row['evidence']} See --node={row['node']}.", " " * len(cost))
        out.paragraph(row["suggestion"], "Try: ".rjust(len(cost)))
