"""Stretches worked out by hand, in microseconds."""

import numpy as np
import pytest

from et_engine.analysis.gpu.missing import missing_records, missing_warning
from tests import build
from tests.drive import App
from tests.engine.analysis.critical_path.events import US, call, kernel, launch, op, step

GPU = [{"id": 0, "name": "NVIDIA H100"}]


def stretches(trace):
    found = missing_records(trace).stretches
    return list(zip((found.starts // US).tolist(), (found.ends // US).tolist(), strict=True))


def steps(lost=()):
    """Four steps of 1 ms, each with one kernel that its sync waits for."""
    for number in range(4):
        at = 1000 * number
        yield step(number, at, at + 1000)
        yield op("aten::mm", at + 5, at + 25)
        yield launch(at + 10, at + 20, number + 1)
        yield call("cudaDeviceSynchronize", at + 30, at + 950, number + 11)
        if number not in lost:
            yield kernel("gemm", at + 25, at + 945, number + 1)


@pytest.mark.parametrize(
    ("lost", "expected"),
    [
        ((), []),
        ((2, 3), [(2000, 4000)]),
        ((0,), [(0, 1025)]),
        ((1,), [(1000, 2025)]),
        ((0, 1, 2, 3), [(10, 4000)]),
    ],
)
def test_a_stretch_runs_from_the_step_of_a_lost_launch_to_the_next_recorded_kernel(lost, expected):
    trace = build.trace_of(*steps(lost))
    assert stretches(trace) == expected
    assert len(missing_records(trace).launches) == len(lost)
    assert (missing_warning(trace) is None) == (not lost)


def test_the_step_after_a_lost_one_counts_as_whole():
    missing = missing_records(build.trace_of(*steps({1})))
    starts = np.arange(4) * 1000 * US
    assert missing.are_whole(starts, starts + 1000 * US).tolist() == [True, False, True, True]


def test_earlier_work_that_is_still_running_is_whole():
    events = launch(0, 5, 1), kernel("a", 10, 500, 1), launch(20, 25, 2), launch(30, 35, 3)
    assert stretches(build.trace_of(*events, kernel("c", 800, 900, 3))) == [(500, 800)]


def test_a_sync_that_outlasts_the_recorded_work_waited_for_the_lost():
    trace = build.trace_of(
        launch(0, 5, 1),
        launch(10, 15, 2),
        kernel("beside", 20, 50, 2, stream=9),
        call("cudaDeviceSynchronize", 30, 900, 3),
    )
    assert stretches(trace) == [(0, 20), (50, 900)]


@pytest.mark.parametrize(
    "events",
    [
        [call(name, 50, 55, 2)]
        for name in ("cudaLaunchHostFunc", "cudaMemcpyAsync", "cudaMemsetAsync", "cudaMalloc")
    ]
    + [
        [call("cudaStreamBeginCapture", 40, 45, 3), launch(50, 55, 2, tid=101)],
        [launch(50, 55, 2), call("hipStreamEndCapture", 60, 65, 3)],
        [call("cuLaunchKernel", 1, 4, 2)],
    ],
)
def test_calls_that_run_no_kernel_of_their_own_lose_none(events):
    trace = build.trace_of(launch(0, 5, 1), kernel("a", 10, 20, 1), *events, op("last", 90, 99))
    assert not missing_records(trace)


@pytest.mark.parametrize(("before", "expected"), [(0, [(0, 4000)]), (6, [(1950, 4000)])])
def test_a_file_that_is_cut_lacks_all_after_its_last_call(before, expected):
    on_host = [e for e in steps() if e["cat"] in ("cpu_op", "user_annotation")]
    rest = [e for e in steps() if e not in on_host]
    text = build.kineto_text(*on_host, *rest[:before], op("cut here", 0, 1), deviceProperties=GPU)
    trace = build.open_rank(build.saved(text[: text.index("cut here")]))
    assert stretches(trace) == expected
    assert "cut off" in missing_warning(trace)


def test_time_without_records_is_not_idle_in_gpu_or_summary():
    file = build.saved(build.kineto_text(*steps(lost={1})))
    gpu = build.run_json("gpu", file)
    assert [row["missing_ns"] // US for row in gpu["steps"]] == [0, 1000, 25, 0]
    assert [row["idle_ns"] // US for row in gpu["steps"]] == [80, 0, 55, 80]
    assert gpu["total"]["host_wait_ns"] == gpu["total"]["idle_ns"] == 215 * US
    assert gpu["streams"][0]["host_wait_ns"] == (55 + 80) * US
    assert "records are missing" in build.run("gpu", file).stderr
    device = build.run_json("summary", file)["device"]
    assert (device["span_ns"], device["idle_ns"]) == ((3920 - 1025) * US, (55 + 80) * US)


def test_ranks_takes_its_split_from_the_steps_that_are_whole():
    found = build.run_json("ranks", build.saved(build.kineto_text(*steps(lost={2, 3}))))
    assert (found["rows"][0]["compute_ns"], found["rows"][0]["idle_ns"]) == (920 * US, 80 * US)
    assert [cell["idle_ns"] for cell in found["cells"]] == [80 * US, 80 * US, None, None]


def test_the_app_opens_on_a_step_that_is_whole():
    app = App.open(build.saved(build.kineto_text(*steps(lost={2, 3}))))
    assert app.state.scope.step == 1
