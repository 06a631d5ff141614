"""Waits that no sync record states, or that one states wrongly. Times are microseconds."""

import pytest

from tests import build
from tests.engine.analysis.critical_path.events import (
    US,
    assert_sound,
    call,
    copy,
    kernel,
    launch,
    on_device,
    op,
    path_of,
    predicted,
    record,
    slacks,
    walked,
)
from tests.engine.analysis.critical_path.simulate import Run


def overhead(name, start, end):
    return build.span("overhead", name, start * US, (end - start) * US, pid=-1, tid=0)


@pytest.mark.parametrize(
    "said",
    [
        record("Event Sync", 31, 905, 3, recorded=(7, 9)),  # A later record.
        record("Event Sync", 31, 905, 3, recorded=(7, 0)),  # One that the trace lacks.
        record("Event Sync", 31, 905, 3, recorded=(8, 2)),  # Another stream.
        record("Stream Sync", 31, 905, 3, stream=8),
    ],
)
def test_a_record_that_contradicts_the_times_gives_way_to_inference(said):
    path = path_of(
        launch(0, 5, 1),
        kernel("gemm", 10, 900, 1),
        call("cudaEventRecord", 20, 25, 2),
        call("cudaEventSynchronize", 30, 905, 3),
        said,
        call("cudaEventRecord", 910, 1000, 9),
    )
    assert path.segments.filter("inferred")["name"].to_list() == ["gemm"]
    assert predicted(path, {"gemm": 0.5}) == 555
    assert_sound(path)


@pytest.mark.parametrize(("op_ends", "ran"), [(820, ["gemm", "Memcpy D2M"]), (40, [])])
def test_an_xpu_op_waits_for_a_copy_that_it_outlasts(op_ends, ran):
    path = path_of(
        call("urEnqueueKernelLaunch", 0, 5, 1),
        kernel("gemm", 10, 800, 1),
        op("aten::copy_", 20, op_ends),
        call("urEnqueueUSMMemcpy", 25, 35, 2),
        copy("Memcpy D2M", 805, 810, 2),
        op("aten::add", 820, 1000),
    )
    assert on_device(path) == ran
    assert predicted(path, {"gemm": 0.5}) == (605 if ran else 1000)
    assert_sound(path)


def test_an_mtia_thread_waits_for_its_own_work_and_not_for_anothers():
    on_mtia = {"category": "mtia_ccp_events"}
    path = path_of(
        call("runFunction", 0, 5, 1),
        kernel("own", 10, 450, 1, **on_mtia),
        call("runFunction", 0, 5, 2, tid=101),
        kernel("other", 10, 495, 2, stream=8, **on_mtia),
        call("synchronizeStream", 20, 500, 3),
    )
    assert on_device(path) == ["own"]


def test_a_kernel_can_wait_for_one_on_another_gpu():
    path = path_of(
        launch(0, 5, 1),
        kernel("first", 10, 2000, 1),
        launch(10, 15, 2),
        kernel("second", 2005, 3000, 2, device=1, stream=17),
    )
    assert on_device(path) == ["first", "second"]


def filling(launches, capacity, tail, length=100):
    """Launches that outrun their kernels, and then host work that ends the run."""
    return Run([[*[("launch", 7, [length])] * launches, ("work", tail)]], capacity=capacity)


@pytest.mark.parametrize(("launches", "capacity"), [(1100, 1024), (100, 40)])
def test_a_full_queue_puts_the_kernels_that_make_room_on_the_path(launches, capacity):
    tail = 110 * capacity
    run = filling(launches, capacity, tail)
    path = path_of(*run.events)
    assert walked(path) == run.end.path_from(0)
    assert len(on_device(path)) == launches - capacity
    assert slacks(path)["kernel1"] == 0
    for factor in (0.5, 2):
        rerun = filling(launches, capacity, tail, int(100 * factor))
        assert predicted(path, {"kernel*": factor}) == rerun.end.time
    assert_sound(path)


@pytest.mark.parametrize(
    ("records", "ran"), [([overhead("Command Buffer Full", 21, 500)], ["a"]), ([], [])]
)
def test_one_slow_launch_at_a_short_queue_is_held_only_if_a_record_says_so(records, ran):
    path = path_of(
        *(launch(0, 5, 1), kernel("a", 10, 500, 1), launch(10, 15, 2), kernel("b", 501, 600, 2)),
        *(launch(20, 505, 3), kernel("c", 601, 700, 3), op("tail", 505, 900), *records),
    )
    assert on_device(path) == ran
