"""What each change buys, worked out by hand. Times are microseconds."""

import pytest

from et_engine.analysis.findings import diagnose, gains
from et_engine.model.scope import Scope
from tests.build import open_rank
from tests.engine.analysis.findings.programs import (
    US,
    annotation,
    call,
    frame,
    launched,
    op,
    step,
    trace_of,
    with_item,
)

FETCH = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
OF_THE_HOST = ("dispatch", "tiny_kernels", "between_ops", "heavy_op", "blocking_sync")


def gains_of(trace, **scope):
    rows = diagnose(trace, Scope(**scope)).findings["rule", "gain_ns"].rows()
    return {rule: gain if gain is None else gain / US for rule, gain in rows}


def row_of(rule, trace, **scope):
    return diagnose(trace, Scope(**scope)).findings.filter(rule=rule).row(0, named=True)


def loop(steps, fetch=lambda number: 6000):
    """Each step fetches, and then computes for 4 ms."""
    events, at = [], 0
    for number in range(1, steps + 1):
        ready = at + fetch(number)
        events += [step(number, at, ready + 4000), annotation(FETCH, at, ready)]
        events.append(op("aten::mm", ready, at := ready + 4000))
    return trace_of(*events)


def test_a_gain_ends_where_other_work_takes_over():
    # The fetch holds the path for 6 ms, but the first kernel runs until 5 ms in any case.
    trace = trace_of(
        launched("first", 0, 5, 5000),
        annotation(FETCH, 5, 6005),
        launched("second", 6005, 6010, 7000),
    )
    row = row_of("data_loader", trace)
    assert (row["cost_ns"], row["gain_ns"]) == (6000 * US, 1010 * US)


def test_the_greater_gain_leads_though_it_costs_less():
    trace = trace_of(annotation(FETCH, 0, 4000), op("aten::mm", 4000, 10_000))
    found = diagnose(trace, Scope()).findings
    assert found["rule", "cost_ns", "gain_ns", "gain_share", "change"].rows() == [
        ("data_loader", 4000 * US, 4000 * US, 0.4, "each batch is ready when it is asked for"),
        ("heavy_op", 6000 * US, 3000 * US, 0.3, "it takes half as long"),
    ]


def test_a_gain_in_a_loop_is_put_as_the_mean_steps():
    row = row_of("data_loader", loop(3))
    assert (row["gain_ns"], row["of"]) == (18_000 * US, "mean step")
    assert (row["before_ns"], row["after_ns"]) == (10_000 * US, 4000 * US)
    assert row_of("data_loader", loop(3), step=2)["of"] == "step"


def test_the_first_few_are_solved_together_and_not_added_up():
    # Either alone gains 1 ms, and both no more than 2: a kernel runs beside them until 8 ms.
    trace = trace_of(
        launched("long", 0, 5, 8000),
        annotation(FETCH, 5, 5000),
        op("aten::mm", 5000, 10_000),
    )
    found = diagnose(trace, Scope())
    assert gains_of(trace) == {"data_loader": 2000, "heavy_op": 2000}
    assert (found.outlook.findings, found.outlook.after_ns) == (2, 8000 * US)


def test_without_a_sync_the_next_kernel_follows_the_last_at_once():
    # The 505 µs from the end of gemm to the start of relu close.
    assert gains_of(with_item())["blocking_sync"] == pytest.approx(500, abs=5)


def test_a_sync_in_each_step_gains_by_the_step():
    events = []
    for number, at in enumerate((0, 2000, 4000), 1):
        events += [step(number, at, at + 2000), op("aten::relu", at, at + 1000)]
        events += launched("gemm", at + 1000, at + 1005, at + 1995)
        events.append(call("cudaStreamSynchronize", at + 1010, at + 2000))
    assert row_of("blocking_sync", trace_of(*events))["of"] == "mean step"


def test_a_pause_after_the_last_op_can_be_gained():
    trace = trace_of(op("aten::mm", 0, 1000), step(1, 0, 10_000, pid=7, tid=7))
    assert gains_of(trace)["between_ops"] == 9000


def test_places_that_differ_in_a_count_are_one():
    trace = trace_of(*(annotation(f"Forward {n}", 2000 * n, 2000 * n + 2000) for n in range(4)))
    assert gains_of(trace) == {"between_ops": 8000}


def test_a_slow_step_gains_its_time_above_the_others():
    assert gains_of(loop(6, lambda n: 26_000 if n == 4 else 6000))["slow_step"] == 20_000


@pytest.mark.parametrize("fetch", [lambda n: 6000, lambda n: 9000 if n % 4 == 0 else 3000])
def test_a_long_trace_is_sampled_and_says_so(monkeypatch, fetch):
    monkeypatch.setattr(gains, "MOST_NODES", 5)
    found = diagnose(loop(12, fetch), Scope())
    expected = sum(map(fetch, range(1, 13))) * US
    assert found.findings.filter(rule="data_loader")["gain_ns"].item() == expected
    assert "scaled to all 12 steps" in found.outlook.basis


def test_what_is_wrong_with_the_recording_has_no_gain():
    trace = trace_of(launched("first", 0, 5, 100), launched("second", 10, 9000, 9100))
    assert gains_of(trace)["unexplained_gap"] is None


def test_a_slow_collate_function_is_blamed_and_not_the_library_above_it():
    trace = trace_of(
        frame("train.py(40): main", 0, 10_000),
        frame("accelerate/data_loader.py(560): __iter__", 0, 9000),
        annotation(FETCH, 10, 8990),
        frame("torch/utils/data/_utils/fetch.py(47): fetch", 20, 8980),
        frame("train.py(12): collate", 100, 8900),
        frame("<built-in function sleep>", 200, 8800),
        op("aten::mm", 9000, 10_000),
    )
    row = row_of("data_loader", trace)
    assert (row["source"], trace.name(row["node"])) == ("train.py:12", "train.py(12): collate")
    assert row["suggestion"].startswith("Make collate cheaper")
    assert diagnose(trace, Scope()).verdict.source == "train.py:12"


@pytest.mark.parametrize(
    "name",
    [
        "hta/diff/control.json.gz",
        "hta/nccl.json.gz",
        "amd/ddp/rank-0.json.gz",
        "tracelens/h100_bert_small.json.gz",
        "tracelens/vllm_b200_prefill.json.gz",
    ],
)
def test_a_faster_host_gains_no_more_than_the_gpu_idles(shared, name):
    trace = open_rank(shared / "traces" / name)
    found = diagnose(trace, Scope())
    work = trace.nodes.filter(kind="kernel").sort("start_ns")["start_ns", "dur_ns"].rows()
    busy, until = 0, 0
    for start, length in work:
        busy += max(0, start + length - max(start, until))
        until = max(until, start + length)
    of_host = [row["gain_ns"] for row in found.findings.to_dicts() if row["rule"] in OF_THE_HOST]
    assert 0 < max(of_host) <= found.verdict.window_ns - busy


def test_with_a_blocking_copy_gone_the_sync_behind_it_does_not_take_over():
    # The copy returns at 1015 and the sync at once. Without both, relu follows at 1015, not 1515.
    copy = "Memcpy DtoH (Device -> Pageable)"
    trace = trace_of(
        step(1, 0, 1600),
        launched("gemm", 0, 10, 1010),
        op("aten::item", 15, 1020),
        launched(copy, 20, 1010, 1012, by="cudaMemcpyAsync", returns=1015, category="gpu_memcpy"),
        call("cudaStreamSynchronize", 1016, 1019),
        op("aten::relu", 1100, 1510),
        launched("relu", 1505, 1515, 2000),
    )
    assert gains_of(trace)["blocking_sync"] == pytest.approx(500, abs=10)


def test_halving_an_op_leaves_its_calls_in_the_loader_alone():
    trace = trace_of(
        annotation(FETCH, 0, 6000), op("aten::mm", 0, 6000), op("aten::mm", 6000, 10_000)
    )
    assert gains_of(trace)["heavy_op"] == 2000


@pytest.mark.parametrize(("name", "left"), [("SGD", 600 + 120), ("AdamW", 150 + 120)])
def test_a_fused_optimizer_keeps_part_of_its_arithmetic_and_overhead(name, left):
    # A call of 1,000 µs has 20 updates of 40: 600 of arithmetic. An interruption adds none.
    events = []
    for at, pause in ((0, 0), (1000, 1000)):
        events.append(annotation(f"Optimizer.step#{name}.step", at, at + 1000 + pause))
        events += [op("aten::add_", t, t + 40) for t in range(at, at + 950, 50)]
        events.append(op("aten::add_", at + 950, at + 990 + pause))
    assert gains_of(trace_of(*events))["optimizer_loop"] == pytest.approx(3 * (1000 - left), abs=1)
