"""Say why a scope is slow: a verdict, and findings ranked by what a fix would gain.

`case` holds the path in the forms that rules ask for, `causes` the stretches of it that have a
known cause, `rules` the findings, and `bound` the verdict. `practice` keeps advice to what the
program does not do yet. Each finding assumes a `change`; `effect` turns that into shorter edges,
`model` solves the graph with them, and `gains` chooses the graphs. `examine` does all that for one
rank, and the package `job` for a path through several. docs/findings.md defines each.
"""

from et_engine.analysis.findings.diagnosis import diagnose, findings, verdict
from et_engine.analysis.findings.finding import Diagnosis, Outlook, Verdict

__all__ = ["Diagnosis", "Outlook", "Verdict", "diagnose", "findings", "verdict"]
