"""The events of an export, gathered by process as its tables are read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from et_engine.arrays.mapped import GrowingColumn
from et_engine.arrays.types import Ints
from et_engine.build.events import Events, Label

ID_BITS = 24
"""A global id is a machine's number, then the pid in this many bits, then the tid in as many."""
ID_MASK = (1 << ID_BITS) - 1
SYSTEM_CALL, WAIT = "system_call", "cuda_sync"
RUNTIME_CALL, DRIVER_CALL = "cuda_runtime", "cuda_driver"
NESTED, FREE, NUMBERED = "X", "free", "numbered"
"""A label's phase. A `FREE` range need not nest, and a `NUMBERED` op has a sequence number."""


class TableRows(NamedTuple):
    """What `Events` holds of each row, less its label."""

    start: Ints
    dur: Ints
    correlation: Ints
    position: Ints


class ProcessEvents:
    def __init__(self) -> None:
        self.codes: dict[Label, int] = {}
        self._columns = [GrowingColumn(code) for code in "iqqqi"]

    def append(self, *values: Ints) -> None:
        for column, added in zip(self._columns, values, strict=True):
            column.append(added)

    def take(self) -> Events:
        """Uses up what was gathered."""
        columns, self._columns = self._columns, []
        return Events(list(self.codes), *(column.finish() for column in columns))


@dataclass
class Capture:
    processes: dict[int, ProcessEvents] = field(default_factory=lambda: defaultdict(ProcessEvents))
    """By global id, less the tid's bits."""
    thread_names: dict[int, str] = field(default_factory=dict)
    """By global id."""
    has_shapes: bool = False

    def add(
        self,
        rows: TableRows,
        keys: Sequence[Ints],
        labels_of: Callable[..., Sequence[Label]],
        grouped: tuple[Ints, Ints] | None = None,
    ) -> None:
        """Rows that agree in all `keys` share a label. The first key is their global id.

        `labels_of` gets a list for each key, with one value for each label. `grouped` is the
        `groups` of these keys, or of more, if that is at hand.
        """
        first, group = grouped or groups(keys)
        labels = labels_of(*(key[first].tolist() for key in keys))
        process = keys[0][first] >> ID_BITS
        owners = [self.processes[number].codes for number in process.tolist()]
        pairs = zip(owners, labels, strict=True)
        code = np.array([codes.setdefault(label, len(codes)) for codes, label in pairs])[group]
        of_row = process[group]
        for number in np.unique(process).tolist():
            own = np.flatnonzero(of_row == number)
            self.processes[number].append(*(column[own] for column in (code, *rows)))


def groups(keys: Sequence[Ints]) -> tuple[Ints, Ints]:
    """A row for each distinct combination of keys, and which of those each row has."""
    keys = [key for key in keys if key.min() != key.max()] or keys[:1]
    order = np.lexsort(keys)
    is_new = np.zeros(len(order), np.bool_)
    is_new[:1] = True
    for key in keys:
        is_new[1:] |= np.diff(key[order]) != 0
    group = np.empty(len(order), np.intp)
    group[order] = np.cumsum(is_new) - 1
    return order[is_new], group
