"""The little that is needed of a rank, so that a thousand can be compared without their tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from et_engine.analysis.gpu.device import gpu_work
from et_engine.analysis.ranks.collectives import collective_ids
from et_engine.analysis.ranks.collectives.calls import COLUMNS, collective_rows
from et_engine.arrays.coverage import Coverage
from et_engine.base.lazy import pl
from et_engine.job.sources import Source
from et_engine.model.schema import Kind
from et_engine.model.scope import WHOLE
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace
from et_engine.store import results

PARTS = ("compute_ns", "comm_ns", "memory_ns", "idle_ns")
_STEPS = dict.fromkeys(("rank", "step", "step_ns", *PARTS), int)
_FILES_AT_ONCE = 16  # Their rows are Python objects until they are in a frame.

Rows = list[tuple[Any, ...]]


class Digest(NamedTuple):
    steps: pl.DataFrame
    """As `step_rows` describes them."""
    calls: pl.DataFrame
    """As `collectives` gives them."""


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
        parts.append((_frame(steps, _STEPS, first), _frame(calls, COLUMNS, first)))
    return Digest(*(pl.concat(frames) for frames in zip(*parts, strict=True)))


def _frame(files: Sequence[Rows], columns: Mapping[str, type], first: int) -> pl.DataFrame:
    frame = pl.DataFrame([row for rows in files for row in rows], columns, orient="row")
    places = [place for place, rows in enumerate(files, first) for _ in rows]
    return frame.with_columns(pl.Series("rank", places, pl.Int64))


def step_rows(trace: RankTrace) -> Rows:
    """One row for each step: `rank`, `step`, `step_ns`, and the `PARTS` that add up to it.

    The parts are the GPU's time during the step: communication counts where no compute hides it,
    and copies where neither does. With no GPU, ops are the compute. A trace that marks no steps
    is one row with a null `step`; one with no times has null times.
    """
    col, rank, scope, steps = trace.col, trace.rank, WHOLE, trace.table.steps
    numbers: Sequence[int | None] = [step.step for step in steps] if steps else [None]
    if not trace.has_times:
        return [(rank, number, *[None] * 5) for number in numbers]
    start, length = np.array([(s.start_ns, s.dur_ns) for s in steps] or [scope.window(trace)]).T
    if not steps:
        length -= start
    work, comm, rows = gpu_work(trace, scope), collective_ids(trace, scope), scope.rows(trace)
    compute = work[col.kind[work] == Kind.KERNEL]
    if not len(work):
        compute = where(rows, col.kind[rows] == Kind.OP)
        compute = compute[col.kind[col.parent[compute]] != Kind.OP]
    layers = [compute, np.append(compute, comm), np.concatenate((compute, comm, work))]
    covered = [
        Coverage(col.start[ids], col.start[ids] + col.dur[ids]).during(start, start + length)
        for ids in layers
    ]
    times = np.vstack((length, np.diff([*covered, length], axis=0, prepend=0))).T.tolist()
    return [(rank, number, *row) for number, row in zip(numbers, times, strict=True)]
