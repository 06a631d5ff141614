"""Events with times as flat columns, before they have a place in a tree."""

from typing import NamedTuple

import msgspec
import numpy as np

from et_engine.arrays.blocks import blocks, gather, rows_where
from et_engine.arrays.types import Ints, Mask
from et_engine.base.problems import ProblemKind, Problems

_COLUMNS = ("label", "start", "dur", "correlation", "position")


class Label(NamedTuple):
    """What many events have in common, kept once."""

    phase: str
    """As in a Chrome trace: "X" for a span."""
    category: str
    name: str
    pid: str
    tid: str


class Events(msgspec.Struct):
    """Parallel columns. Times are in nanoseconds; `dur` is negative where the file gives none."""

    labels: list[Label]
    label: Ints
    start: Ints
    dur: Ints
    correlation: Ints
    position: Ints
    """The event's place in the file."""

    def take(self, rows: Ints) -> "Events":
        return Events(self.labels, *(gather(getattr(self, column), rows) for column in _COLUMNS))

    def labelled(self, wanted: Mask) -> Ints:
        """The rows that have a wanted label. `wanted` has an entry for each label."""
        return rows_where(gather(wanted, self.label)) if wanted.any() else np.zeros(0, np.int32)

    def extend(self, more: "Events") -> None:
        """Append rows, whose label codes run on from these."""
        self.labels += more.labels
        for column in _COLUMNS:
            old = getattr(self, column)
            setattr(self, column, np.append(old, getattr(more, column).astype(old.dtype)))

    def keep(self, wanted: Mask) -> None:
        """Drop the other rows. The rest move up in place, which needs no fresh memory."""
        if wanted.all():
            return
        columns: list[Ints] = [getattr(self, name) for name in _COLUMNS]
        count = 0
        for block in blocks(0, len(wanted)):
            rows = np.flatnonzero(wanted[block])
            for column in columns:
                column[count : count + len(rows)] = column[block][rows]
            count += len(rows)
        for name, column in zip(_COLUMNS, columns, strict=True):
            setattr(self, name, column[:count])


def note(problems: Problems, kind: ProblemKind, events: Events, rows: Ints) -> None:
    """Count `rows`, with the first of them in the file as the example."""
    if len(rows):
        row = rows[events.position[rows].argmin()]
        name = events.labels[events.label[row]].name
        shown = name[:60] + "..." if len(name) > 60 else name
        where = f"at event {events.position[row] + 1:,}, {shown!r}"
        problems.add(kind, where, len(rows))
