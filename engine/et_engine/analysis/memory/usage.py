"""The peak of memory, what is live there, and growth from step to step."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.groups import OUTSIDE
from et_engine.analysis.memory.allocations import MemoryPool, doubts, memory_events, ops_at, pools
from et_engine.analysis.memory.phases import optimizer_steps, phases_at, whole_steps
from et_engine.analysis.memory.purposes import Lifetimes, Purposes, PurposeSplit
from et_engine.analysis.source import autograd
from et_engine.analysis.source.origins import origins
from et_engine.arrays.types import NONE, Ints
from et_engine.base.errors import NotRecorded, TraceError
from et_engine.model.place import RankPlace
from et_engine.model.schema import DEVICE, ROOTS
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

GROUPINGS = {
    "site": ("op", "module", "source"),
    "op": ("op",),
    "module": ("module",),
    "source": ("source",),
}
"""What the blocks in one row have in common."""
MOMENTS = ("peak", "end", "failure")

_UNKNOWN = {"op": "(no op)", **OUTSIDE}


class Usage(NamedTuple):
    """One device over a scope. Sizes are bytes allocated, unless they say reserved."""

    device: str
    start_bytes: int
    peak_bytes: int
    end_bytes: int
    reserved_bytes: int | None
    """The most that the allocator held; None if that was not recorded."""
    peak_ns: int
    node: int | None
    """The op whose allocation made the peak; None if the scope began at its peak."""
    failed_bytes: list[int]
    """The size of each request that ran out of memory."""


@dataclass(frozen=True, eq=False)
class MemoryUse:
    """A scope's memory within one rank. All but `devices` describe the one device in `usage`."""

    rank: int
    devices: list[Usage]
    usage: Usage
    live: pl.DataFrame
    """Largest first: `name`, the grouping's keys, `bytes`, `blocks`, `share` and `node`."""
    earlier_bytes: int
    """Live too, but allocated before the trace began. With `live`, it adds up to the total."""
    steps: pl.DataFrame
    """Each `step`: `start_bytes`, `peak_bytes`, `end_bytes`, `growth_bytes`, and
    `is_finished`, which a step that crashed is not."""
    warnings: list[str]
    pool: MemoryPool
    window: tuple[int, int]
    split: PurposeSplit
    """Of the total at the same moment as `live`."""

    @property
    def growth_bytes(self) -> int | None:
        """The median growth of a step. The first is left out: it sets up the optimizer's state."""
        later = self.steps.filter("is_finished")["growth_bytes"][1:].sort()
        return int(later[(len(later) - 1) // 2]) if len(later) else None

    def in_job(self, place: RankPlace) -> "MemoryUse":
        """The same with the job's ids."""
        usage, *devices = (
            each._replace(node=place.id_in_job(each.node)) for each in (self.usage, *self.devices)
        )
        return replace(self, usage=usage, devices=devices, live=place.in_job(self.live))


def memory(
    trace: RankTrace, scope: Scope, device: str | None = None, by: str = "site", at: str = "peak"
) -> MemoryUse:
    """Describe a device, by default the fullest accelerator, with what is live `at` that moment."""
    for choice, known in ((by, GROUPINGS), (at, MOMENTS)):
        if choice not in known:
            raise TraceError(f"Memory knows no {choice!r}.", f"Use one of {', '.join(known)}.")
    found = _pools(trace)
    names = [pool.device for pool in found]
    if device is not None and device not in names:
        raise TraceError(
            f"{trace.label} has no memory events on {device!r}.", f"It has {', '.join(names)}."
        )
    which = names.index(device) if device else 0
    window = _fullest_window(trace, scope, found[which])
    pool, devices = found[which], [_usage(trace, pool, window) for pool in found]
    rows = _rows_to(at, pool, window)
    live = _live(trace, pool, rows, GROUPINGS[by])
    earlier = pool.level(rows) - int(live["bytes"].sum())
    steps = _steps(trace, pool)
    purposes = trace.cached(("purposes", pool.device), lambda: _purposes(trace, pool))
    split = purposes.split(rows, pool.level(rows), counts_earlier=pool.device != "cpu")
    return MemoryUse(
        trace.rank,
        devices,
        devices[which],
        live,
        earlier,
        steps,
        doubts(trace),
        pool,
        window,
        split,
    )


def peak(trace: RankTrace, scope: Scope, device: str | None = None) -> Usage:
    """As `memory(...).usage`, without the work of listing what is live."""
    found = _pools(trace)
    pool = next((pool for pool in found if pool.device == device), found[0])
    return _usage(trace, pool, _fullest_window(trace, scope, pool))


def allocated_during(trace: RankTrace, node: int) -> list[tuple[str, int, int]]:
    """For each device that a host event used: its name, the bytes allocated, and the net change."""
    start, track = trace.col.start.item(node), trace.col.track[node]
    found = []
    for pool in pools(trace):
        rows = slice(pool.rows_before(start), pool.rows_before(start + trace.col.dur[node] + 1))
        if len(sizes := pool.nbytes[rows][pool.track[rows] == track]):
            found.append((pool.device, int(sizes[sizes > 0].sum()), int(sizes.sum())))
    return found


def _pools(trace: RankTrace) -> list[MemoryPool]:
    if found := pools(trace):
        return found
    raise NotRecorded(
        "This trace has no memory events.",
        "Record it with torch.profiler.profile(profile_memory=True)"
        + ("." if trace.has_times else ", and open that Kineto trace with this one."),
    )


def window_of(trace: RankTrace, scope: Scope) -> tuple[int, int]:
    """The host allocates, so a step ends here when its host side does. The end is excluded."""
    if len(steps := scope.steps(trace)) == 1:
        start = steps[0].start_ns or 0
        return start, start + max(1, steps[0].dur_ns or 0)
    anchor = scope.anchor(trace)
    if anchor is not None and trace.kind_of(anchor) not in ROOTS | DEVICE:
        start = trace.col.start.item(anchor)
        return start, start + max(1, trace.col.dur.item(anchor))
    start, end = scope.extent(trace)
    if scope.is_whole:
        times = trace.table.instants.time[memory_events(trace)]
        start, end = int(times.min(initial=start)), int(times.max(initial=end - 1)) + 1
    return start, end


def _fullest_window(trace: RankTrace, scope: Scope, pool: MemoryPool) -> tuple[int, int]:
    """Of a phase, the run of its steps that has its peak: other phases lie between the runs."""
    runs = [(run.host_start, run.host_end) for run in scope.runs(trace)]
    windows = runs or [window_of(trace, scope)]
    return max(windows, key=lambda each: pool.level(_rows_to_peak(pool, each)))


def _rows_to(moment: str, pool: MemoryPool, window: tuple[int, int]) -> int:
    if moment != "failure":
        return _rows_to_peak(pool, window) if moment == "peak" else pool.rows_before(window[1])
    if times := [time for time, _ in pool.failures if window[0] <= time < window[1]]:
        return pool.rows_before(times[-1])
    raise NotRecorded(f"No request failed on {pool.device} in this scope.", "Use --at peak.")


def _rows_to_peak(pool: MemoryPool, window: tuple[int, int]) -> int:
    """How many rows have happened when the window first reaches its peak."""
    first, stop = map(pool.rows_before, window)
    if first == stop:
        return first
    top = first + int(pool.allocated[first:stop].argmax()) + 1
    return top if pool.level(top) > pool.level(first) else first


def _usage(trace: RankTrace, pool: MemoryPool, window: tuple[int, int]) -> Usage:
    first, stop = map(pool.rows_before, window)
    top = _rows_to_peak(pool, window)
    node = NONE if top == first else int(_allocators(trace, pool, np.array([top - 1]))[0])
    return Usage(
        device=pool.device,
        start_bytes=pool.level(first),
        peak_bytes=pool.level(top),
        end_bytes=pool.level(stop),
        reserved_bytes=int(pool.highs(np.array(window), reserved=True)[0]) or None,
        peak_ns=window[0] if top == first else int(pool.time[top - 1]),
        node=None if node == NONE else node,
        failed_bytes=[size for time, size in pool.failures if window[0] <= time < window[1]],
    )


def _allocators(trace: RankTrace, pool: MemoryPool, rows: Ints) -> Ints:
    return ops_at(trace, pool.track[rows], pool.time[rows])


def _purposes(trace: RankTrace, pool: MemoryPool) -> Purposes:
    phases = phases_at(trace, pool.time)
    born = np.flatnonzero((pool.nbytes > 0) & (pool.freed_by != NONE))
    blocks = Lifetimes(pool.nbytes[born], phases[born], born, pool.freed_by[born])
    failures = np.searchsorted(pool.time, [time for time, _ in pool.failures])
    return Purposes(blocks, phases, failures, set(map(trace.name, optimizer_steps(trace).tolist())))


def _live(trace: RankTrace, pool: MemoryPool, happened: int, keys: tuple[str, ...]) -> pl.DataFrame:
    rows = np.flatnonzero((pool.nbytes[:happened] > 0) & (pool.freed_by[:happened] >= happened))
    nodes = _allocators(trace, pool, rows)
    known = np.unique(nodes[nodes != NONE])
    ops = trace.frame(known).select(op=pl.when(pl.col("kind") == "op").then("name"))["op"]
    sites = origins(trace, known).select(
        "module", "source", node="id", op=ops.str.strip_prefix(autograd.WRAPPER)
    )
    return (
        pl.DataFrame({"node": nodes, "bytes": pool.nbytes[rows]})
        .join(sites, on="node", how="left", maintain_order="left")
        .sort("bytes", descending=True, maintain_order=True)
        .group_by(keys, maintain_order=True)
        .agg(pl.sum("bytes"), blocks=pl.len().cast(pl.Int64), node=pl.first("node"))
        .select(
            pl.col(keys[0]).fill_null(_UNKNOWN[keys[0]]).alias("name"),
            *keys,
            "bytes",
            "blocks",
            share=pl.col("bytes") / max(1, pool.level(happened)),
            node=pl.col("node").replace(NONE, None),
        )
        .sort("bytes", "name", descending=[True, False], maintain_order=True)
    )


def _steps(trace: RankTrace, pool: MemoryPool) -> pl.DataFrame:
    rows = []
    steps = trace.steps.sort("start_ns")
    for step, start, dur in steps.select("step", "start_ns", "dur_ns").rows():
        window = (start, start + dur)
        before, after = (pool.level(pool.rows_before(moment)) for moment in window)
        rows.append((step, before, pool.level(_rows_to_peak(pool, window)), after, after - before))
    keys = ("step", "start_bytes", "peak_bytes", "end_bytes", "growth_bytes")
    frame = pl.DataFrame(rows, dict.fromkeys(keys, pl.Int64), orient="row")
    whole = [step for step, _, _ in whole_steps(trace)]
    return frame.with_columns(is_finished=pl.col("step").is_in(whole))
