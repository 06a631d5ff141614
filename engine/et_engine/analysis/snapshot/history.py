"""One device of a snapshot through time.

The history usually starts late, so it is worked out backward from the state at the end. A moment
is a number of events that have happened, from 0 to `count`.
"""

from functools import cached_property

import numpy as np
import polars as pl

from et_engine.analysis.memory.purposes import (
    PURPOSES,
    Lifetimes,
    Purposes,
    PurposeSplit,
    TrainingPhase,
)
from et_engine.analysis.snapshot.stacks import NO_STACK, SnapshotStacks
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import add_up
from et_engine.model.snapshot import (
    AUTOGRAD_ENGINE,
    AllocatorAction,
    DeviceSnapshot,
    SnapshotHeader,
)

BEFORE_HISTORY = "(from before the history)"
SITE_KEYS = {"site": ("op", "source"), "op": ("op",), "source": ("source",)}
"""What the blocks in one row have in common."""

_BLOCK_BYTES = 512  # A request is rounded up to a multiple of this.


class DeviceHistory:
    def __init__(
        self, device: int, tables: DeviceSnapshot, header: SnapshotHeader, stacks: SnapshotStacks
    ) -> None:
        self.device, self.header, self.stacks = f"cuda:{device}", header, stacks
        self.events, self.segments, self.end_blocks = tables
        self.count = len(self.events.action)
        self.allocated = self._levels(
            [AllocatorAction.ALLOC], [AllocatorAction.FREE_COMPLETED], self.end_blocks.nbytes
        )
        """Bytes as requested, at each moment."""
        self.reserved = self._levels(
            [AllocatorAction.SEGMENT_ALLOC, AllocatorAction.SEGMENT_MAP],
            [AllocatorAction.SEGMENT_FREE, AllocatorAction.SEGMENT_UNMAP],
            self.segments.nbytes,
        )
        self.has_history = bool((self.events.action == AllocatorAction.ALLOC).any())
        self.peak = int(self.allocated.argmax()) if self.has_history else self.count
        """The moment at which the peak is first reached."""
        self.failures = self.rows_of(AllocatorAction.OOM)

    def rows_of(self, *actions: AllocatorAction) -> Ints:
        return np.flatnonzero(np.isin(self.events.action, actions))

    def elapsed_ns(self, moment: int) -> int | None:
        """From the first event; None if the snapshot has no times."""
        times = self.events.time_us
        if not self.count or not times[0]:
            return None
        return 1000 * (times.item(max(0, moment - 1)) - times.item(0))

    @cached_property
    def blocks(self) -> dict[str, Ints]:
        """Every block that was ever live.

        Columns: `address`, `nbytes`, `held`, `stack`, and the rows at which it was `born` (NONE
        before the history), `released` by its tensor and `freed` for use (`count` if never).
        """
        events, end = self.events, self.end_blocks
        rows = self.rows_of(
            AllocatorAction.ALLOC, AllocatorAction.FREE_REQUESTED, AllocatorAction.FREE_COMPLETED
        )
        rows = rows[np.argsort(events.address[rows], kind="stable")]
        address, action = events.address[rows], events.action[rows]
        begins = (action == AllocatorAction.ALLOC) | (np.diff(address, prepend=NONE) != 0)
        first, block = rows[begins], np.cumsum(begins) - 1
        is_born = action[begins] == AllocatorAction.ALLOC
        freed = np.full(len(first), self.count)
        reused = np.flatnonzero(np.diff(address[begins]) == 0)
        freed[reused] = first[reused + 1]  # Even if its free went unrecorded.
        completes, releases = (
            action == each
            for each in (AllocatorAction.FREE_COMPLETED, AllocatorAction.FREE_REQUESTED)
        )
        freed[block[completes]] = rows[completes]
        released = freed.copy()
        released[block[releases]] = rows[releases]
        nbytes = events.nbytes[first]
        seen = {
            "address": address[begins],
            "nbytes": nbytes,
            "held": -(-nbytes // _BLOCK_BYTES) * _BLOCK_BYTES,
            "stack": np.where(is_born, events.stack[first], 0),
            "born": np.where(is_born, first, NONE),
            "released": released,
            "freed": freed,
        }
        kept = np.flatnonzero(freed == self.count)
        _, ours, theirs = np.intersect1d(seen["address"][kept], end.address, return_indices=True)
        seen["held"][kept[ours]] = end.held[theirs]
        older = np.setdiff1d(np.arange(len(end.address)), theirs)
        never = np.full(len(older), self.count)
        rest = {key: getattr(end, key)[older] for key in ("address", "nbytes", "held", "stack")}
        rest |= {"born": np.full(len(older), NONE), "freed": never}
        rest["released"] = np.where(end.is_awaiting_free[older], NONE, never)
        return {key: np.concatenate([values, rest[key]]) for key, values in seen.items()}

    @cached_property
    def is_consistent(self) -> bool:
        """Whether the events lead to the state at the end."""
        blocks = self.blocks
        kept = blocks["nbytes"][blocks["freed"] == self.count]
        return bool(kept.sum() == self.allocated[-1] and self.reserved.min() >= 0)

    def live_at(self, moment: int) -> Ints:
        """Rows of `blocks`."""
        return np.flatnonzero((self.blocks["born"] < moment) & (self.blocks["freed"] >= moment))

    def earlier_bytes(self, moment: int) -> int:
        """What is live, and older than the history."""
        live = self.live_at(moment)
        return int(self.blocks["nbytes"][live[self.blocks["born"][live] == NONE]].sum())

    def live(self, moment: int, by: str = "site") -> pl.DataFrame:
        """Largest first: `name`, the grouping's keys, `bytes`, `blocks`, `share`, and the
        `purpose` of most of its bytes and the `stack` of its largest block."""
        live, keys = self.live_at(moment), SITE_KEYS[by]
        live = live[np.argsort(-self.blocks["nbytes"][live], kind="stable")]
        stack = self.blocks["stack"][live]
        is_older = (stack == 0) & (self.blocks["born"][live] == NONE)
        unnamed = pl.when("is_older").then(pl.lit(BEFORE_HISTORY)).otherwise(pl.lit(NO_STACK))
        return (
            self.stacks.sites[stack]
            .with_columns(
                stack=stack,
                is_older=is_older,
                bytes=self.blocks["nbytes"][live],
                purpose=pl.Series(PURPOSES).gather(self.purposes.of_block[live]),
            )
            .with_columns(name=pl.coalesce(*keys[::-1], "op", "source", unnamed))
            .with_columns(of_purpose=pl.sum("bytes").over("name", *keys, "purpose"))
            .group_by("name", *keys, maintain_order=True)
            .agg(
                pl.sum("bytes"),
                blocks=pl.len().cast(pl.Int64),
                purpose=pl.col("purpose").get(pl.col("of_purpose").arg_max()),
                stack=pl.first("stack"),
            )
            .with_columns(share=pl.col("bytes") / max(1, self.allocated.item(moment)))
            .sort("bytes", "name", descending=[True, False], maintain_order=True)
        )

    def by_stack(self, moment: int) -> list[tuple[list[str], int]]:
        """The live bytes of each stack, in brief."""
        live = self.live_at(moment)
        stack, nbytes = self.blocks["stack"][live], self.blocks["nbytes"][live]
        brief = [*self.stacks.brief, [BEFORE_HISTORY]]
        stack[(stack == 0) & (self.blocks["born"][live] == NONE)] = len(brief) - 1
        sums = add_up(stack, nbytes, len(brief))
        return [(brief[each], sums.item(each)) for each in np.flatnonzero(sums).tolist()]

    def split(self, moment: int) -> PurposeSplit:
        return self.purposes.split(moment, self.allocated.item(moment))

    @cached_property
    def purposes(self) -> Purposes:
        blocks, phases = self.blocks, self._phases()
        made_in = self.stacks.phases[blocks["stack"]]
        is_born = blocks["born"] != NONE
        made_in[is_born] = phases[blocks["born"][is_born]]
        # While it awaits another stream, a block keeps the purpose that it had.
        lifetimes = Lifetimes(blocks["nbytes"], made_in, blocks["born"], blocks["freed"])
        optimizers = {name for name, _, _ in self.header.optimizer_steps}
        return Purposes(lifetimes, phases, self.failures, optimizers)

    def _phases(self) -> Ints:
        events, blocks = self.events, self.blocks
        phases = self.stacks.phases[events.stack]
        allocs = self.rows_of(AllocatorAction.ALLOC, AllocatorAction.OOM)
        releases = self.rows_of(AllocatorAction.FREE_REQUESTED)
        both = (blocks["born"] != NONE) & (blocks["released"] < blocks["freed"])
        at_free = events.stack[blocks["released"][both]]
        if not at_free.any() or (at_free == blocks["stack"][both]).all():
            phases[releases] = TrainingPhase.UNSEEN  # No free has a stack of its own.
            releases = releases[:0]
        if AUTOGRAD_ENGINE not in self.stacks.names and (phases == TrainingPhase.FORWARD).any():
            # With Python frames alone, the thread that has none is autograd's.
            for rows in (allocs, releases):
                phases[rows[events.stack[rows] == 0]] = TrainingPhase.BACKWARD
        if steps := self.header.optimizer_steps:
            starts, ends = np.array([step[1:] for step in steps]).T
            step = np.searchsorted(starts, events.time_us, "right") - 1
            inside = (step >= 0) & (events.time_us <= ends[step])
            phases[inside & (phases == TrainingPhase.OTHER)] = TrainingPhase.OPTIMIZER
        # A free is mostly completed at once, in the phase that asked for it.
        done = np.flatnonzero(
            (blocks["released"] + 1 == blocks["freed"]) & (blocks["freed"] < self.count)
        )
        phases[blocks["freed"][done]] = phases[blocks["released"][done]]
        return phases

    def _levels(self, up: list[AllocatorAction], down: list[AllocatorAction], end: Ints) -> Ints:
        signs = np.zeros(len(AllocatorAction), np.int8)
        signs[up], signs[down] = 1, -1
        levels = np.zeros(self.count + 1, np.int64)
        np.cumsum(self.events.nbytes * signs[self.events.action], out=levels[1:])
        levels += end.sum() - levels[-1]
        return levels
