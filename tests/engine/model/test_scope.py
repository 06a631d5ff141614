"""What a step, an annotation and a subtree cover, and the sums over them."""

import pytest

from et_engine import Scope, TraceError, load
from et_engine.analysis.gpu.device import device_time
from et_engine.analysis.hotspots.ranking import GROUPINGS, hotspots
from et_engine.analysis.listing import tree
from tests.build import (
    annotation,
    frame,
    id_of,
    kernel,
    kineto_text,
    launch,
    op,
    saved,
    step,
    trace_of,
)


@pytest.fixture(scope="module")
def trace():
    return trace_of(
        step(1, 0, 100),
        annotation("forward", 0, 40),
        op("aten::mm", 5, 20),
        launch(10, 5, correlation=1),
        kernel("gemm", 30, 90, correlation=1),
        annotation("backward", 50, 40),
        op("MmBackward0", 55, 30, tid=101),
        step(2, 100, 100),
        annotation("forward", 100, 40),
        op("aten::mm", 105, 30),
        op("aten::empty", 106, 4),
    )


def names(trace, **scope):
    return sorted(tree(trace, Scope(**scope))["name"])


def test_a_step_covers_other_threads_and_the_kernels_that_it_launched(trace):
    assert {"MmBackward0", "gemm"} <= set(names(trace, step=1))
    assert names(trace, step=2) == ["ProfilerStep#2", "aten::empty", "aten::mm", "forward"]


def test_a_window_runs_on_to_the_end_of_the_device_work(trace):
    assert Scope(step=1).window(trace) == (0, 120)
    assert Scope(step=2).extent(trace) == (100, 200)
    assert Scope(step=2).window(trace) == (120, 200)


def test_an_annotation_covers_what_other_threads_began_meanwhile(trace):
    assert names(trace, annotation="backward") == ["MmBackward0", "backward"]


def test_instances_count_within_the_rest_of_the_scope(trace):
    second = id_of(trace, "forward", 1)
    assert Scope(annotation="forward", instance=1).anchor(trace) == second
    assert Scope(annotation="forward", step=2).anchor(trace) == second


@pytest.mark.parametrize(("instance", "length"), [(0, 10), (1, 20), (2, 30)])
def test_an_instance_counted_across_ranks_stays_the_same_one_within_its_rank(instance, length):
    def file(rank, *lengths):
        makers = {"forward": annotation, "train.py(1): run": frame, "aten::mm": op}
        events = [
            make(name, 100 * n + at, n - 2 * at)
            for n in lengths
            for at, (name, make) in enumerate(makers.items())
        ]
        return saved(kineto_text(*events, distributedInfo={"rank": rank, "world_size": 2}))

    both, scope = (
        load(file(0, 10), file(1, 20, 30)),
        Scope(annotation="forward", instance=instance),
    )
    assert both.critical_path(scope).length_ns == length
    assert both.hotspots(scope)["critical_ns"].to_list() == [length - 4]
    assert both.hotspots(scope, by="source")["critical_ns"][0] == length - 2


def test_a_node_covers_its_subtree_alone(trace):
    assert names(trace, node=id_of(trace, "aten::mm")) == ["aten::mm", "cudaLaunchKernel", "gemm"]


def test_depth_counts_from_the_scope_and_match_takes_a_glob(trace):
    assert tree(trace, Scope(step=2), depth=1)["name"].to_list() == ["ProfilerStep#2", "forward"]
    assert tree(trace, Scope(), match="aten::m*")["name"].to_list() == ["aten::mm", "aten::mm"]


def test_hotspots_add_up_within_the_scope(trace):
    columns = ("name", "calls", "self_ns", "total_ns", "device_ns")
    assert hotspots(trace, Scope()).select(columns).rows() == [
        ("aten::mm", 2, (20 - 5) + (30 - 4), 50, 90),
        ("MmBackward0", 1, 30, 30, 0),
        ("aten::empty", 1, 4, 4, 0),
    ]
    assert hotspots(trace, Scope(step=2)).select(columns).row(0) == ("aten::mm", 1, 26, 30, 0)


def test_ranking_by_the_longest_call_reuses_the_totals(trace, monkeypatch):
    assert "longest_ns" not in hotspots(trace, Scope())
    monkeypatch.setitem(GROUPINGS, "op", lambda *_: pytest.fail("The ops were grouped again."))
    rows = hotspots(trace, Scope(), rank_by="longest").select("name", "longest_ns").rows()
    assert rows == [("MmBackward0", 30), ("aten::mm", 30), ("aten::empty", 4)]


@pytest.mark.parametrize(
    ("scope", "words"),
    [
        (Scope(step=40), "no step 40.*steps 1, 2"),
        (Scope(rank=3), "no rank 3.*rank 0"),
        (Scope(node=999), "no node 999"),
        (Scope(node=-1), "no node -1"),
        (Scope(annotation="forwrd"), "closest are 'forward'"),
        (Scope(annotation="forward", instance=2), "instances 0, 1"),
    ],
)
def test_a_scope_that_is_not_there_says_what_is(trace, scope, words):
    with pytest.raises(TraceError, match=words):
        tree(trace, scope)


def test_communication_and_copies_count_only_where_no_compute_hides_them():
    trace = trace_of(
        kernel("gemm", 0, 50, correlation=1),
        kernel("ncclDevKernel_AllReduce", 40, 30, correlation=2, stream=8),
        kernel("Memcpy HtoD", 65, 15, correlation=3, stream=9, category="gpu_memcpy"),
        kernel("gemm", 90, 10, correlation=4),
    )
    assert device_time(trace, Scope())._asdict() == {
        "span_ns": 100,
        "busy_ns": 90,
        "idle_ns": 10,
        "compute_ns": 60,
        "exposed_comm_ns": 20,
        "exposed_memory_ns": 10,
        "comm_ns": 30,
    }
