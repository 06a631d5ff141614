"""The little that is needed of a rank, so that a thousand can be compared without their tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from et_engine.analysis.ranks.collectives.calls import COLUMNS, collective_rows
from et_engine.analysis.ranks.step_parts import STEP_COLUMNS, step_rows
from et_engine.base.lazy import pl
from et_engine.job.sources import Source
from et_engine.model.scope import WHOLE
from et_engine.store import results

_FILES_AT_ONCE = 16  # Their rows are Python objects until they are in a frame.

Rows = list[tuple[Any, ...]]


class Digest(NamedTuple):
    steps: pl.DataFrame
    """As `step_rows` describes them."""
    calls: pl.DataFrame
    """As `collective_rows` gives them."""


def digest_of(source: Source) -> bytes:
    """One file's digest, packed. It is cached beside the index, and making it needs no Polars."""
    if (digest := cached_digest(source)) is None:
        trace = source.trace()
        digest = msgspec.msgpack.encode((step_rows(trace), collective_rows(trace, WHOLE)))
        trace.clear_cache()
        results.write(source.indexed.location, _key(source), digest)
    return digest


def cached_digest(source: Source) -> bytes | None:
    """As `digest_of`, if that takes no work."""
    return source.digest or results.read(source.indexed.location, _key(source))


def _key(source: Source) -> str:
    return f"digest {source.part.identity} {source.part.member} {source.part.rank}"


def unpacked(files: Sequence[bytes]) -> Digest:
    """Packed digests as one, in which `rank` is the index into `files`."""
    parts = []
    for first in range(0, len(files), _FILES_AT_ONCE):
        steps, calls = zip(
            *map(msgspec.msgpack.decode, files[first : first + _FILES_AT_ONCE]), strict=True
        )
        parts.append((_frame(steps, STEP_COLUMNS, first), _frame(calls, COLUMNS, first)))
    return Digest(*(pl.concat(frames) for frames in zip(*parts, strict=True)))


def _frame(files: Sequence[Rows], columns: Mapping[str, type], first: int) -> pl.DataFrame:
    frame = pl.DataFrame([row for rows in files for row in rows], columns, orient="row")
    places = [place for place, rows in enumerate(files, first) for _ in rows]
    return frame.with_columns(pl.Series("rank", places, pl.Int64))
