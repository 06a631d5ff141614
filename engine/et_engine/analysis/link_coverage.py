"""How many of the timed ops a linked Execution Trace describes, and why not all."""

from typing import NamedTuple

import numpy as np

from et_engine.arrays.types import NONE
from et_engine.base import units
from et_engine.base.words import some
from et_engine.model.schema import Kind
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


class LinkCoverage(NamedTuple):
    timed_ops: int
    with_node: int
    """Those that have an ET node's arguments."""
    share: float
    other_arguments: int
    """Those whose counterpart in the ET had other shapes, types or scalars."""
    not_in_et: int
    reasons: list[str]

    def __str__(self) -> str:
        parts = [f"{self._part(self.with_node)} of the timed ops have an ET node"]
        if self.other_arguments:
            parts.append(f"{self._part(self.other_arguments)} ran with other arguments")
        if self.not_in_et:
            parts.append(f"{self._part(self.not_in_et)} are not in the ET")
        return ", ".join(parts) + (f": {some(self.reasons, between='; ')}" if self.reasons else "")

    def plus(self, other: "LinkCoverage") -> "LinkCoverage":
        """That of two ranks together."""
        ops, taken = self.timed_ops + other.timed_ops, self.with_node + other.with_node
        return LinkCoverage(
            ops,
            taken,
            taken / ops,
            self.other_arguments + other.other_arguments,
            self.not_in_et + other.not_in_et,
            list(dict.fromkeys(self.reasons + other.reasons)),
        )

    def _part(self, count: int) -> str:
        return units.share(count / self.timed_ops)


def link_coverage(trace: RankTrace, scope: Scope) -> LinkCoverage | None:
    """None unless an ET was linked, and the scope has ops."""
    if trace.table.link_counts is None:
        return None
    col, rows = trace.col, scope.rows(trace)
    is_op = col.kind[rows] == Kind.OP
    if not (ops := int(np.count_nonzero(is_op))):
        return None
    taken, matched = (
        int(np.count_nonzero(is_op & (column[rows] != NONE)))
        for column in (col.et_event, col.et_match)
    )
    reasons = list(dict.fromkeys(trace.table.link_notes))
    return LinkCoverage(ops, taken, taken / ops, matched - taken, ops - matched, reasons)
