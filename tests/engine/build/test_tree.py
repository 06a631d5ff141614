"""Kineto events become one tree, on cases small enough to work out by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from et_engine import Scope
from et_engine.analysis.listing import threads
from et_engine.build import nesting
from tests.build import (
    PID,
    annotation,
    call,
    frame,
    id_of,
    kernel,
    kineto_text,
    launch,
    op,
    open_rank,
    saved,
    step,
    trace_of,
)


def parent_name(trace, name, instance=0):
    return trace.name(trace.nodes["parent"][id_of(trace, name, instance)])


def value(trace, name, column):
    return trace.nodes[column][id_of(trace, name)]


def test_self_time_leaves_out_children_but_not_grandchildren_twice():
    trace = trace_of(op("inner", 20, 30), op("outer", 0, 100), op("middle", 10, 70))
    rows = trace.nodes.filter(kind="op").select("name", "depth", "size", "self_ns").rows()
    assert rows == [("outer", 2, 3, 100 - 70), ("middle", 3, 2, 70 - 30), ("inner", 4, 1, 30)]


def test_an_op_that_begins_as_another_ends_is_its_sibling():
    trace = trace_of(op("first", 0, 10), op("second", 10, 10))
    assert parent_name(trace, "second") == f"thread {PID}"


def test_of_two_that_begin_together_the_longer_is_the_parent():
    trace = trace_of(op("short", 0, 5), op("long", 0, 9))
    assert parent_name(trace, "short") == "long"


def test_a_call_as_long_as_its_op_goes_under_it():
    trace = trace_of(launch(0, 5, 1), op("aten::add", 0, 5))
    assert parent_name(trace, "cudaLaunchKernel") == "aten::add"


def test_threads_nest_apart():
    trace = trace_of(op("main", 0, 100), op("other", 10, 10, tid=101))
    assert parent_name(trace, "other") == "thread 101"
    assert value(trace, "main", "self_ns") == 100


def test_an_op_that_outlasts_its_parent_is_reported_and_leaves_no_negative_self_time():
    trace = trace_of(op("a", 0, 10_000), op("b", 6_000, 50_000))
    assert value(trace, "a", "self_ns") == 6_000
    assert "outlasted" in trace.warnings[0]


def test_a_frame_that_opens_an_annotation_does_not_swallow_it():
    trace = trace_of(
        frame("train.py(3): main", 0, 200),
        frame("profiler.py(1): __enter__", 5, 10),
        annotation("forward", 10, 100),
        op("aten::mm", 20, 50),
    )
    assert parent_name(trace, "forward") == "train.py(3): main"
    assert parent_name(trace, "aten::mm") == "forward"


def test_nanoseconds_survive_an_epoch_timestamp():
    start = 1_712_867_402_348_667_891  # A double would round this to a multiple of 256.
    trace = trace_of(op("a", start, 1_001), op("b", start + 1, 2))
    assert trace.nodes.filter(kind="op").select("start_ns", "dur_ns").rows() == [
        (start, 1_001),
        (start + 1, 2),
    ]


@pytest.fixture
def launched():
    return trace_of(
        op("aten::linear", 0, 100),
        op("aten::addmm", 10, 50),
        launch(20, 5, correlation=1),
        launch(70, 5, correlation=2),
        kernel("gemm", 200, 40, correlation=1),
        kernel("bias", 240, 7, correlation=2),
        kernel("stray", 300, 3, correlation=9),
    )


def test_a_kernel_lies_under_its_launch_and_on_its_stream(launched):
    gemm = id_of(launched, "gemm")
    chain = [launched.name(node) for node in launched.ancestors(gemm)]
    assert chain[2:] == ["aten::linear", "aten::addmm", "cudaLaunchKernel"]
    assert launched.tracks["name"][value(launched, "gemm", "track")] == "stream 7"


def test_device_time_is_charged_to_the_innermost_op_and_totalled_above(launched):
    rows = launched.nodes.filter(kind="op").select("name", "device_ns", "device_total_ns").rows()
    assert rows == [("aten::linear", 7, 47), ("aten::addmm", 40, 40)]


def test_a_kernel_with_no_launch_is_kept_under_its_stream_and_reported(launched):
    assert parent_name(launched, "stray") == "stream 7"
    assert any("launch was not recorded" in warning for warning in launched.warnings)


def test_busy_time_counts_overlap_once(launched):
    assert threads(launched, Scope()).select("name", "busy_ns").rows() == [
        (f"thread {PID}", 100),
        ("stream 7", 40 + 7 + 3),
    ]


def test_one_graph_launch_holds_all_its_kernels_in_start_order():
    trace = trace_of(
        call("cudaGraphLaunch", 0, 10, correlation=5),
        kernel("second", 30, 5, correlation=5, stream=8),
        kernel("first", 20, 5, correlation=5),
    )
    children = trace.children(id_of(trace, "cudaGraphLaunch"))
    assert [trace.name(child) for child in children] == ["first", "second"]


def test_a_kernel_belongs_to_the_step_that_launched_it():
    trace = trace_of(
        step(1, 0, 100),
        step(2, 100, 100),
        launch(90, 5, correlation=1),
        kernel("late", 120, 10, correlation=1),
        op("backward", 150, 10, tid=101),
        op("after", 300, 10),
    )
    assert [value(trace, name, "step") for name in ("late", "backward", "after")] == [1, 2, None]
    assert trace.steps.select("step", "dur_ns").rows() == [(1, 100), (2, 100)]


def test_the_spellings_of_2021_give_the_same_tree():
    text = kineto_text(op("aten::add", 0, 9000), launch(1000, 1000, 1), kernel("k", 5000, 2000, 1))
    old = text.replace('"cpu_op"', '"Operator"').replace('"cuda_runtime"', '"Runtime"')
    old = old.replace('"cat": "kernel"', '"cat": "Kernel"')
    assert old != text
    assert open_rank(saved(old)).nodes.equals(open_rank(saved(text)).nodes)


@st.composite
def call_trees(draw):
    """Ops made by a walk that opens and closes them, each with the parent that the walk knew."""
    ops, stack, now = [], [], 0
    for opens in [True, *draw(st.lists(st.booleans(), max_size=40))]:
        now += draw(st.integers(1, 5))
        if opens:
            ops.append({"name": f"op{len(ops)}", "start": now, "parent": stack[-1:], "inner": 0})
            stack.append(ops[-1])
        elif stack:
            stack.pop()["end"] = now
    for now_, left in enumerate(reversed(stack), now + 1):
        left["end"] = now_
    for each in ops:
        for parent in each["parent"]:
            parent["inner"] += each["end"] - each["start"]
    return draw(st.permutations(ops))


@given(ops=call_trees(), at_once=st.sampled_from([1, 3, 1000]))
def test_any_call_tree_comes_back_whatever_the_order_of_the_file(ops, at_once, monkeypatch):
    monkeypatch.setattr(nesting, "_AT_ONCE", at_once)
    trace = trace_of(*(op(o["name"], o["start"], o["end"] - o["start"]) for o in ops))
    for each in ops:
        parent = each["parent"][0]["name"] if each["parent"] else f"thread {PID}"
        assert parent_name(trace, each["name"]) == parent
        assert value(trace, each["name"], "self_ns") == each["end"] - each["start"] - each["inner"]
    for node, size in enumerate(trace.nodes["size"]):
        below = [other for other in range(len(trace)) if node in trace.ancestors(other)]
        assert below == list(range(node + 1, node + size))


def test_an_op_that_a_frame_leaves_open_is_lifted_out_of_it():
    trace = trace_of(
        frame("a.py(1): compile", 0, 100_000),
        frame("<built-in method __enter__>", 10_000, 2_000),
        op("dynamo", 11_000, 80_000),
        op("aten::mm", 20_000, 30_000),
    )
    own = dict(trace.nodes.select("name", "self_ns").rows())
    assert trace.name(trace.col.parent[id_of(trace, "dynamo")]) == "a.py(1): compile"
    assert (own["a.py(1): compile"], own["dynamo"]) == (19_000, 50_000)
