import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from et_engine.analysis.gpu.breakdown import gpu_time
from et_engine.analysis.gpu.queue import queue_depth
from et_engine.analysis.gpu.steps import step_times
from et_engine.arrays.coverage import Coverage
from et_engine.base.errors import NotRecorded
from et_engine.model.scope import Scope
from tests.build import call, et_of, kernel, launch, node, op, open_rank, step, trace_of

US = 1000


def launched(name, at, start, end, number, **more):
    """A 5 µs call at `at`, and its event. Times are µs."""
    event = kernel(name, start * US, (end - start) * US, number, **more)
    return [launch(at * US, 5 * US, number), event]


@pytest.fixture(scope="module")
def trace():
    return trace_of(
        step(1, 0, 500 * US),
        step(2, 500 * US, 500 * US),
        *launched("gemm", 0, 20, 120, 1),
        *launched("relu", 10, 130, 200, 2),  # queued, after a gap of 10
        *launched("ncclKernel_AllReduce", 20, 150, 300, 3, stream=20),  # hidden until 200
        *launched("add", 30, 350, 550, 4),  # queued, after a gap of 50; runs into step 2
        *launched("Memcpy HtoD", 700, 710, 750, 5, category="gpu_memcpy"),  # asked for late
    )


def in_us(row, *keys):
    return tuple(row[f"{key}_ns"] / US for key in keys)


USES = ("compute", "exposed_comm", "exposed_memory", "idle")
CAUSES = ("host_wait", "kernel_wait", "other_wait")


def test_the_window_splits_by_use_and_its_idle_time_by_cause(trace):
    total = gpu_time(trace, Scope()).total
    assert in_us(total, "span", *USES) == (1000, 100 + 70 + 200, 100, 40, 490)
    assert in_us(total, *CAUSES) == (20 + 160 + 250, 10, 50)
    assert total["overlap"] == pytest.approx(50 / 150)


def test_a_step_counts_what_ran_during_its_period(trace):
    first, second = gpu_time(trace, Scope()).steps.to_dicts()
    assert in_us(first, *USES) == (370, 100, 0, 80)
    assert in_us(second, *USES) == (0, 0, 40, 410)
    assert second["overlap"] is None
    assert gpu_time(trace, Scope(step=2)).steps.to_dicts() == [second]


def test_a_stream_has_its_own_gaps_delays_and_queue(trace):
    main, side = gpu_time(trace, Scope()).streams.to_dicts()
    assert in_us(main, "busy", "compute", "memory", *CAUSES) == (410, 370, 40, 160, 10, 150)
    assert in_us(main, "median_delay", "longest_delay") == ((15 + 115) / 2, 315)
    assert (main["peak_queue"], side["peak_queue"], side["comm_ns"]) == (2, 1, 150 * US)


def test_launch_delays_are_counted_by_size(trace):
    assert gpu_time(trace, Scope()).delays["events"].to_list() == [1, 1, 3, 0, 0]


def test_a_cell_of_the_queue_shows_its_deepest_moment(trace):
    edges = np.array([-10, 0, 15, 100, 140, 200, 350, 700, 800, 900]) * US
    assert queue_depth(trace, Scope()).peaks(edges).tolist() == [0, 2, 3, 3, 2, 1, 0, 1, 0]


def test_a_graph_launch_queues_every_kernel_and_an_orphan_none():
    trace = trace_of(
        kernel("orphan", 0, 5, 9),
        call("cudaGraphLaunch", 10, 10, 1),
        *(kernel("k", 100 + 10 * n, 5, 1) for n in range(300)),
    )
    queue = queue_depth(trace, Scope())
    assert (queue.peak, queue.depths.min()) == (300, 0)
    assert gpu_time(trace, Scope()).total["orphans"] == 1


def test_the_queue_holds_a_backlog_that_outlasts_the_scope():
    trace = trace_of(
        call("cudaGraphLaunch", 0, 10, 1),
        step(1, 20, 30),
        *(kernel("k", 100 + 10 * n, 5, 1) for n in range(300)),
    )
    assert queue_depth(trace, Scope(step=1)).peak == 300


@pytest.mark.parametrize(
    ("lengths", "marks"),
    [
        ([100, 101, 180, 99, 40], [None, None, "slow", None, "fast"]),
        ([100, 100, 100, 105], [None] * 4),
        ([100, 900], [None] * 2),
    ],
)
def test_steps_far_from_the_median_are_marked(lengths, marks):
    trace = trace_of(*(step(n, n * 1000, length) for n, length in enumerate(lengths)))
    assert step_times(trace)["outlier"].to_list() == marks


def test_without_gpu_work_it_says_what_is_missing():
    with pytest.raises(NotRecorded, match=r"ProfilerActivity\.CUDA"):
        gpu_time(trace_of(op("aten::mm", 0, 10)), Scope())
    with pytest.raises(NotRecorded, match="no times"):
        gpu_time(et_of(node(3, "aten::mm", 2)), Scope())


spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 12)), max_size=8)


@given(spans, spans)
def test_coverage_agrees_with_counting_moments(intervals, questions):
    def arrays(pairs):
        starts, lengths = np.array(pairs, np.int64).reshape(-1, 2).T
        return starts, starts + lengths

    moments = {t for start, length in intervals for t in range(start, start + length)}
    counted = [len(moments & set(range(start, start + length))) for start, length in questions]
    assert Coverage(*arrays(intervals)).during(*arrays(questions)).tolist() == counted


def test_the_idle_split_of_alexnet_is_htas(shared):
    streams = gpu_time(open_rank(shared / "traces/hta/alexnet.json.gz"), Scope()).streams
    assert in_us(streams.filter(stream="7").row(0, named=True), *CAUSES) == (12_855_007, 104, 0)


@pytest.mark.parametrize("name", ["hta/nccl", "hta/two_ranks/rank-0", "tracelens/h100_qwen"])
def test_busy_time_matches_the_reference(shared, name):
    reference = json.loads((shared / "expected/reference.json").read_text())[f"{name}.json.gz"]
    total = gpu_time(open_rank(shared / f"traces/{name}.json.gz"), Scope()).total
    keys = ("busy_ns", "compute_ns", "exposed_comm_ns", "exposed_memory_ns", "comm_ns")
    assert [total[key] for key in keys] == [reference["device"][key] for key in keys]
