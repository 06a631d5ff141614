"""Time that goes to starting up, to the driver, or to something that the trace does not show."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import Case, longest
from et_engine.analysis.findings.causes import ALLOCATOR, Causes
from et_engine.analysis.findings.change import Change
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.how_to_add import how_to_add
from et_engine.base.words import counted
from et_engine.model.schema import CALLS


def skip_it(case: Case) -> str:
    return f"Leave the first steps out of the profile, with {how_to_add(case.trace, 'warm_up')}."


def start_up(case: Causes) -> Iterator[Finding]:
    calls = case.starting_up
    if case.matters(calls.total):
        yield Finding(
            "start_up",
            "The GPU runtime is still starting up",
            calls.total,
            calls.worst,
            f"The GPU is idle during {counted(len(calls.ids), 'slow call')}"
            f"{longest(len(calls.ids), calls.ns.max())} in {case.label(calls.worst)}. A first use "
            "makes a context or loads kernels.",
            f"This is paid once. {skip_it(case)}",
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
            f"{counted(len(calls), 'call')}{longest(len(calls), costs.ns.max())} in "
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
            f"No cause is recorded for {counted(len(gaps.ids), 'gap')}"
            f"{longest(len(gaps.ids), gaps.ns.max())} before {case.label(gaps.worst)}.",
            "The GPU is probably running work that the trace lacks: launched before profiling "
            "began, by another process, or dropped. Synchronize before profiling, and check "
            "that the GPU is not shared.",
        )
