"""A case worked by hand for each kind of dependency. Times are microseconds."""

import pytest

from et_engine import Scope
from et_engine.analysis.critical_path import critical_path, pieces
from tests.build import id_of, trace_of
from tests.engine.analysis.critical_path.events import (
    BACKWARD,
    TWO_STREAMS,
    US,
    annotation,
    assert_sound,
    call,
    copy,
    frame,
    kernel,
    launch,
    on_device,
    op,
    record,
    step,
    walked,
)
from tests.engine.analysis.critical_path.events import path_of as unchecked

LAUNCH, NOTHING = "cudaLaunchKernel", "(no event)"


def path_of(*events, **scope):
    path = unchecked(*events, **scope)
    assert_sound(path)
    return path


@pytest.mark.parametrize("batch", [1, 2, 1 << 16])
def test_a_thread_is_cut_at_its_innermost_events(batch, monkeypatch):
    monkeypatch.setattr(pieces, "_BATCH", batch)
    path = path_of(
        annotation("forward", 0, 60),
        op("linear", 10, 50),
        op("addmm", 20, 40),
        frame("train.py(3): log", 70, 100),
        annotation("inside a frame", 80, 90),
    )
    assert walked(path) == [
        ("untraced", "forward", 0, 10),
        ("cpu", "linear", 10, 20),
        ("cpu", "addmm", 20, 40),
        ("cpu", "linear", 40, 50),
        ("untraced", "forward", 50, 60),
        ("untraced", NOTHING, 60, 70),
        ("cpu", "train.py(3): log", 70, 80),
        ("cpu", "inside a frame", 80, 90),
        ("cpu", "train.py(3): log", 90, 100),
    ]


@pytest.mark.parametrize(
    ("category", "name"),
    [
        ("cuda_runtime", LAUNCH),
        ("cuda_driver", "cuLaunchKernel"),
        ("cuda_runtime", "hipExtModuleLaunchKernel"),
    ],
)
def test_a_launch_leads_to_its_kernel_whatever_the_call_is_named(category, name):
    path = path_of(call(name, 0, 10, 1) | {"cat": category}, kernel("gemm", 15, 50, 1))
    assert walked(path) == [
        ("cpu", name, 0, 10),
        ("launch_delay", "gemm", 10, 15),
        ("gpu_compute", "gemm", 15, 50),
    ]


def test_a_kernel_that_starts_during_its_call_has_no_delay():
    path = path_of(launch(0, 10, 1), kernel("gemm", 6, 50, 1))
    assert walked(path) == [("cpu", LAUNCH, 0, 6), ("gpu_compute", "gemm", 6, 50)]


@pytest.mark.parametrize("batch", [1, 1 << 16])
def test_stream_order_chains_work_of_every_class(batch, monkeypatch):
    monkeypatch.setattr(pieces, "_BATCH", batch)
    path = path_of(
        *(launch(at * 10, at * 10 + 5, at) for at in range(3)),
        kernel("gemm", 8, 50, 0),
        kernel("ncclAllGather", 52, 80, 1),
        kernel("Memset", 80, 90, 2, category="gpu_memset"),
    )
    assert walked(path)[2:] == [
        ("gpu_compute", "gemm", 8, 50),
        ("kernel_gap", "ncclAllGather", 50, 52),
        ("gpu_comm", "ncclAllGather", 52, 80),
        ("gpu_memory", "Memset", 80, 90),
    ]


def test_a_kernel_that_ended_before_the_next_launch_is_off_the_path():
    path = path_of(
        launch(0, 5, 1), kernel("early", 8, 20, 1), launch(30, 35, 2), kernel("late", 38, 60, 2)
    )
    assert on_device(path) == ["late"]


def test_the_kernels_of_a_graph_follow_its_one_launch():
    path = path_of(
        call("cudaGraphLaunch", 0, 10, 1),
        kernel("a", 14, 30, 1),
        kernel("b", 31, 50, 1),
        kernel("side", 15, 40, 1, stream=9),
    )
    assert walked(path) == [
        ("cpu", "cudaGraphLaunch", 0, 10),
        ("launch_delay", "a", 10, 14),
        ("gpu_compute", "a", 14, 30),
        ("kernel_gap", "b", 30, 31),
        ("gpu_compute", "b", 31, 50),
    ]


SHORT_AND_LONG = (
    launch(0, 5, 1),
    kernel("short", 8, 50, 1),
    launch(10, 15, 2),
    kernel("long", 18, 54, 2, stream=9),
)


@pytest.mark.parametrize(
    "name", ["cudaDeviceSynchronize", "hipDeviceSynchronize", "cuCtxSynchronize", "cudaFree"]
)
def test_a_device_sync_waits_for_the_stream_that_ends_last(name):
    path = path_of(*SHORT_AND_LONG, call(name, 20, 60, 3))
    assert walked(path)[-2:] == [("gpu_compute", "long", 18, 54), ("cpu", name, 54, 60)]
    assert path.warnings == []


def test_a_device_sync_leaves_out_other_devices():
    path = path_of(
        *SHORT_AND_LONG,
        launch(16, 18, 4),
        kernel("elsewhere", 20, 58, 4, device=1),
        call("cudaDeviceSynchronize", 20, 60, 3),
        record("Context Sync", 21, 59, 3),
    )
    assert on_device(path) == ["long"]


def test_a_stream_sync_waits_for_the_stream_of_its_record():
    sync = call("cudaStreamSynchronize", 20, 60, 3)
    path = path_of(*SHORT_AND_LONG, sync, record("Stream Sync", 21, 59, 3, stream=7))
    assert walked(path)[-2:] == [("gpu_compute", "short", 8, 50), ("cpu", sync["name"], 50, 60)]
    assert not path.segments["inferred"].any()


@pytest.mark.parametrize(
    "name", ["cudaStreamSynchronize", "hipStreamSynchronize", "hipEventSynchronize"]
)
def test_with_no_record_the_wait_is_inferred_and_said_to_be(name):
    path = path_of(*SHORT_AND_LONG, call(name, 20, 60, 3))
    assert path.segments.filter("inferred")["name"].to_list() == on_device(path) == ["long"]
    assert "inferred from timing" in path.warnings[0]
    assert "(1 on the path)" in path.warnings[0]


def test_a_sync_with_nothing_left_to_wait_for_is_host_time():
    path = path_of(*SHORT_AND_LONG, call("cudaDeviceSynchronize", 55, 60, 3))
    assert on_device(path) == []


RECORDED_BETWEEN = (
    launch(0, 5, 1),
    kernel("before", 8, 50, 1),
    call("cudaEventRecord", 6, 8, 2),
    launch(10, 15, 3),
    kernel("after", 51, 55, 3),
)


def test_an_event_sync_waits_for_what_was_launched_before_the_record():
    sync = call("cudaEventSynchronize", 20, 60, 4)
    path = path_of(*RECORDED_BETWEEN, sync, record("Event Sync", 21, 59, 4, recorded=(7, 2)))
    assert walked(path)[-2:] == [("gpu_compute", "before", 8, 50), ("cpu", sync["name"], 50, 60)]


def test_an_event_sync_whose_record_is_unknown_is_inferred():
    sync = call("cudaEventSynchronize", 20, 60, 4)
    path = path_of(*RECORDED_BETWEEN, sync, record("Event Sync", 21, 59, 4, recorded=(-1, -1)))
    assert path.segments.filter("inferred")["name"].to_list() == ["after"]


def test_an_event_query_never_blocks():
    query = call("cudaEventQuery", 20, 60, 4)
    path = path_of(*RECORDED_BETWEEN, query, record("Event Sync", 21, 59, 4, recorded=(7, 2)))
    assert on_device(path) == []


def test_a_stream_waits_for_an_event_and_the_host_does_not():
    path = path_of(
        *RECORDED_BETWEEN,
        call("cudaStreamWaitEvent", 16, 18, 4),
        record("Stream Wait Event", 16, 17, 4, stream=9, recorded=(7, 2)),
        launch(20, 25, 5),
        kernel("waiter", 56, 90, 5, stream=9),
    )
    assert walked(path)[2:] == [
        ("gpu_compute", "before", 8, 50),
        ("kernel_gap", "waiter", 50, 56),
        ("gpu_compute", "waiter", 56, 90),
    ]
    assert path.warnings == []


@pytest.mark.parametrize(("start", "kernels"), [(129, ["first", "second"]), (130, ["second"])])
def test_a_wait_between_streams_is_inferred_from_a_prompt_start(start, kernels):
    path = path_of(
        launch(0, 5, 1),
        kernel("first", 8, 100, 1),
        launch(10, 15, 2),
        kernel("second", start, 200, 2, stream=9),
    )
    assert on_device(path) == kernels
    assert path.segments.filter("inferred")["name"].to_list() == kernels[:-1]


@pytest.mark.parametrize(
    ("name", "kind", "blocks"),
    [
        ("cudaMemcpy", "HtoD (Pinned -> Device)", True),
        ("hipMemcpyWithStream", "HtoD (Host -> Device)", True),
        ("cudaMemcpyAsync", "HtoD (Pageable -> Device)", True),
        ("cudaMemcpyAsync", "DtoH (Device -> Pinned)", True),
        ("cudaMemcpyAsync", "HtoD (Pinned -> Device)", False),
    ],
)
def test_a_copy_can_block_its_call(name, kind, blocks):
    path = path_of(call(name, 0, 50, 1), copy(f"Memcpy {kind}", 10, 40, 1))
    through = [("cpu", name, 0, 10), ("gpu_memory", f"Memcpy {kind}", 10, 40)]
    assert walked(path) == ([*through, ("cpu", name, 40, 50)] if blocks else [("cpu", name, 0, 50)])


def test_a_blocking_copy_also_waits_for_the_queue_before_it():
    path = path_of(
        launch(0, 5, 1),
        kernel("gemm", 8, 100, 1),
        call("cudaMemcpyAsync", 10, 110, 2),
        copy("Memcpy DtoH", 102, 104, 2),
    )
    assert on_device(path) == ["gemm", "Memcpy DtoH"]
    assert path.by_kind["cpu"] == (5 + 6) * US


def test_the_path_enters_and_leaves_the_autograd_thread():
    path = path_of(
        step(1, 0, 100),
        op("loss", 0, 20),
        op(BACKWARD, 25, 45, tid=101),
        op(BACKWARD, 50, 70, tid=101),
        op("a data loader's", 30, 75, tid=102),
        op("optimizer", 80, 100),
        step=1,
    )
    assert walked(path) == [
        ("cpu", "loss", 0, 20),
        ("untraced", NOTHING, 20, 25),
        ("cpu", BACKWARD, 25, 45),
        ("untraced", NOTHING, 45, 50),
        ("cpu", BACKWARD, 50, 70),
        ("untraced", "ProfilerStep#1", 70, 80),
        ("cpu", "optimizer", 80, 100),
    ]


@pytest.mark.parametrize(("resumed", "handed"), [(BACKWARD, 20), ("logging", 0)])
def test_a_busy_partner_hands_over_only_within_the_backward_pass(resumed, handed):
    theirs = op(BACKWARD, 25, 45, tid=101), op("autograd::engine::next", 46, 70, tid=101)
    path = path_of(step(1, 0, 100), op("loss", 0, 20), *theirs, op(resumed, 50, 100), step=1)
    assert path.by_kind["cpu"] == (20 + handed + 50) * US


def test_a_sleeping_thread_does_not_end_the_path():
    path = path_of(op("work", 0, 90), frame("threading.py(320): wait", 0, 100, tid=101))
    assert walked(path) == [("cpu", "work", 0, 90), ("untraced", NOTHING, 90, 100)]


BACKLOG = (
    step(1, 0, 20),
    launch(0, 5, 1),
    kernel("of step 1", 8, 50, 1),
    step(2, 20, 40),
    annotation("block", 21, 30),
    op("aten::mm", 22, 29),
    launch(23, 28, 2),
    kernel("of step 2", 51, 90, 2),
    annotation("block", 31, 39),
)


def test_a_step_lasts_until_its_kernels_end_and_begins_when_the_backlog_has():
    assert walked(path_of(*BACKLOG, step=2)) == [
        ("kernel_gap", "of step 2", 50, 51),
        ("gpu_compute", "of step 2", 51, 90),
    ]


def test_each_kind_of_scope_has_its_own_window():
    trace = trace_of(*BACKLOG)
    for scope, window in [
        (Scope(), (0, 90)),
        (Scope(step=1), (0, 50)),
        (Scope(annotation="block"), (21, 90)),
        (Scope(annotation="block", instance=1), (31, 39)),
        (Scope(node=id_of(trace, "aten::mm")), (22, 90)),
        (Scope(node=id_of(trace, "of step 2")), (51, 90)),
    ]:
        path = critical_path(trace, scope)
        assert (path.start_ns / US, path.end_ns / US) == window, scope
    for node in range(len(trace)):
        assert_sound(critical_path(trace, Scope(node=node)))


def test_a_kernel_with_no_launch_moves_to_the_thread():
    path = path_of(step(1, 0, 30), op("work", 0, 30), kernel("orphan", 20, 60, 1), step=1)
    assert walked(path) == [("cpu", "work", 0, 20), ("gpu_compute", "orphan", 20, 60)]


def test_a_kernel_before_its_launch_joins_the_thread_at_its_own_start():
    path = path_of(op("work", 0, 30), launch(20, 25, 1), kernel("early", 15, 60, 1))
    assert walked(path) == [("cpu", "work", 0, 15), ("gpu_compute", "early", 15, 60)]
    assert "began before their launch (1 on the path)" in path.warnings[0]


def test_work_that_outlasts_its_sync_is_entered_where_the_sync_returned():
    path = path_of(
        launch(0, 5, 1),
        kernel("late", 8, 55, 1),
        call("cudaDeviceSynchronize", 10, 50, 2),
        op("next", 50, 70),
    )
    assert walked(path)[-2:] == [("gpu_compute", "late", 8, 50), ("cpu", "next", 50, 70)]
    assert "returned before their work ended (1 on the path)" in path.warnings[0]


def test_an_overlap_on_a_stream_counts_for_the_later_event():
    path = path_of(launch(0, 5, 1), launch(6, 7, 2), kernel("a", 8, 55, 1), kernel("b", 50, 70, 2))
    assert walked(path)[-2:] == [("gpu_compute", "a", 8, 50), ("gpu_compute", "b", 50, 70)]
    assert "overlap the one that waited for them (1 on the path)" in path.warnings[0]


def test_a_long_delay_is_reported_as_unexplained():
    (warning,) = path_of(launch(0, 5, 1), kernel("gemm", 2005, 2010, 1)).warnings
    assert "does not explain (1 on the path): 2.00 ms in all" in warning


def test_segments_add_up_by_op_and_a_collective_keeps_its_own_name():
    rows = path_of(*TWO_STREAMS).breakdown().select("name", "kind", "critical_ns", "segments")
    assert rows.rows() == [
        ("c10d::allreduce_", "gpu_comm", 140 * US, 1),
        ("aten::mm", "cpu", 20 * US, 3),
        ("c10d::allreduce_", "cpu", 15 * US, 3),
        ("ProfilerStep#1", "untraced", 10 * US, 1),
        ("aten::item", "cpu", 10 * US, 2),
        ("c10d::allreduce_", "launch_delay", 5 * US, 1),
    ]


def test_a_wait_leads_to_what_held_it_up():
    trace = trace_of(*TWO_STREAMS)
    path = critical_path(trace, Scope())
    assert path.awaited_by(id_of(trace, "aten::item")) == id_of(trace, "ncclAllReduce")
    assert path.awaited_by(id_of(trace, "aten::mm")) is None
