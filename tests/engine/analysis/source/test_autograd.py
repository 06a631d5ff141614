"""The link between a forward op and its backward op."""

import pytest

from et_engine.analysis.source import autograd
from et_engine.analysis.source.provenance import forward_op, partner
from et_engine.base.errors import TraceError
from tests.build import et_of, id_of, node, op, open_rank, trace_of
from tests.engine.analysis.source.cases import AUTOGRAD, backward, forward, raw_events, training


def partners(trace, *starts):
    nodes = trace.nodes.filter(trace.nodes["kind"].is_in(["op", "kernel"]))
    ids = [nodes.filter(start_ns=start)["id"].item() for start in starts]
    return [trace.col.start[partner(trace, each)] for each in ids]


def test_ops_link_both_ways():
    trace = trace_of(*training())
    assert partners(trace, 140, 230, 320) == [740, 710, 610]
    assert partners(trace, 740, 710, 610) == [140, 230, 320]


def test_a_kernel_links_through_its_op():
    assert partners(trace_of(*training()), 350, 640) == [610, 320]


def test_of_the_ops_that_share_a_number_the_last_made_the_node():
    trace = trace_of(
        forward("aten::to", 0, 5, 3),
        forward("aten::linear", 10, 50, 3),
        forward("aten::addmm", 20, 30, 3),
        op("aten::copy_", 25, 5),
        backward("AddmmBackward0", 100, 10, 3),
        forward("aten::later", 200, 5, 3),
    )
    assert partners(trace, 100, 10, 25) == [20, 100, 100]
    with pytest.raises(TraceError, match="aten::to has no forward or backward op"):
        partners(trace, 0)


def test_ops_link_across_the_blocks_in_which_they_are_decoded(monkeypatch):
    monkeypatch.setattr(autograd, "_BLOCK", 4)
    trace = trace_of(
        *(forward("aten::mul", 10 * n, 5, n) for n in range(30)),
        *(backward("MulBackward0", 1000 - 10 * n, 5, n) for n in range(30)),
    )
    assert partners(trace, *range(0, 300, 10)) == list(range(1000, 700, -10))
    assert partners(trace, *range(1000, 700, -10)) == list(range(0, 300, 10))


def test_a_trace_from_before_the_wrapper_links_too():
    numbers = {"Sequence number": 1, "Fwd thread id": 1}
    trace = trace_of(forward("aten::mm", 0, 5, 1), op("MmBackward", 9, 5, tid=AUTOGRAD, **numbers))
    assert partners(trace, 0, 9) == [9, 0]


def test_an_execution_trace_links_without_times():
    name = autograd.WRAPPER + "MmBackward0"
    trace = et_of(
        node(3, "aten::mm", 2, seq_id=5),
        node(4, "aten::relu", 2, seq_id=6),
        node(5, name, 2, seq_id=5, fw_tid=1),
    )
    assert partner(trace, id_of(trace, name)) == id_of(trace, "aten::mm")
    assert partner(trace, id_of(trace, "aten::mm")) == id_of(trace, name)


def test_inference_has_no_backward_pass():
    with pytest.raises(TraceError, match="no backward pass"):
        partners(trace_of(forward("aten::mm", 0, 5, 1)), 0)


def assert_links_are_the_profilers_own_arrows(path):
    trace, ends = open_rank(path), {}
    for event in raw_events(path):
        if event.get("cat") == "fwdbwd":
            ends.setdefault(event["id"], {})[event["ph"]] = event["ts"]
    arrows = {end["f"]: end["s"] for end in ends.values() if len(end) == 2}
    ops = dict(trace.nodes.filter(kind="op").select("start_ns", "id").rows())
    assert len(arrows) > 100
    assert {end: trace.col.start[forward_op(trace, ops[end])] for end in arrows} == arrows


def test_the_links_of_the_sample_are_the_profilers_own_arrows(samples):
    assert_links_are_the_profilers_own_arrows(samples / "cpu.kineto.json.gz")


def test_the_links_of_a_gpu_trace_are_the_profilers_own_arrows(shared):
    assert_links_are_the_profilers_own_arrows(
        shared / "traces/tracelens/mi300_resnet_train.json.gz"
    )
