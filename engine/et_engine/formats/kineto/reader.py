"""Read a Kineto trace into flat columns, in file order."""

import re
from collections.abc import Callable

import numpy as np

from et_engine.arrays.mapped import GrowingColumn
from et_engine.arrays.types import Ints
from et_engine.base.lazy import pl
from et_engine.base.raw_json import raw_entries
from et_engine.build.events import Events, Label
from et_engine.formats.json.batches import batches
from et_engine.formats.json.stream import Document
from et_engine.formats.kineto.batch import DECODER, FLOW, Key, batch_of
from et_engine.formats.kineto.clock import NO_TIME
from et_engine.formats.kineto.first_step import FirstStep
from et_engine.model.preview import Previewer

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_PLAIN_SHAPE = re.compile(rb"0{1,16}(\.000)?,")


def read_events(
    document: Document, keep: Callable[[bytes, int], None], previewer: Previewer | None = None
) -> Events:
    """Read every event but the flows. `keep` gets each piece, compressed, and its event count."""
    codes: dict[Key, int] = {}
    labels: list[Label] = []
    columns, seen = [GrowingColumn(code) for code in "iqqqi"], 0
    first_step = FirstStep(previewer) if previewer else None
    for batch in batches(document, DECODER, batch_of):
        for text, count in batch.texts:
            keep(text, count)
        coded = np.frombuffer(batch.key, np.int32)
        if batch.keys:
            for key in batch.keys:
                if key not in codes:
                    codes[key] = len(labels)
                    labels.append(Label(*key[:3], str(key[3]), str(key[4])))
            kept = np.flatnonzero(coded != FLOW)
            dur = np.frombuffer(batch.dur, np.float64)
            values: tuple[Ints, ...] = (
                np.array([codes[key] for key in batch.keys], np.int32).take(coded[kept]),
                nanoseconds(batch.ts),
                np.where(dur >= 0, np.rint(np.minimum(dur, 1e15) * 1000), -1).astype(np.int64),
                np.frombuffer(batch.correlation, np.int64),
                kept + seen,
            )
            for column, added in zip(columns, values, strict=True):
                column.append(added)
            if first_step:
                first_step.add(Events(labels, *values))
        seen += len(coded)
    return Events(labels, *(column.finish() for column in columns))


def nanoseconds(microseconds: bytes) -> Ints:
    """Exact integers from a JSON array that has no spaces between its values.

    A value that is not a number, or is too large, gives `NO_TIME`.
    """
    listed = microseconds[1:-1] + b","
    alike = _written_alike(listed)
    return _written_anyhow(microseconds) if alike is None else alike


def _written_alike(listed: bytes) -> Ints | None:
    """Kineto's times all have their digits in the same places, so the text is a matrix of them."""
    shapes = listed.translate(_DIGITS_TO_ZERO)
    if not (first := _PLAIN_SHAPE.match(shapes)):
        return None
    count = len(listed) // first.end()
    if shapes != first[0] * count:
        return None
    places = np.flatnonzero(np.frombuffer(first[0], np.uint8) == ord("0"))
    worth = np.zeros(first.end(), np.int64)
    worth[places[::-1]] = 10 ** np.arange(len(places)) * (1 if first[1] else 1000)
    digits = np.frombuffer(listed, np.uint8).reshape(count, -1) - ord("0")
    values: Ints = np.einsum("ij,j", digits, worth)
    return values if values.min() >= 0 else None  # 19 digits wrap at most once.


def _written_anyhow(microseconds: bytes) -> Ints:
    listed = microseconds[1:-1]
    if b'"' in listed or b"[" in listed:  # Then a comma may lie within a value.
        entries = raw_entries(microseconds)
        listed = b",".join(bytes(entry).replace(b",", b";").strip(b'"') for entry in entries)
    values = pl.Series([listed.decode()]).str.split(",").explode()
    exact = values.cast(pl.Decimal(38, 3), strict=False).to_physical()
    return exact.cast(pl.Int64, strict=False).fill_null(NO_TIME).to_numpy()
