"""All ranks side by side, from their digests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from et_engine.analysis.ranks.collectives.kinds import PAIRED
from et_engine.analysis.ranks.collectives.matching import by_collective, involving, match
from et_engine.analysis.ranks.digest import Digest
from et_engine.analysis.ranks.step_parts import PARTS
from et_engine.analysis.ranks.straggler import ENOUGH_STEPS, Straggler, stragglers
from et_engine.arrays.types import Ints
from et_engine.base.errors import TraceError
from et_engine.base.words import spell
from et_engine.job.consistency import rival_worlds

_BLOCK = 1 << 14
_TIMES = ("step_ns", *PARTS)


@dataclass(frozen=True, eq=False)
class Ranks:
    """Make one with `side_by_side`."""

    cells: pl.DataFrame
    """One row for each rank and finished step: the times of `step_rows`, `wait_ns` and `late_ns`.

    Waits that overlap count once. Both are null where no collective was matched.
    """
    calls: pl.DataFrame
    """As `Matching.calls`."""
    offsets: dict[int, int]
    worlds: list[int]
    """The world sizes that the files state, if these differ: then they are not one job."""
    unfinished: pl.DataFrame
    """The cells of last steps that are empty or partial. Only `at_step` shows them."""
    messages: pl.DataFrame
    """As `Matching.messages`, of all steps."""
    drifts: pl.DataFrame
    """As `Matching.drifts`."""

    def at_step(self, step: int | None) -> "Ranks":
        """The same for one step; None leaves it whole."""
        if step is None:
            return self
        cells = pl.concat((self.cells, self.unfinished)).filter(step=step).sort("rank")
        if cells.is_empty():
            held = f"It holds {spell('step', self.steps)}." if self.steps else "It marks no steps."
            raise TraceError(f"No rank has a step {step}.", held)
        calls = self.calls.filter(step=step)
        return replace(self, cells=cells, calls=calls, unfinished=cells.clear())

    def in_steps(self, steps: list[int]) -> "Ranks":
        """The same for some of the steps."""
        wanted = pl.col("step").is_in(steps)
        cells, unfinished = self.cells.filter(wanted), self.unfinished.filter(wanted)
        if cells.is_empty():
            cells, unfinished = unfinished, cells
        return replace(self, cells=cells, calls=self.calls.filter(wanted), unfinished=unfinished)

    @cached_property
    def steps(self) -> list[int]:
        return sorted(self.cells["step"].drop_nulls().unique())

    @cached_property
    def stragglers(self) -> list[Straggler]:
        calls = self.calls
        if len(self.unfinished):
            calls = calls.join(self.unfinished, ["rank", "step"], "anti", maintain_order="left")
        return stragglers(self.cells, calls)

    @property
    def straggler(self) -> Straggler | None:
        return self.stragglers[0] if self.stragglers else None

    def collectives_of(self, rank: int, step: int | None) -> pl.DataFrame:
        """As `by_collective`, those that a rank takes part in during one step, or during all."""
        own = self.calls.filter(rank=rank)
        own = own if step is None else own.filter(step=step)
        return by_collective(involving(self.calls, rank, own["node"].to_numpy())[1])

    def call(self, rank: int, node: int) -> dict[str, Any] | None:
        """The row of `calls` for one of the job's ids, which lies in this rank."""
        return next(_of_rank(self.calls, rank).filter(node=node).iter_rows(named=True), None)

    def cell(self, rank: int, step: int | None) -> dict[str, Any] | None:
        """One row of `cells`."""
        found = _of_rank(self.cells, rank).filter(pl.col("step").eq_missing(step))
        return next(found.iter_rows(named=True), None)

    def grid(self, measure: str) -> NDArray[np.float64]:
        """A column of `cells`, by the ranks of `rows` and by `steps`. NaN where there is none."""
        cells = self.cells.drop_nulls("step") if self.steps else self.cells
        grid = np.full((len(self.rows), len(self.steps) or 1), np.nan)
        rows = np.searchsorted(self.rows["rank"].to_numpy(), cells["rank"].to_numpy())
        columns = np.searchsorted(self.steps, cells["step"].fill_null(0).to_numpy())
        grid[rows, columns] = cells[measure].to_numpy()
        return grid

    @cached_property
    def rows(self) -> pl.DataFrame:
        """One row for each rank, with the times of `cells` as means over its `steps`.

        Also `total_wait_ns`, its `matched` and `unmatched` collectives, and `clock_offset_ns`.
        """
        wait = pl.col("wait_ns")
        counts = (
            self.calls["rank", "match"]
            .group_by("rank")
            .agg(matched=pl.col("match").count(), unmatched=pl.col("match").null_count())
        )
        return (
            self.cells.group_by("rank")
            .agg(
                pl.col(*_TIMES, "wait_ns", "late_ns").mean().round().cast(pl.Int64),
                steps=pl.col("step").count(),
                total_wait_ns=pl.when(wait.count() > 0).then(wait.sum()),
            )
            .join(counts, "rank", "left")
            .with_columns(
                pl.col("steps", "matched", "unmatched").fill_null(0).cast(pl.Int64),
                clock_offset_ns=pl.col("rank").replace_strict(
                    self.offsets, default=None, return_dtype=pl.Int64
                ),
            )
            .sort("rank")
        )

    @cached_property
    def worst_step(self) -> tuple[int, int, int] | None:
        """The rank, step and lateness of a hold-up that stands out in a job with no straggler."""
        if self.straggler or len(self.steps) < 2:
            return None
        net = pl.col("late_ns") - pl.col("wait_ns")
        cells = self.cells.drop_nulls(["step", "wait_ns"]).sort(net, descending=True)
        for rank, step, late in cells["rank", "step", "late_ns"][:1].rows():
            usual = cells.filter(pl.col("step") != step).select(net.abs().max()).item() or 0
            alone = self.at_step(step).straggler
            if alone and alone.rank == rank and late > 3 * usual:
                return rank, step, late
        return None

    def peers(self, rank: int, count: int) -> list[int]:
        """Ranks to hold `rank` against: typical ones among those that waited for it."""
        waited = self.calls.filter(pl.col("last_rank") == rank, pl.col("rank") != rank)
        ranks = waited.group_by("rank").agg(pl.sum("wait_ns")).sort("wait_ns", "rank")["rank"]
        return ranks.slice(max(0, (len(ranks) - count) // 2), count).to_list()

    def typical(self, besides: int) -> int:
        """Of the other ranks, that of median lateness."""
        others = self.rows.filter(pl.col("rank") != besides).sort("late_ns", "step_ns", "rank")
        rank: int = others["rank"][(len(others) - 1) // 2]
        return rank

    @cached_property
    def notes(self) -> list[str]:
        """What limits the result."""
        unmatched, notes = self.calls["match"].null_count(), []
        if self.cells["step_ns"].is_null().all():
            return ["Execution Traces have no times. Add the Kineto traces to see who waits."]
        if len(self.rows) < 2:
            return ["Waits show only between ranks. Open the folder that holds the whole job."]
        if self.calls.is_empty():
            return ["No collectives were recorded, so nothing shows who waits for whom."]
        if unmatched:
            notes.append(
                f"{unmatched:,} of {len(self.calls):,} collective calls have no partner in these "
                "files, and count in no wait."
            )
        is_message, lacks_match = pl.col("kind").is_in(PAIRED), pl.col("match").is_null()
        if self.calls.select((is_message & lacks_match & pl.col("peer").is_null()).any()).item():
            notes.append("Some sends and receives name no peer. Record with record_shapes=True.")
        lacks_group = ~is_message & ~lacks_match & pl.col("group").is_null()
        if len(self.rows) > 2 and self.calls.select(lacks_group.any()).item():
            notes.append("Process groups were not recorded: kind, size and time did the matching.")
        return notes + self.doubts

    @property
    def doubts(self) -> list[str]:
        """Those of the notes that must go wherever the straggler is named."""
        if self.straggler and 0 < len(self.steps) < ENOUGH_STEPS:
            return [f"Fewer than {ENOUGH_STEPS} steps cannot tell a habit from chance."]
        return []


def side_by_side(
    digest: Digest, worlds: Sequence[int], replicas: Sequence[int], file_of_call: Ints
) -> Ranks:
    """Compare the ranks in one digest of them all, whose calls are in order of rank and start.

    `worlds` has the world size that each file states, and `replicas` its replica.
    `file_of_call` indexes both.
    """
    rivals = rival_worlds(worlds)
    apart = np.column_stack((replicas, worlds)) if rivals else np.array(replicas)
    jobs = np.unique(apart, axis=0, return_inverse=True)[1].ravel()
    matching = match(digest.calls, jobs[file_of_call] if jobs.any() else None)
    known = pl.col(*_TIMES).count() > 0
    cells = digest.steps.group_by("rank", "step").agg(
        pl.when(known).then(pl.col(*_TIMES).sum()), pl.col("is_finished").any()
    )
    waits = pl.concat(map(_waits, _in_blocks(matching.calls)))
    cells = cells.join(waits, ["rank", "step"], "left", nulls_equal=True)
    idle = pl.min_horizontal(pl.col("overstay_ns").fill_null(0), "comm_ns")
    cells = cells.with_columns(pl.col("comm_ns") - idle, pl.col("idle_ns") + idle)
    counts = pl.col("is_finished") | ~pl.col("is_finished").any().over("rank")
    cells, unfinished = (
        cells.filter(which).drop("is_finished", "overstay_ns").sort("rank", "step")
        for which in (counts, ~counts)
    )
    calls, offsets, messages, drifts = matching
    return Ranks(cells, calls, offsets, rivals, unfinished, messages, drifts)


def _of_rank(frame: pl.DataFrame, rank: int) -> pl.DataFrame:
    """A slice of a frame that is sorted by rank."""
    return frame[
        frame["rank"].search_sorted(rank, "left") : frame["rank"].search_sorted(rank, "right")
    ]


def _in_blocks(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """Slices of a frame that is sorted by rank, each of whole ranks, to keep sorting small."""
    ranks = frame["rank"].to_numpy()
    cuts = np.unique(np.searchsorted(ranks, ranks[_BLOCK::_BLOCK])).tolist()
    return [frame[first:stop] for first, stop in pairwise([0, *cuts, len(frame)])]


def _waits(calls: pl.DataFrame) -> pl.DataFrame:
    """`wait_ns`, `late_ns` and `overstay_ns` for each rank and step with a matched call."""
    start = pl.col("start_ns")
    since = start + (pl.col("dur_ns") - pl.col("blocked_ns")).fill_null(0)
    times = ("start_ns", "dur_ns", "blocked_ns", "wait_ns", "late_ns", "overstay_ns")
    return (
        calls.select("rank", "step", *times)
        .drop_nulls("wait_ns")
        .group_by("rank", "step")
        .agg(
            wait_ns=_union(since, since + pl.col("wait_ns")),
            late_ns=_union(start - pl.col("late_ns"), start),
            overstay_ns=pl.sum("overstay_ns"),
        )
    )


def _union(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """The time that a group's spans cover. Their starts and ends can be sorted apart."""
    start, end = start.sort(), end.sort()
    return (end - pl.max_horizontal(start, end.shift())).sum()
