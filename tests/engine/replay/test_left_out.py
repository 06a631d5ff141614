"""Work that the tree hides still runs, and what only looks like work does not."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from et_engine import NotRecorded, Scope
from et_engine.replay import selection
from et_engine.replay.tracing import TRACED
from tests.build import (
    annotation,
    et_of,
    id_of,
    kernel,
    kineto_text,
    launch,
    node,
    op,
    open_rank,
    saved,
    step,
    trace_of,
)
from tests.engine.replay.ets import outcomes

RELU = {"Input Dims": [[8]], "Input type": ["float"]}


def names(chosen):
    (share,) = chosen.shares
    return [share.trace.name(each) for each in selection.ops_of(share).tolist()]


def overlapped(send_ends, span_ends):
    return trace_of(
        step(1, 0, 1000),
        op("c10d::send", 10, send_ends - 10),
        annotation("gloo:send", 15, span_ends - 15),
        op("c10d::recv_", 100, 20),
        annotation("gloo:recv", 110, 500),
        op("aten::linear", 200, 100),
        op("aten::addmm", 210, 50),
        op("my::op", 400, 50),
        op("aten::relu", 900, 50),
    )


@pytest.mark.parametrize("ends", [(20, 18), (20, 800), (810, 800)])
def test_what_overlaps_a_send_is_selected_however_it_nests(ends):
    trace = overlapped(*ends)
    every = ["c10d::send", "c10d::recv_", "aten::linear", "my::op", "aten::relu"]
    assert names(selection.of_scope(trace, Scope(step=1))) == every
    send, linear = id_of(trace, "c10d::send"), id_of(trace, "aten::linear")
    assert names(selection.of_nodes(trace, [send])) == ["c10d::send"]
    assert names(selection.of_nodes(trace, [send, linear])) == ["c10d::send", "aten::linear"]


def test_an_execution_trace_alone_hides_nothing_under_a_send():
    trace = et_of(
        node(3, "c10d::send", 2),
        node(4, "gloo:send", 3, scope=7),
        node(5, "c10d::recv_", 4),
        node(6, "aten::mm", 5),
    )
    assert names(selection.of_scope(trace, Scope())) == ["c10d::send", "c10d::recv_", "aten::mm"]


def test_batched_messages_are_rebuilt_from_their_metadata(replay, tmp_path):
    for rank in (0, 1):
        facts = {"In msg nelems": 6, "Out msg nelems": 6, "dtype": "Half", "Group size": 2}
        events = [
            op("record_param_comms", at, 5, **facts, **{"Collective name": name, key: 1 - rank})
            for at, name, key in (
                (0, "send", "Dst Rank"),
                (10, "recv", "Src Rank"),
                (50, "wait", "Seq"),
                (60, "all_to_allv", "Seq"),
            )
        ]
        events += [annotation("nccl:coalesced", 20, 20), launch(25, 5, 1), op("aten::mm", 80, 5)]
        events += [kernel("ncclDevKernel_SendRecv", 40, 100, 1)]
        text = kineto_text(*events, distributedInfo={"rank": rank, "world_size": 2})
        (tmp_path / f"rank-{rank}.json").write_text(text)
    run = replay(tmp_path, mode="comm")
    assert [op.status for op in run.calls] == ["ran", "ran", "skipped"] * 2
    assert not any("belong to no op" in note for note in run.notes)
    with pytest.raises(NotRecorded, match=r"record_shapes.*--mode comm"):
        replay(tmp_path)


def test_ops_within_a_compilation_are_counted_and_not_run(replay):
    events = [
        op("dynamo", 0, 500),
        op("bytecode_tracing (dynamo_timed)", 10, 200),
        op("aten::tanh", 20, 50, **RELU),
        op("aten::sigmoid", 300, 50, **RELU),
        op("CompiledFunction", 600, 200),
        op("## Call CompiledFxGraph abc ##", 610, 150),
        op("aten::relu", 620, 50, **RELU),
    ]
    trace = open_rank(saved(kineto_text(*events)))
    run = replay(selection.of_scope(trace, Scope()))
    assert outcomes(run) == [("tanh", "skipped"), ("sigmoid", "skipped"), ("relu", "ran")]
    assert (run.ops.ran, run.ops.selected) == (1, 3)
    assert any("graphs ran (1 in the selection)" in note for note in run.notes)
    assert replay(selection.of_nodes(trace, [id_of(trace, "aten::tanh")])).ops.ran == 0


def test_an_execution_trace_tells_fake_tensors_from_real_ones_under_a_mode(replay, record):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **(kwargs or {}))

    mode, real = FakeTensorMode(), torch.ones(3, 3)
    fake = mode.from_tensor(real)

    def work():
        with mode:
            torch.mm(fake, fake)
        with Watching():
            torch.tanh(real)

    run = replay(record(work)[1])
    assert [(op.name, op.reason) for op in run.calls if op.name in ("aten::mm", "aten::tanh")] == [
        ("aten::mm", TRACED),
        ("aten::tanh", ""),
    ]
