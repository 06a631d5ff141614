"""Compare two runs, two steps or two ranks."""

from et_engine.analysis.diff.rows import changes, children
from et_engine.analysis.diff.sides import (
    Side,
    StepChange,
    cannot_judge,
    left_out,
    step_change,
    unlike,
)
from et_engine.analysis.diff.tally import WAYS, slowest_call, tallies

__all__ = [
    "WAYS",
    "Side",
    "StepChange",
    "cannot_judge",
    "changes",
    "children",
    "left_out",
    "slowest_call",
    "step_change",
    "tallies",
    "unlike",
]
