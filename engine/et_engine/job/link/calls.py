"""What linking needs to know of each op and annotation, read in one pass over a file's text."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.base.lazy import pl
from et_engine.model.arguments import Argument, et_argument, event_arguments
from et_engine.model.details import Details, OpInputs
from et_engine.model.schema import ANNOTATIONS, Kind, among
from et_engine.model.table import RankTables

LINKABLE = ANNOTATIONS | {Kind.OP}
_BATCH = 1 << 13  # Each decoded entry keeps its whole piece of text alive.


@dataclass
class Calls:
    rows: pl.DataFrame
    code: Ints
    """By id in the table, an index into `texts`. Calls with the same inputs share one."""
    texts: list[bytes]
    """The first is empty: it stands for inputs that were not recorded."""
    details: Details

    def inputs(self, code: int) -> list[Argument]:
        found = self.details.inputs_in(self.texts[code]) if code else []
        return event_arguments(found) if isinstance(found, OpInputs) else [*map(et_argument, found)]


def timed_calls(table: RankTables) -> Calls:
    calls = _calls(table, table.event_details.files[0], table.col.event, "event")
    names = table.col.name[calls.rows["event"].to_numpy()]
    calls.rows = calls.rows.with_columns(name=names.astype(np.int64))
    return calls


def et_calls(table: RankTables) -> Calls:
    """The rows are in the order that the calls began."""
    calls = _calls(table, table.et_details.files[0], table.col.et_event, "node")
    ids = calls.rows["node"].to_numpy()
    rows = calls.rows.drop("external").rename({"sequence": "seq_id"})
    calls.rows = rows[np.lexsort((ids, table.col.source_id[ids]))]
    return calls


def _calls(table: RankTables, details: Details, positions: Ints, key: str) -> Calls:
    ids = np.flatnonzero(among(table.col.kind, LINKABLE))
    ids = ids[np.argsort(positions[ids])]  # In the file's order, each piece is unpacked once.
    columns: dict[str, list[int]] = {"rf_id": [], "external": [], "sequence": []}
    codes = defaultdict(itertools.count(1).__next__, {b"": 0})
    code = np.zeros(len(table.col.kind), np.int64)
    for batch in np.split(ids, range(_BATCH, len(ids), _BATCH)):
        calls = details.calls(positions[batch])
        columns["rf_id"] += [call.record_function for call in calls]
        columns["external"] += [call.external for call in calls]
        columns["sequence"] += [call.sequence for call in calls]
        code[batch] = [codes[call.inputs] for call in calls]
    rows = pl.DataFrame(columns, dict.fromkeys(columns, pl.Int64), strict=False).with_columns(
        pl.Series(key, ids),
        track=table.col.track[ids],
        step=table.col.step[ids],
        is_step=table.col.kind[ids] == Kind.STEP,
    )
    return Calls(rows, code, list(codes), details)
