"""One scope's critical path, in the forms that the rules ask for."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.compiles.generated import shown_name
from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.critical_path.overhead import PROFILER, overheads, time_in
from et_engine.analysis.critical_path.traced import TracedPath
from et_engine.analysis.findings.gpus import Gpus
from et_engine.analysis.gpu.missing import missing_records
from et_engine.analysis.gpu.steps import step_times
from et_engine.analysis.gpu.work import (
    DeviceWork,
    has_device,
    work_during,
)
from et_engine.arrays.blocks import gather
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.mapped import set_aside
from et_engine.arrays.types import Ints, Mask
from et_engine.base.text import short_name
from et_engine.base.units import duration
from et_engine.model.nodes import outermost
from et_engine.model.schema import DEVICE_WORK, HOST, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace

LEAST_SHARE = 0.01
"""Of the window. What costs less is no finding."""
HEAVY_SHARE = 0.1
"""The least for a finding that only says where the time is, and is no fault."""
SATURATED_SHARE = 0.9
UNNUMBERED = pl.col("name").str.replace(r"[ _#]\d+$", "")
"""A name less its count: `Forward 1` and `Forward 2` are one place in a program."""
_LONGEST_NAME = 60


class Costs(NamedTuple):
    """Some nodes, and the nanoseconds that each costs."""

    ids: Ints
    ns: Ints

    @property
    def total(self) -> int:
        return int(self.ns.sum())

    @property
    def worst(self) -> int:
        return int(self.ids[self.ns.argmax()])

    def only(self, wanted: Mask) -> "Costs":
        return Costs(self.ids[wanted], self.ns[wanted])

    def merged(self) -> "Costs":
        """With each id once, ascending."""
        ids, which = np.unique(self.ids, return_inverse=True)
        return Costs(ids, np.bincount(which, self.ns).astype(np.int64))


def label(trace: RankTrace, node: int) -> str:
    """A node's name, short enough for a sentence."""
    name = short_name(shown_name(trace, node))
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def place_name(trace: RankTrace, node: int) -> str:
    """As `label`, for the place in which a node's own time passes."""
    return "the step itself" if trace.kind_of(node) == Kind.STEP else label(trace, node)


def longest(count: int, ns: float) -> str:
    """Follows a count: `, the longest 5 ms`, or for one alone ` of 5 ms`."""
    return f" of {duration(ns)}" if count == 1 else f", the longest {duration(ns)}"


class JobPart(NamedTuple):
    """What a job's path spends in one rank. The ids are that rank's own."""

    path: TracedPath
    unlinked: Ints
    """The calls whose partners are not all here, so that their time may hold a wait."""


class Case:
    """The facts about one scope of one rank. Each is worked out when a rule first asks.

    With `part`, they are about that alone. `overstaying` has the calls that were left open long
    after their partner was done, which only the job can tell.
    """

    def __init__(
        self,
        trace: RankTrace,
        scope: Scope,
        part: JobPart | None = None,
        overstaying: Sequence[int] = (),
    ) -> None:
        self.trace, self.scope, self.col = trace, scope, trace.col
        self.on_gpu = has_device(trace)
        self.part, self.overstaying = part, overstaying
        self.path = path = part.path if part else critical_path(trace, scope)
        self.start, self.end = path.start_ns, path.end_ns
        self.window = np.array([self.start]), np.array([self.end])
        lost = missing_records(trace).within(self.start, self.end)
        self.unrecorded_or_missing = path.unrecorded | lost
        away = Coverage(*self.window) - (path.held if part else Coverage(*self.window))
        self.unrecorded = path.unrecorded - away
        self.missing = lost - self.unrecorded - away
        """When the device's records are missing."""
        self.unknown = self.unrecorded | self.missing | away
        """That, the time between its files, and the path's in other ranks: none of it counts."""
        self.length = self.end - self.start - self.unknown.length
        self.stalls = overheads(trace, PROFILER)
        self.stalled = self._stalled()
        """When the profiler itself holds the path up. It is no event's time."""
        self.by_kind, frame = path.outside(self.missing | self.stalled | self.unrecorded)
        self.host_ns = sum(self.by_kind[kind] for kind in ("cpu", "cpu_comm", "untraced"))
        """The path's time on host threads."""
        if overstaying:  # The thread was at something that left no event.
            frame = frame.filter(~np.isin(frame["node"].to_numpy(), overstaying))
        self._on_path = Costs(frame["node"].to_numpy(), frame["critical_ns"].to_numpy())
        self._kinds = self.col.kind[self._on_path.ids]
        rows = np.flatnonzero(among(self._kinds, DEVICE_WORK))
        ns, delay = self._on_path.ns[rows], frame["delay_ns"].to_numpy()[rows]
        ids, ns, delay, running = set_aside(self._on_path.ids[rows], ns, delay, ns - delay)
        self._device = Costs(ids, ns)
        self.delays = Costs(ids, delay)
        """The launch delay or gap before each device event on the path."""
        self.running = Costs(ids, running)
        """How long each of them ran on it."""

    def matters(self, ns: float) -> bool:
        return ns > 0 and ns >= LEAST_SHARE * self.length

    @cached_property
    def work(self) -> DeviceWork:
        """The device events of the window, on the path or not."""
        work = work_during(self.trace, self.scope)
        return work[(work.start <= self.end) & (work.end > self.start)]

    @cached_property
    def has_ops(self) -> bool:
        """Whether the rank's profiler recorded any."""
        return bool((self.col.kind == Kind.OP).any())

    @cached_property
    def steps(self) -> pl.DataFrame:
        """All of the rank's, as `step_times` gives them."""
        return step_times(self.trace)

    @cached_property
    def gpus(self) -> Gpus:
        return Gpus(self.work, Coverage(*self.window) - self.unknown)

    @cached_property
    def idle_ns(self) -> int:
        """Of the busiest GPU, apart from the profiler's stalls."""
        busy = max(((each | self.stalled).length for each in self.gpus.busy.values()), default=0)
        return self.length - busy

    @cached_property
    def busy_ns(self) -> int:
        """Of the busiest GPU."""
        return max((each.length for each in self.gpus.busy.values()), default=0)

    @cached_property
    def computing_ns(self) -> int:
        """Of the GPU that computes most."""
        return max((each.length for each in self.gpus.computing.values()), default=0)

    @property
    def is_saturated(self) -> bool:
        """Whether the GPU computes so constantly that the host, on the path or not, is no limit."""
        return self.computing_ns >= SATURATED_SHARE * self.length

    @cached_property
    def on_device(self) -> Coverage:
        """When the path is on the device, running or delayed."""
        began, delay, running = self._device_times()
        return Coverage(began - delay, began + running)

    @cached_property
    def off_host(self) -> Coverage:
        """That, the stalls and the unknown time. The rest of the path is on the host."""
        return self.on_device | self.unknown | self.stalled

    def _device_times(self) -> tuple[Ints, Ints, Ints]:
        """For each device event on the whole path: its start, the delay before, and its run."""
        node, critical, delay = (column.to_numpy() for column in self.path.by_node)
        rows = np.flatnonzero(among(self.col.kind[node], DEVICE_WORK))
        running = Costs(node[rows], critical[rows] - delay[rows])
        return self.joined_at(running), delay[rows], running.ns

    def joined_at(self, running: Costs) -> Ints:
        """When the path comes to each device event: a job's, to a collective only for its end."""
        began = self.began(running.ids)
        if self.part is None:
            return began
        is_comm = self.col.kind[running.ids] == Kind.COMM
        return np.where(is_comm, self.ended(running.ids) - running.ns, began)

    @cached_property
    def knows_waits(self) -> bool:
        """Whether the path has left for the last rank at its collectives, and holds no wait."""
        if self.part is None:
            return False
        calls = self.part.unlinked
        return not self.matters(self.beneath(self.outermost(calls), self._on_path).total)

    def _stalled(self) -> Coverage:
        """A stall costs nothing while the path is in a kernel."""
        stalls = time_in(self.trace, self.stalls)
        if not stalls.length:
            return stalls
        began, _, running = self._device_times()
        return (stalls & Coverage(*self.window)) - self.unknown - Coverage(began, began + running)

    def began(self, ids: Ints) -> Ints:
        """When these nodes started, or the window did."""
        return self.col.start[ids].clip(self.start, self.end)

    def ended(self, ids: Ints) -> Ints:
        return (self.col.start[ids] + self.col.dur[ids]).clip(self.start, self.end)

    def own_time(self, kinds: Iterable[Kind]) -> Costs:
        """The host events of these kinds that are on the path, without their children."""
        return self._on_path.only(among(self._kinds, kinds))

    def own_time_above(self, ns: int) -> Costs:
        """The host events that are themselves on the path for at least this long."""
        found = self._on_path.only(self._on_path.ns >= ns)
        return found.only(among(self.col.kind[found.ids], HOST))

    def host_time(self, roots: Ints) -> Costs:
        """The host's time on the path within each of these subtrees, which ascend and are apart."""
        whole, device = (self.beneath(roots, costs) for costs in (self._on_path, self._device))
        return Costs(roots, whole.ns - device.ns)

    def beneath(self, roots: Ints, costs: Costs) -> Costs:
        """The sum of `costs` within each of these subtrees, which ascend and are apart."""
        return Costs(roots, _sums(costs, roots, roots + self.col.size[roots]))

    def find(self, pattern: str, kinds: Iterable[Kind] = HOST) -> Ints:
        """The scope's nodes of these kinds whose name holds this regular expression."""
        fits = self._fitting(pattern)
        if not fits.any():
            return np.zeros(0, np.int64)
        rows = self.scope.rows(self.trace)
        ids = where(rows, gather(fits, self.col.name[rows]))
        return ids[among(self.col.kind[ids], kinds)]

    def is_named(self, ids: Ints, pattern: str) -> Mask:
        return (
            gather(self._fitting(pattern), self.col.name[ids])
            if len(ids)
            else np.zeros(0, np.bool_)
        )

    def outermost(self, ids: Ints) -> Ints:
        return outermost(self.trace, ids)

    def is_within(self, ids: Ints, roots: Ints) -> Mask:
        """Which ids lie in one of these subtrees, which ascend and are apart."""
        stops = np.append(0, roots + self.col.size[roots])
        found: Mask = ids < stops[np.searchsorted(roots, ids, side="right")]
        return found

    def inside(self, roots: Ints) -> Callable[[Ints], Mask]:
        """For a change: the host events of these subtrees, which ascend and are apart."""
        return lambda ids: self.is_within(ids, roots) & among(self.col.kind[ids], HOST)

    def named_like(self, nodes: Ints) -> Callable[[Ints], Mask]:
        """For a change: the events that have the name of one of these."""
        codes = np.unique(self.col.name[nodes])
        return lambda ids: np.isin(self.col.name[ids], codes)

    def costliest_name(self, costs: Costs) -> Costs:
        """The nodes of the name that costs most in all."""
        codes = self.col.name[costs.ids]
        return costs.only(codes == np.bincount(codes, costs.ns, minlength=1).argmax())

    def worst_in_scope(self, costs: Costs) -> int:
        """The costliest of the scope's own, if any: an earlier step's work can be on the path."""
        if self.scope.is_whole:
            return costs.worst
        own = costs.only(np.isin(costs.ids, self.scope.ids(self.trace)) & (costs.ns > 0))
        return own.worst if len(own.ids) else costs.worst

    def label(self, node: int) -> str:
        return label(self.trace, node)

    def caller(self, node: int) -> int:
        """The `aten::` op that the program itself called; else the nearest op, or the node."""
        ops = [n for n in [*self.trace.ancestors(node), node] if self.col.kind[n] == Kind.OP]
        called = (n for n in ops if self.trace.name(n).startswith("aten::"))
        return next(called, ops[-1] if ops else node)

    def _fitting(self, pattern: str) -> Mask:
        names = self.trace.name_series
        return self.trace.cached(
            ("fitting", pattern), lambda: names.str.contains(pattern).to_numpy()
        )


def _sums(costs: Costs, firsts: Ints, stops: Ints) -> Ints:
    """The total cost within each range of ids. No running total is made: the path can be huge."""
    low, high = np.searchsorted(costs.ids, firsts), np.searchsorted(costs.ids, stops)
    sums, filled = np.zeros(len(firsts), np.int64), high > low
    if filled.any():
        bounds = np.column_stack((low[filled], high[filled])).ravel()
        sums[filled] = np.add.reduceat(costs.ns[: bounds[-1]], bounds[:-1])[::2]
    return sums
