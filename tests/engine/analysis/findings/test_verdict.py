"""The verdict on programs whose limit is known. Times are microseconds."""

import pytest

from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.findings import diagnose, examine, verdict
from et_engine.model.scope import Scope
from tests.build import et_of, id_of, kineto_text, node, open_rank, saved
from tests.engine.analysis.findings.programs import (
    US,
    annotation,
    call,
    launched,
    op,
    step,
    trace_of,
)

FETCH = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
PROGRAMS = {
    "compute-bound": ([launched("gemm", 0, 10, 1000)], {"compute": 990, "launch": 10}),
    "communication-bound": (
        [launched("gemm", 0, 10, 300), launched("ncclDevKernel_AllReduce", 10, 300, 1000)],
        {"communication": 700, "compute": 290, "launch": 10},
    ),
    "input-bound": (
        [annotation(FETCH, 0, 800), launched("gemm", 800, 810, 1000)],
        {"input": 800, "compute": 190, "launch": 10},
    ),
    "host-bound": (
        [op("aten::sort", 0, 800), launched("gemm", 800, 810, 1000)],
        {"host": 800, "compute": 190, "launch": 10},
    ),
    "launch-bound": (
        [launched("add", t, t + 8, t + 10, returns=t + 7) for t in range(0, 1000, 10)],
        {"launch": 701, "host": 297, "compute": 2},
    ),
}


@pytest.mark.parametrize("bound", PROGRAMS)
def test_the_verdict_is_the_part_that_holds_most_of_the_path(bound):
    events, parts = PROGRAMS[bound]
    found = verdict(trace_of(*events), Scope())
    assert found.bound == bound
    assert found.headline.startswith(bound.capitalize())
    assert {part: ns / US for part, ns in found.parts.items() if ns} == parts


def test_without_a_gpu_the_ops_are_the_compute():
    def judged(op_ends):
        return verdict(trace_of(step(1, 0, 1000), op("aten::mm", 0, op_ends)), Scope())

    assert (judged(900).bound, judged(100).bound) == ("compute-bound", "host-bound")


def test_a_full_gpu_is_the_limit_even_if_the_hosts_wait_was_not_recorded():
    def judged(kernel_ends):
        trace = trace_of(launched("gemm", 0, 10, kernel_ends), op("aten::add", 9900, 10_000))
        found = diagnose(trace, Scope())
        return found.verdict.bound, "between_ops" in found.findings["rule"]

    assert judged(9800) == ("compute-bound", False)
    assert judged(5000) == ("host-bound", True)


def test_a_busy_gpu_caps_what_a_faster_host_can_gain():
    trace = trace_of(launched("gemm", 0, 10, 8010), op("aten::add", 100, 10_000))
    assert "idle for only 20%" in verdict(trace, Scope()).advice


def test_time_that_nothing_explains_is_left_out_and_said():
    found = verdict(trace_of(launched("gemm", 0, 9005, 10_000)), Scope())
    assert found.bound == "compute-bound"
    assert "of the 1.00 ms that is explained, out of 10.0 ms" in found.headline
    assert verdict(trace_of(launched("gemm", 0, 9990, 10_000)), Scope()).bound is None


@pytest.mark.parametrize(
    ("name", "advice"), [("cudaFree", "paid once"), ("cudaStreamBeginCapture", "captures")]
)
def test_one_off_work_is_not_answered_with_tuning(name, advice):
    length = 200_000 if name == "cudaFree" else 100
    trace = trace_of(call(name, 0, length), launched("add", length, length + 6, length + 8))
    assert advice in verdict(trace, Scope()).advice


def test_each_step_has_its_own_verdict():
    trace = trace_of(
        step(1, 0, 1000),
        annotation(FETCH, 0, 900),
        step(2, 1000, 1100),
        launched("gemm", 1000, 1010, 2000),
    )
    assert [verdict(trace, Scope(step=n)).bound for n in (1, 2)] == ["input-bound", "compute-bound"]


def test_no_times_and_no_length_have_no_verdict():
    found = diagnose(et_of(node(3, "aten::mm", 2)), Scope())
    assert (found.verdict.bound, len(found.findings)) == (None, 0)
    assert "no times" in found.verdict.headline
    trace = trace_of(op("aten::view", 5, 5), op("aten::mm", 10, 20))
    assert verdict(trace, Scope(node=id_of(trace, "aten::view"))).bound is None


@pytest.mark.parametrize("scope", [Scope(), Scope(step=1)])
def test_a_second_run_recalls_the_answer(scope, monkeypatch):
    path = saved(kineto_text(step(1, 0, 900), annotation(FETCH, 0, 800 + (scope.step or 0))))
    first = diagnose(open_rank(path), scope)
    monkeypatch.delattr(examine, "examine")
    again = diagnose(open_rank(path), scope)
    assert again.verdict == first.verdict
    assert again.findings.equals(first.findings)
    assert again.findings["rule"].to_list() == ["data_loader"]


def test_any_node_can_be_judged():
    events = [event for program, _ in PROGRAMS.values() for event in program[:2]]
    trace = trace_of(step(1, 0, 1000), *events)
    for each in range(len(trace)):
        found = verdict(trace, Scope(node=each))
        assert sum((found.parts or {}).values()) == found.window_ns


@pytest.mark.parametrize(
    ("name", "bound", "first"),
    [
        ("traces/tracelens/h100_bert_small.json.gz", "host-bound", "tiny_kernels"),
        ("traces/tracelens/h100_qwen.json.gz", "compute-bound", "memory_bound"),
        (
            "traces/tracelens/mi300_resnet_train.json.gz",
            "communication-bound",
            "exposed_collective",
        ),
        ("traces/param/resnet_kineto.json.gz", "input-bound", "data_loader"),
        ("traces/hta/ns_resolution.json.gz", "compute-bound", "fp32_matmul"),
        ("traces/hta/nccl.json.gz", "host-bound", "dispatch"),
        ("traces/hta/alexnet.json.gz", "host-bound", "start_up"),
        ("recorded/ddp", "communication-bound", "exposed_collective"),
    ],
)
def test_public_traces_keep_their_model_labelled_verdicts(shared, name, bound, first):
    trace = open_rank(shared / name)
    found, rows, _ = diagnose(trace, Scope())
    assert (found.bound, rows["rule"][0]) == (bound, first)
    assert min(found.parts.values()) >= 0
    assert rows["cost_ns"].is_between(1, found.window_ns).all()


@pytest.mark.parametrize(("host", "is_dismissed"), [(100, True), (450, False)])
def test_the_advice_dismisses_the_host_only_if_its_share_is_small(host, is_dismissed):
    trace = trace_of(op("aten::mm", 0, host + 5), launched("gemm", host, host + 10, 1000))
    judged = verdict(trace, Scope())
    assert judged.bound == "compute-bound"
    assert ("A faster host would help little" in judged.advice) == is_dismissed


def test_an_mtia_device_is_not_called_a_gpu():
    trace = trace_of(launched("merge", 0, 10, 1000, category="mtia_ccp_events"))
    assert "device work takes" in verdict(trace, Scope()).headline
    assert "MTIA" in critical_path(trace, Scope()).warnings[0]
