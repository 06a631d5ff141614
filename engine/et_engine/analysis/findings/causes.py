"""The stretches of the path that have a known cause. The verdict and the rules share them."""

from functools import cached_property

import numpy as np

from et_engine.analysis.blocking.names import is_span_name, is_wait_name
from et_engine.analysis.compiler_spans import compiler_spans
from et_engine.analysis.compiles.history import compilations
from et_engine.analysis.findings.case import Case, Costs
from et_engine.analysis.findings.practice import Practice
from et_engine.analysis.source.origins import owners
from et_engine.analysis.steps.names import LOADER
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.schema import CALLS, HOST, Kind

LONG_NS = 1_000_000
"""No ordinary dispatch, launch or gap takes this long."""
ALLOCATOR = (
    r"^(cuda|hip)(Ext)?(Malloc|Free|Host(Alloc|Malloc|Free|Register|Unregister))"
    r"|^(cu|hip)Mem(Alloc|Free|HostAlloc|Create|Release|Map|Unmap|SetAccess)"
)
_WAIT_FRAME = r"^<built-in .*\bwait\b"
_SLOW_CALL_NS = 2_000_000
_FIRST_ALLOCATION_NS = 100_000_000  # Longer than any allocation, so it is making a context.


class Causes(Case):
    """A case, with the time that is lost to each cause."""

    @cached_property
    def practice(self) -> Practice:
        return Practice(self)

    @cached_property
    def loading(self) -> Costs:
        """The calls that fetch a batch."""
        return self.host_time(self.outermost(self.find(LOADER)))

    @cached_property
    def users_loading(self) -> Costs:
        """The user's function that costs most within those, with the library code that it calls."""
        own = self.own_time(HOST)
        own = own.only(self.is_within(own.ids, self.loading.ids))
        frames = Costs(owners(self.trace, "source").charge(own.ids).frame, own.ns)
        frames = frames.only((frames.ids != NONE) & self.is_within(frames.ids, self.loading.ids))
        return self.costliest_name(frames.merged())

    @cached_property
    def compiling(self) -> Costs:
        return self.host_time(compiler_spans(self.trace, self.scope))

    @cached_property
    def recompiling(self) -> Costs:
        """The part of `compiling` that is for frames which were compiled before."""
        again = np.array([each.node for each in compilations(self.trace) if each.earlier], int)
        return self.compiling.only(self.is_within(self.compiling.ids, again))

    @cached_property
    def starting_up(self) -> Costs:
        """Slow runtime calls that wait for nothing: they make a context or load kernels."""
        calls = self.own_time_above(_SLOW_CALL_NS)
        calls = calls.only(self.col.kind[calls.ids] == Kind.LAUNCH)
        calls = calls.only(~self.is_named(calls.ids, r"^(cuda|cu|hip)(Memcpy|GraphLaunch)"))
        calls = calls.only(self.is_named(calls.ids, r"^(cuda|cu|hip)[A-Z_]"))
        is_routine = self.is_named(calls.ids, ALLOCATOR) & (calls.ns < _FIRST_ALLOCATION_NS)
        calls = calls.only(~is_routine & ~self.is_within(calls.ids, self.compiling.ids))
        calls = calls.only(~self._launch_again(calls.ids))
        # A slow call costs nothing while the GPU is at work.
        start, end = self.began(calls.ids), self.ended(calls.ids)
        idle = np.minimum(calls.ns, end - start - self.gpus.any_busy.during(start, end))
        return Costs(calls.ids, idle).only(idle >= _SLOW_CALL_NS)

    def _launch_again(self, calls: Ints) -> Mask:
        """Which of these launch a kernel or a fill that their stream has run before."""
        if not len(calls):
            return np.zeros(0, np.bool_)
        col, work = self.col, self.work
        launched = work.ids[np.isin(work.call, calls)]
        alike = work.ids[np.isin(col.name[work.ids], col.name[launched])]
        _, firsts = np.unique([col.name[alike], col.track[alike]], axis=1, return_index=True)
        return np.isin(calls, col.parent[np.setdiff1d(launched, alike[firsts])])

    @cached_property
    def exposed_comm(self) -> Costs:
        """Communication kernels on the path, less the time that their own GPU computed."""
        comm = self.running.only(self.col.kind[self.running.ids] == Kind.COMM)
        if not len(comm.ids):
            return comm
        start = self.joined_at(comm)
        hidden = self.gpus.beside(comm.ids, self.gpus.computing, start, start + comm.ns)
        return Costs(comm.ids, comm.ns - hidden)

    @cached_property
    def on_workers(self) -> Costs:
        """The collectives that gloo or MPI ran on threads of their own, hidden or not."""
        return self.host_time(self._worker_waits.ids)

    @cached_property
    def _worker_waits(self) -> Costs:
        return Costs(*self.path.waits_for_workers())

    @cached_property
    def inline_comm(self) -> Costs:
        """Those that block the thread that called them, as a receive does."""
        is_span = is_span_name(self.trace)
        if not is_span.any():
            return self._worker_waits
        own = self.own_time(HOST)
        is_comm = (is_span | is_wait_name(self.trace))[self.col.name[own.ids]]
        own = own.only(is_comm | self.is_named(own.ids, _WAIT_FRAME))
        own = own.only(self._span_around(own.ids) != NONE)
        for claim in (self.on_workers, self.loading):
            own = own.only(~self.is_within(own.ids, claim.ids))
        return own

    @cached_property
    def exposed_host_comm(self) -> Costs:
        """The host's collectives on the path, less the time that their caller worked on."""
        both = Costs(*map(np.append, self._worker_waits, self.inline_comm))
        both = both.only(both.ns > 0)
        if not len(both.ids):
            return both
        return Costs(self._span_around(both.ids), both.ns).merged()

    def _span_around(self, ids: Ints) -> Ints:
        is_comm = is_span_name(self.trace) | is_wait_name(self.trace)
        return nearest(self.col.parent, is_comm[self.col.name], ids)

    @cached_property
    def unexplained(self) -> Costs:
        """Long delays before queued device events, during which their GPU shows nothing."""
        long = self.delays.only(self.delays.ns >= LONG_NS)
        start = self.began(long.ids)
        idle = long.ns - self.gpus.beside(long.ids, self.gpus.busy, start - long.ns, start)
        return Costs(long.ids, idle).only(idle >= LONG_NS)

    @cached_property
    def dispatching(self) -> Costs:
        """Ops and runtime calls that are quick by themselves: the price of each launch."""
        own = self.own_time(CALLS | {Kind.OP})
        return self.unclaimed(own.only(own.ns < LONG_NS))

    @cached_property
    def uploading(self) -> Costs:
        """Copies from the host to the device."""
        copies = self.running.only(self.col.kind[self.running.ids] == Kind.MEMCPY)
        return copies.only(self.is_named(copies.ids, r"(?i)HtoD|Host_?To_?Device"))

    def unclaimed(self, costs: Costs) -> Costs:
        """Host events' own times, less what loading, compiling and collectives account for."""
        for claim in (self.loading, self.compiling, self.on_workers):
            if len(claim.ids):
                costs = costs.only(~self.is_within(costs.ids, claim.ids))
        if len(self.inline_comm.ids):
            costs = costs.only(~np.isin(costs.ids, self.inline_comm.ids))
        return costs

    def is_unclaimed(self, ids: Ints) -> Mask:
        return np.isin(ids, self.unclaimed(Costs(ids, ids)).ids)

    def host_pauses(self, ids: Ints, least_ns: int) -> tuple[Ints, Ints]:
        """The stretches this long in which the path is on the host and none of `ids` runs."""
        working = Coverage(
            np.append(self.began(ids), self.off_host.starts),
            np.append(self.ended(ids), self.off_host.ends),
        )
        start, end = np.append(self.start, working.ends), np.append(working.starts, self.end)
        return start[end - start >= least_ns], end[end - start >= least_ns]

    def is_in_step(self, ids: Ints) -> Mask:
        """In a trace that marks no steps, everything counts as being in one."""
        inside: Mask = (self.col.step[ids] != NONE) | self.trace.steps.is_empty()
        return inside
