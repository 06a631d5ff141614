"""How much of any span of time the path spends on each kind of segment, for drawing it."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS
from et_engine.arrays import coverage
from et_engine.arrays.intervals import merge
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import joined


class PathCoverage:
    """Answers in time that grows with the cells asked about, not with the segments."""

    def __init__(self, batches: Iterable[pl.DataFrame]) -> None:
        spans: list[list[tuple[Ints, Ints]]] = [[] for _ in SEGMENT_KINDS]
        for batch in batches:
            part = batch["kind"].to_physical().to_numpy()
            start, end = batch["start_ns"].to_numpy(), batch["end_ns"].to_numpy()
            for code, own in enumerate(spans):
                own.append(merge(start[part == code], end[part == code]))
        self._parts = []
        for own in spans:
            starts, ends = joined(s for s, _ in own), joined(e for _, e in own)
            own.clear()
            self._parts.append(coverage.Coverage(starts, ends))

    def commonest(self, edges: Ints) -> Ints:
        """For each cell between `edges`, the `Part` that fills most of it, or NONE."""
        within = np.diff([part.until(edges) for part in self._parts])
        return np.where(within.any(axis=0), within.argmax(axis=0), NONE)
