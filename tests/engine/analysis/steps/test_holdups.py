"""Steps that the compiler or the profiler held up, or whose records are not whole."""

import pytest

from et_engine.analysis.findings.diagnosis import findings
from et_engine.analysis.steps.table import step_table
from et_engine.model.scope import WHOLE
from tests.build import call, kernel, launch, op, run_json, span, step, trace_of
from tests.engine.analysis.steps.programs import NODE, US, at, training

COMPILE = "entire_frame_compile"


def loop(lengths, *more, lost=None):
    """Each step ends with a kernel of 50, which the host waits for."""
    events, t = [], 0
    for number, length in enumerate(lengths):
        end = t + length
        events += [
            at(step, number, t, length),
            launch((t if number == lost else end - 55) * US, US, number + 1),
            call("cudaDeviceSynchronize", (end - 53) * US, 53 * US, 100 + number),
        ]
        if number != lost:
            events.append(kernel("gemm", (end - 50) * US, 50 * US, number + 1))
        t = end
    return trace_of(*events, *more)


def compiling(start, dur):
    return at(op, COMPILE, start, dur)


def stall(start, dur):
    return span("overhead", "Activity Buffer Request", start * US, dur * US, pid=-1, tid=0)


def costs(trace):
    rows = findings(trace, WHOLE)["rule", "cost_ns"].rows()
    return {rule: ns // US for rule, ns in rows if rule in ("warm_up", "slow_step")}


@pytest.mark.parametrize("holdup", [compiling, stall])
@pytest.mark.parametrize(("rule", "place"), [("warm_up", 0), ("slow_step", 2)])
def test_a_step_is_blamed_only_for_its_own_time(holdup, rule, place):
    lengths = [1000 if number == place else 100 for number in range(5)]
    assert costs(loop(lengths)) == {rule: 900}
    assert costs(loop(lengths, holdup(100 * place, 600))) == {rule: 300}
    assert costs(loop(lengths, holdup(100 * place, 900))) == {}


def test_later_steps_that_compile_do_not_hide_the_warm_up():
    trace = loop([400, 1000, 1000], compiling(400, 900), compiling(1400, 900))
    assert costs(trace) == {"warm_up": 300}


def test_a_stall_behind_a_kernel_is_no_time_of_the_step():
    assert step_table(loop([100] * 2, stall(40, 30)), WHOLE)["profiler_ns"].to_list() == [
        10 * US,
        0,
    ]


@pytest.mark.parametrize("place", [0, 2])
def test_a_step_that_lost_its_kernels_is_not_judged(place):
    lengths = [1000 if number == place else 100 for number in range(5)]
    assert costs(loop(lengths, lost=place)) == {}


def test_a_backward_pass_that_the_compiler_traces_is_no_micro_batch():
    trace = trace_of(*training([True]), compiling(12, 10), at(op, NODE, 15, 2))
    keys = "micro_batches", "forward_ns", "backward_ns", "compile_ns"
    assert step_table(trace, WHOLE)[keys].rows() == [(1, 20 * US, 30 * US, 10 * US)]


def test_a_recorded_recompile_in_every_step_is_named_and_is_no_slow_step(shared):
    path = shared / "cases/recompiles"
    titles = {row["rule"]: row["title"] for row in run_json("findings", path)["rows"]}
    assert titles["recompilation"] == "torch.compile recompiles frame 1 in every step"
    assert not {"warm_up", "slow_step"} & titles.keys()
    assert [row["micro_batches"] for row in run_json("steps", path)["rows"]] == [1, 1, 1]
