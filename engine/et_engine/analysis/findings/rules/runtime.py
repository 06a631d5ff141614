"""Time that goes to starting up, to the driver, or to something that the trace does not show."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.causes import ALLOCATOR, Causes
from et_engine.analysis.findings.change import Change
from et_engine.analysis.findings.finding import Finding
from et_engine.base.units import duration
from et_engine.base.words import counted
from et_engine.model.schema import CALLS

SKIP_IT = "Run a few steps before profiling, as schedule(wait=1, warmup=2, active=3) does."


def start_up(case: Causes) -> Iterator[Finding]:
    calls = case.starting_up
    if case.matters(calls.total):
        yield Finding(
            "start_up",
            "The GPU runtime is still starting up",
            calls.total,
            calls.worst,
            f"{counted(len(calls.ids), 'slow call')} with the GPU idle, the longest "
            f"{duration(int(calls.ns.max()))} in {case.label(calls.worst)}. A first use makes a "
            "context or loads kernels.",
            f"This is paid once. {SKIP_IT}",
            Change("it has started up beforehand", events=case.inside(calls.ids), is_once=True),
        )


def allocator_calls(case: Causes) -> Iterator[Finding]:
    calls = case.outermost(case.find(ALLOCATOR, CALLS))
    calls = calls[case.is_in_step(calls) & ~np.isin(calls, case.starting_up.ids)]
    costs = case.host_time(calls)
    if case.matters(costs.total):
        yield Finding(
            "allocator",
            "Memory is allocated from the driver"
            + (" inside a step" if len(case.trace.steps) else ""),
            costs.total,
            costs.worst,
            f"{counted(len(calls), 'call')}, the longest {duration(int(costs.ns.max()))} in "
            f"{case.label(costs.worst)}. Once warm, PyTorch's cache should need none.",
            "This is pinned memory on the host: allocate it once and use it again."
            if "Host" in case.trace.name(costs.worst)
            else "If it outlasts the first steps: drop empty_cache(), keep shapes fixed, or set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
            Change("no such call is made", events=case.inside(calls)),
        )


def unexplained_gaps(case: Causes) -> Iterator[Finding]:
    gaps = case.unexplained
    if case.matters(gaps.total):
        yield Finding(
            "unexplained_gap",
            "Queued work waits while the GPU shows nothing",
            gaps.total,
            gaps.worst,
            f"{counted(len(gaps.ids), 'gap')} with no recorded cause, the longest "
            f"{duration(int(gaps.ns.max()))} before {case.label(gaps.worst)}.",
            "The GPU is probably running work that the trace lacks: launched before profiling "
            "began, by another process, or dropped. Synchronize before profiling, and check "
            "that the GPU is not shared.",
        )
