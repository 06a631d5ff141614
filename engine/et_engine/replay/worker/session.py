"""Serve one request: rehearse, warm up, time, and then profile or write a script if asked."""

from __future__ import annotations

import gc
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns

import torch

from et_engine.replay.protocol import Probe, Result, RunRequest, Settings, WorkerProgress
from et_engine.replay.worker import collectives, machine, pages
from et_engine.replay.worker.program import Program
from et_engine.replay.worker.rehearsal import Rehearsal
from et_engine.replay.worker.script import script
from et_engine.replay.worker.timing import CudaClock, HostClock

# With ops this long, reading the clock around each adds under 1% to a pass.
_LONG_OP_NS = 200_000
_LONG_PASS_NS = 2_000_000_000
_FAULTING_PASSES = 3


def replay(
    request: RunRequest,
    probe: Probe,
    device: torch.device,
    report: Callable[[WorkerProgress], None],
) -> Result:
    settings = probe.settings
    torch.manual_seed(settings.seed)
    with (
        collectives.process_groups(request, probe, device) as groups,
        machine.memory_capped(device, request.memory_limit),
    ):
        rehearsal = Rehearsal(request.plan, device, settings.dtype, groups)
        began = perf_counter_ns()
        program = rehearsal.run(report)
        least = max(_LONG_PASS_NS, _LONG_OP_NS * len(program.steps))
        is_long = perf_counter_ns() - began > least
        result = Result(rehearsal.outcomes, [])
        clock = CudaClock() if device.type == "cuda" else HostClock()
        at_once = is_long and device.type == "cpu" and probe.workers == 1
        gc.disable()
        try:
            faults = _measure(program, clock, settings, at_once, result, report)
            if device.type == "cpu" and pages.IS_GLIBC:
                count = 1 if at_once else min(settings.iterations, _FAULTING_PASSES)
                _measure_faulting(program, clock, count, faults, result, report)
        finally:
            gc.enable()
        if request.profile is not None:
            report(WorkerProgress("Profiling", 0, 0))
            _profile(program, clock, Path(request.profile))
        if request.script:
            result.script = script(program, request.plan.calls, result.outcomes, settings)
        collectives.meet()  # No worker leaves a group that another is still using.
    return result


def _measure(
    program: Program,
    clock: HostClock,
    settings: Settings,
    at_once: bool,
    result: Result,
    report: Callable[[WorkerProgress], None],
) -> int:
    """Fill in the result's samples, and return the fewest page faults that a pass took.

    With `at_once`, one pass times the sequence and its ops.
    """
    for done in range(settings.warmup):
        report(WorkerProgress("Warming up", done, settings.warmup))
        clock.whole(program)
    began, waited = perf_counter_ns(), machine.waited_for_cpu_ns()
    faults = []
    for done in range(settings.iterations):  # In turn, so that a slow spell hits both alike.
        report(WorkerProgress("Timing", done, settings.iterations))
        whole = None if at_once else clock.whole(program)
        before = pages.faults()
        together, each = clock.each(program)
        faults.append(pages.faults() - before)
        result.samples_ns.append(together if whole is None else whole)
        for step, ns in zip(program.steps, each, strict=True):
            result.outcomes[step.call].samples_ns.append(ns)
    result.starved = (machine.waited_for_cpu_ns() - waited) / (perf_counter_ns() - began)
    return min(faults)


def _measure_faulting(
    program: Program,
    clock: HostClock,
    count: int,
    usual_faults: int,
    result: Result,
    report: Callable[[WorkerProgress], None],
) -> None:
    """Time passes of a process that hands all freed memory back, as the recorded one may have."""
    times, faults = [], []
    with pages.handed_back():
        for done in range(count):
            report(WorkerProgress("Timing page faults", done, count))
            pages.trim()
            before = pages.faults()
            times.append(clock.whole(program))
            faults.append(pages.faults() - before)
    result.faulting_ns = statistics.median_low(times)
    result.faults = max(statistics.median_low(faults) - usual_faults, 0)


def _profile(program: Program, clock: HostClock, path: Path) -> None:
    activities = [torch.profiler.ProfilerActivity.CPU]
    on_gpu = program.inputs.device.type == "cuda"
    activities += [torch.profiler.ProfilerActivity.CUDA] if on_gpu else []
    clock.prepare(program)
    with (
        torch.profiler.profile(activities=activities, record_shapes=True) as profiler,
        torch.profiler.record_function("replay"),
    ):
        program.run()
        if on_gpu:
            torch.cuda.synchronize()
    profiler.export_chrome_trace(str(path))
    private = rb'("(?:host_name|traceName)": *)"[^"]*"'
    path.write_bytes(re.sub(private, rb'\1""', path.read_bytes()))
