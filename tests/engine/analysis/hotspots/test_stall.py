import json

import pytest

from et_engine.analysis.hotspots.stall import queue_samples, stall_parts, stall_ranking
from et_engine.base.errors import NotRecorded
from et_engine.model.scope import Scope
from tests.build import call, id_of, kernel, launch, op, open_rank, trace_of

US = 1000


def queue_of(depth, *host, at=0):
    """`depth` launches in the first 50 µs, whose kernels start every 100 µs from 100."""
    events = list(host)
    for n in range(depth):
        events += [
            launch(at + n * 10 * US, 5 * US, at + n + 1),
            kernel("k", at + (n + 1) * 100 * US, 90 * US, at + n + 1),
        ]
    return events


def depths(trace):
    return queue_samples(trace, Scope()).depth.tolist()


def test_the_op_that_lets_a_deep_queue_drain_comes_first():
    trace = trace_of(
        *queue_of(4, op("early", 50 * US, 10 * US), op("slow", 60 * US, 540 * US)),
        call("cudaStreamSynchronize", 70 * US, 500 * US, 99),
        op("late", 700 * US, 300 * US),
    )
    first, second = stall_ranking(trace, Scope()).to_dicts()
    assert (first["name"], first["node"], second["name"]) == ("slow", id_of(trace, "slow"), "early")
    # The last kernel ends at 490, and the wait counts as the op's own time.
    assert (first["self_ns"], first["idle_ns"], first["queue_depth"]) == (540 * US, 110 * US, 4)
    assert first["score"] == pytest.approx(1.6 * 0.5**0.5)  # Of two values, z is 1 / sqrt(2).


def test_a_shallow_queue_ranks_nothing():
    assert stall_ranking(trace_of(*queue_of(3, op("slow", 60 * US, 540 * US))), Scope()).is_empty()


def test_a_lone_candidate_scores_zero():
    ranking = stall_ranking(trace_of(*queue_of(4, op("slow", 60 * US, 540 * US))), Scope())
    assert ranking["score"].to_list() == [0]


def test_every_drain_counts():
    events = [
        event
        for at in (0, 1000 * US, 2000 * US)
        for event in queue_of(4, op("slow", at + 60 * US, 540 * US), at=at)
    ]
    assert len(stall_ranking(trace_of(*events), Scope())) == 3


def test_a_graph_launch_queues_all_of_its_kernels():
    kernels = [kernel("k", n * 100, 50, 1) for n in range(1, 5)]
    assert depths(trace_of(call("cudaGraphLaunch", 0, 10, 1), *kernels)) == [4, 3, 2, 1, 0]


def test_a_trace_without_kernels_says_why_it_has_no_ranking():
    with pytest.raises(NotRecorded, match=r"no kernels.*ProfilerActivity\.CUDA"):
        stall_ranking(trace_of(op("aten::mm", 0, 10)), Scope())


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "expected/ranking/expected.json").read_text())


def test_it_agrees_with_pytorch_on_pytorchs_own_data(shared, expected):
    trace = open_rank(shared / "expected/ranking/trace.json")
    assert depths(trace) == [sample["depth"] for sample in expected["queue_depth"]]
    parts = stall_parts(trace, Scope())
    ours = parts["start_ns", "total_ns", "self_ns", "idle_ns", "queue_depth"].rows()
    keys = ("start_ns", "dur_ns", "self_ns", "idle_ns", "queue_depth")
    assert sorted(ours) == sorted(tuple(e[key] for key in keys) for e in expected["events"])
    ranking = stall_ranking(trace, Scope())
    assert ranking["name"][:2].to_list() == expected["top2"]
    scores = {(name, at): score for name, at, score in ranking["name", "start_ns", "score"].rows()}
    theirs = {(row["name"], row["start_ns"]): row["score"] for row in expected["ranked"]}
    assert scores == pytest.approx(theirs, abs=1e-5)


def test_it_agrees_with_pytorchs_small_case(expected):
    case = expected["small_case"]
    ops = zip(case["op_start_us"], case["op_dur_us"], strict=True)
    trace = trace_of(
        *(op("op", at * US, dur * US) for at, dur in ops),
        *(launch(at * US, 100 * US, n) for n, at in enumerate(case["launch_start_us"], 1)),
        *(kernel("k", at * US, 100 * US, n) for n, at in enumerate(case["kernel_start_us"], 1)),
    )
    parts = stall_parts(trace, Scope())
    assert depths(trace) == case["queue_depth"]
    assert parts["queue_depth"].to_list() == case["op_queue_depth"]
    assert parts["idle_ns"].to_list() == case["op_idle_ns"]
