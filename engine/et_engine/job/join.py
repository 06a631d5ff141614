"""Join the tables of a rank's files, one after another, into one."""

import hashlib
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import TypeVar

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.model.details import SideTables
from et_engine.model.schema import Columns
from et_engine.model.table import Instants, RankTables

Row = TypeVar("Row", bound=msgspec.Struct)
_Change = Callable[[Ints], Ints]


def join_tables(tables: list[RankTables], base_ns: int) -> RankTables:
    """Ids, tracks and names are renumbered, and times are made to count from `base_ns`."""
    bases = [table.files[0].metadata.base_ns for table in tables]
    if bases == [base_ns]:
        return tables[0]
    names: dict[str, int] = {}
    categories: dict[str, int] = {}
    moved: list[RankTables] = []
    changes: list[dict[str, _Change]] = []
    first_id = first_track = first_event = first_et_event = 0
    for table, base in zip(tables, bases, strict=True):
        instants, shift = table.instants, base - base_ns
        name_codes = _codes(table.names, names)
        ids = range(first_id, first_id + len(table.col.kind))
        changes.append(
            {
                "parent": partial(_offset, by=first_id),
                "track": partial(_offset, by=first_track),
                "name": name_codes.take,
                "category": _codes(table.categories, categories).take,
                "start": partial(np.add, shift),
                "event": partial(_offset, by=first_event),
                "et_event": partial(_offset, by=first_et_event),
                "et_match": partial(_offset, by=first_et_event),
            }
        )
        moved.append(
            replace(
                table,
                files=[replace(table.files[0], ids=ids, shift_ns=shift)],
                tracks=[_moved(track, id=first_id, process=first_id) for track in table.tracks],
                steps=[
                    _moved(step, id=first_id, start_ns=shift, period_start_ns=shift)
                    for step in table.steps
                ],
                by_stream=table.by_stream + first_id,
                instants=Instants(
                    name=name_codes[instants.name],
                    track=_offset(instants.track, first_track),
                    time=instants.time.astype(np.int64) + shift,
                    event=instants.event + first_event,
                ),
            )
        )
        first_id, first_track = ids.stop, first_track + len(table.tracks)
        first_event += len(table.event_details)
        first_et_event += len(table.et_details)

    col = Columns(*(_column(tables, changes, field.name) for field in fields(Columns)))
    counts = [table.link_counts for table in tables if table.link_counts]
    identities = " ".join(
        f"{t.files[0].rank}:{t.identity}{'+' if t.files[0].is_capture else ''}" for t in tables
    )
    identity = hashlib.blake2b(identities.encode(), digest_size=12).hexdigest()
    return RankTables(
        kind="linked" if counts else tables[0].kind,
        has_times=all(table.has_times for table in tables),
        identity=identity if len(tables) > 1 else tables[0].identity,
        files=[table.files[0] for table in moved],
        col=col,
        names=list(names),
        categories=list(categories),
        tracks=[track for table in moved for track in table.tracks],
        steps=[step for table in moved for step in table.steps],
        by_stream=_joined(moved, "by_stream"),
        instants=Instants(
            **{f.name: _joined([t.instants for t in moved], f.name) for f in fields(Instants)}
        ),
        event_details=SideTables.joined([table.event_details for table in tables]),
        et_details=SideTables.joined([table.et_details for table in tables]),
        location=tables[0].location,
        unlinked=tuple(et for table in tables for et in table.unlinked),
        link_counts=(sum(c[0] for c in counts), sum(c[1] for c in counts)) if counts else None,
        link_notes=tuple(note for table in tables for note in table.link_notes),
    )


def _column(tables: list[RankTables], changes: list[dict[str, _Change]], key: str) -> Ints:
    """Filled in a table at a time, so that no changed copy of the whole is held beside it."""
    parts: list[Ints] = [getattr(table.col, key) for table in tables]
    stops = np.cumsum([len(part) for part in parts])
    if all(part.strides == (0,) and NONE in part[:1] for part in parts):  # No file stores it.
        return np.broadcast_to(parts[0][0], stops[-1])
    moves = [each.get(key, np.asarray) for each in changes]
    types = {move(part[:0]).dtype for part, move in zip(parts, moves, strict=True)}
    whole = np.empty(stops[-1], np.result_type(*types))
    for part, move, stop in zip(parts, moves, stops, strict=True):
        whole[stop - len(part) : stop] = move(part)
    return whole


def _codes(texts: list[str], known: dict[str, int]) -> Ints:
    return np.array([known.setdefault(text, len(known)) for text in texts], np.int32)


def _moved(row: Row, **by: int) -> Row:
    """`row` with these amounts added to its fields. A null stays null."""
    values = {key: getattr(row, key) for key in by}
    sums = {key: value + by[key] for key, value in values.items() if value is not None}
    return msgspec.structs.replace(row, **sums)


def _offset(values: Ints, by: int) -> Ints:
    return np.where(values == NONE, values, values + by)


def _joined(holders: list[RankTables] | list[Instants], key: str) -> Ints:
    return np.concatenate([getattr(holder, key) for holder in holders])
