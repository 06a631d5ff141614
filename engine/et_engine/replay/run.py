"""A finished replay, as it is stored and shown."""

from dataclasses import asdict
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from et_engine.model.keys import StoredFile
from et_engine.replay.protocol import Settings

VERSION = 2


class OpResult(msgspec.Struct, omit_defaults=True):
    """What became of one selected op. Its fields are the columns of `Run.rows`."""

    node: int
    rank: int
    name: str
    status: str
    reason: str = ""
    median_ns: int | None = None
    spread_ns: int | None = None
    recorded_ns: int | None = None
    shapes_match: bool | None = None
    finite: bool = True
    source_id: int | None = None
    landmark: tuple[int, int, str] | None = None
    """Its recorded start, length and thread, by which it is found again. It is no column."""


class Counts(msgspec.Struct):
    selected: int
    ran: int
    """The substituted ones included."""
    substituted: int
    skipped: int
    failed: int
    shape_mismatches: int
    shapes_checked: int


class Machine(msgspec.Struct):
    device: str
    device_name: str
    torch: str
    threads: int
    tf32_matmul: bool
    tf32_convolution: bool


class RunHeading(msgspec.Struct, kw_only=True):
    """All of a run but its ops, which is enough for a list."""

    version: int = VERSION
    id: str
    created: datetime
    trace: str
    identity: str
    """The key of the first file. In version 1, a digest of the table of all that was opened."""
    files: list[StoredFile] = []
    """Where the files of its ranks lay among the ids of its ops. Version 1 has none."""
    paths: list[str]
    """What was opened, so that it can be opened again for another run."""
    selection: str
    ranks: list[int]
    settings: Settings
    environment: Machine
    ops: Counts
    samples_ns: list[int]
    """The time of each pass over the whole sequence; of several ranks, the slowest's."""
    median_ns: int | None
    spread_ns: int | None
    """The interquartile range."""
    op_sum_ns: int | None
    """The sum of the ops' own medians."""
    recorded_ns: int | None
    """The sum of the recorded times of the ops that ran."""
    ratio: float | None
    """Replayed over recorded time, of the ops that have both."""
    comparable: bool
    """Whether there are recorded times, taken on this kind of device."""
    estimated_bytes: int
    notes: list[str]

    @property
    def device(self) -> str:
        return self.environment.device


_SCHEMA: dict[str, Any] = {
    "node": pl.Int64,
    "rank": pl.Int64,
    "name": pl.String,
    "status": pl.String,
    "reason": pl.String,
    "median_ns": pl.Int64,
    "spread_ns": pl.Int64,
    "recorded_ns": pl.Int64,
    "shapes_match": pl.Boolean,
    "finite": pl.Boolean,
    "source_id": pl.Int64,
}


def frame_of(ops: list[OpResult]) -> pl.DataFrame:
    return pl.DataFrame(list(map(attrgetter(*_SCHEMA), ops)), _SCHEMA, orient="row")


class Run(RunHeading, kw_only=True):
    """The outcome of a replay."""

    calls: list[OpResult]
    left_out: list[OpResult] = []
    """The selected ops that `Settings.mode` excluded, so that another mode can be tried."""

    def heading(self) -> RunHeading:
        return RunHeading(**{name: getattr(self, name) for name in RunHeading.__struct_fields__})

    @property
    def rows(self) -> pl.DataFrame:
        """One row for each selected op, in order: the fields of `OpResult`, and `ratio`."""
        ratio = self._ratio(pl.col("median_ns"), pl.col("recorded_ns"))
        return frame_of(self.calls).with_columns(ratio=ratio)

    def by_name(self, rows: pl.DataFrame | None = None) -> pl.DataFrame:
        """`rows` added up by `name` and `status`, with `calls`: failures first, then by time."""
        rows = self.rows if rows is None else rows
        summed = (
            pl.when(pl.col(key).count() > 0).then(pl.col(key).sum())
            for key in ("median_ns", "spread_ns", "recorded_ns")
        )
        reasons = pl.col("reason").filter(pl.col("reason") != "")
        both = pl.col("median_ns").is_not_null() & pl.col("recorded_ns").is_not_null()
        paired = (pl.col(key).filter(both).sum() for key in ("median_ns", "recorded_ns"))
        frame = rows.group_by("name", "status", maintain_order=True).agg(
            *summed,
            calls=pl.len(),
            reason=reasons.first().fill_null(""),
            node=pl.col("node").sort_by("median_ns", nulls_last=False).last(),
            ratio=self._ratio(*paired),
        )
        return frame.sort("median_ns", descending=True, maintain_order=True)

    def _ratio(self, replayed: pl.Expr, recorded: pl.Expr) -> pl.Expr:
        return pl.when((recorded > 0) & (self.ratio is not None)).then(replayed / recorded)


def compare(a: Run, b: Run) -> pl.DataFrame:
    """By op `name`: `calls_a`, `calls_b`, `a_ns`, `b_ns`, `change_ns` and `ratio`, b over a.

    Only ops that ran are counted. The largest change comes first.
    """

    def side(run: Run, letter: str) -> pl.DataFrame:
        timed = run.rows.drop_nulls("median_ns").group_by("name", maintain_order=True)
        return timed.agg(
            pl.len().alias(f"calls_{letter}"), pl.sum("median_ns").alias(f"{letter}_ns")
        )

    return (
        side(a, "a")
        .join(side(b, "b"), on="name", how="full", coalesce=True)
        .with_columns(
            change_ns=pl.col("b_ns").fill_null(0) - pl.col("a_ns").fill_null(0),
            ratio=pl.when(pl.col("a_ns") > 0).then(pl.col("b_ns") / pl.col("a_ns")),
        )
        .sort(-pl.col("change_ns").abs(), "name")
    )


def _are_of_one_trace(a: RunHeading, b: RunHeading) -> bool:
    if bool(a.files) != bool(b.files):  # The two versions have no key in common.
        return a.paths == b.paths
    keys = {file.key for file in a.files}
    return a.identity == b.identity or any(file.key in keys for file in b.files)


def differences(a: RunHeading, b: RunHeading) -> list[str]:
    """What was not the same in two runs, such as `threads: 1 → 2`."""

    def facts(run: RunHeading) -> dict[str, Any]:
        trace = run.trace if not _are_of_one_trace(a, b) else ""
        if trace and a.trace == b.trace:
            trace += f" ({run.identity[:6]})"
        chosen = {"trace": trace, "selection": run.selection, "ops run": run.ops.ran}
        return chosen | asdict(run.settings) | msgspec.structs.asdict(run.environment)

    def shown(value: object) -> object:
        return "default" if value in (None, ()) else value

    before, after = facts(a), facts(b)
    changed = (key for key in before if before[key] != after[key])
    return [f"{key}: {shown(before[key])} → {shown(after[key])}" for key in changed]
