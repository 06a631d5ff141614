import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from et_engine.analysis.dataflow import consumers, longest_chain, op_tensors, producers
from et_engine.analysis.dataflow.memory import TrackedBuffer
from et_engine.analysis.dataflow.views import Declared, TensorView, ViewLayout
from et_engine.browse.replayed import ReplayedTimes
from et_engine.model.scope import WHOLE
from tests.build import (
    et_of,
    et_roots,
    et_text,
    id_of,
    node,
    open_rank,
    run,
    run_json,
    saved,
    tensor,
)
from tests.engine.analysis.dataflow.programs import SCHEMAS, diamond, program

A, B, C = (tensor(id, [8]) for id in (101, 102, 103))


def edges_of(*ops):
    """Pairs of positions in `ops`. After the process and its thread, the first op has id 2."""
    rows = run_json("tensors", program(*ops), "--edges")["rows"]
    return sorted({(row["producer"] - 2, row["node"] - 2) for row in rows})


def test_a_reader_follows_the_in_place_op_and_not_the_first_maker():
    assert edges_of(
        ("aten::ones", [], [A]),
        ("aten::relu", [A], [B]),
        ("aten::relu_", [A], [A]),
        ("aten::relu", [A], [C]),
    ) == [(0, 1), (0, 2), (2, 3)]


def test_reused_ids_start_a_new_tensor():
    ops = [("aten::ones", [], [A]), ("aten::relu", [A], [B])] * 2
    assert edges_of(*ops) == [(0, 1), (2, 3)]
    assert [row["lifetime_ops"] for row in run_json("tensors", program(*ops))["rows"]] == [2, 1] * 2


def test_storage_that_returns_with_another_layout_has_no_producer():
    from_outside = tensor(101, [3], dtype="long int", itemsize=8)
    assert edges_of(("aten::ones", [], [A]), ("aten::relu", [from_outside], [B])) == []


def test_one_storage_id_on_two_devices_is_two_tensors():
    on_gpu = tensor(101, [8], device="cuda:0")
    assert edges_of(("aten::ones", [], [A]), ("aten::relu", [on_gpu], [B])) == []


@pytest.mark.parametrize(
    "overwrite",
    [("aten::zero_", [A], [A]), ("aten::copy_", [A, C], [A]), ("aten::neg", [C, A], [A])],
)
def test_an_overwrite_does_not_depend_on_what_it_replaces(overwrite):
    assert edges_of(("aten::ones", [], [A]), overwrite, ("aten::relu", [A], [B])) == [(1, 2)]


def test_a_write_to_one_half_reaches_the_whole_but_not_the_other_half():
    left, right = tensor(111, [4], storage=101), tensor(112, [4], storage=101, offset=4)
    assert edges_of(
        ("aten::ones", [], [A]),
        ("aten::slice", [A], [left]),
        ("aten::slice", [A], [right]),
        ("aten::relu_", [left], [left]),
        ("aten::relu", [right], [tensor(113, [4])]),
        ("aten::relu", [A], [B]),
    ) == [(0, 1), (0, 2), (0, 5), (1, 3), (2, 4), (3, 5)]


_SLICE = st.builds(slice, st.integers(0, 3), st.integers(4, 6), st.integers(1, 3))


@given(st.lists(st.tuples(st.booleans(), st.tuples(_SLICE, _SLICE, _SLICE)), max_size=12))
def test_strided_reads_see_the_writers_that_numpy_sees(accesses):
    writers = np.zeros((6, 6, 6), np.int64)

    def view(part):
        offset = (part.ctypes.data - writers.ctypes.data) // 8
        strides = tuple(stride // 8 for stride in part.strides)
        layout = ViewLayout(Declared("i64", part.shape, strides), offset, part.size, 8)
        return TensorView(1, (1, "cpu"), layout)

    buffer = TrackedBuffer(view(writers).layout, "cpu", 0, 0, 0)
    buffer.write(view(writers).layout.region, 0)
    for turn, (is_transposed, index) in enumerate(accesses, 1):
        part = (writers.T if is_transposed else writers)[index]
        assert buffer.sources(view(part), view(part).layout.region) == np.unique(part).tolist()
        part[...] = turn
        buffer.write(view(part).layout.region, turn)


def test_an_op_that_chakra_cut_into_pieces_makes_its_tensor_once():
    pieces = [(f"aten::relu({number})", [A], [B]) for number in range(3)]
    assert edges_of(("aten::ones", [], [A]), *pieces, ("aten::relu", [B], [C])) == [(0, 1), (1, 4)]


def test_a_tensor_saved_by_an_inner_op_comes_from_the_outer_one():
    trace = et_of(
        node(10, "aten::dropout", 2, inputs=[A], outputs=[B]),
        node(11, "aten::empty_like", 10, inputs=[A], outputs=[C]),
        node(12, "aten::mul", 2, inputs=[C], outputs=[tensor(104, [8])]),
    )
    assert producers(trace, id_of(trace, "aten::mul"))["name"].to_list() == ["aten::dropout"]
    assert consumers(trace, id_of(trace, "aten::empty_like"))["name"].to_list() == ["aten::mul"]


def test_an_annotation_answers_for_what_crosses_its_edge():
    trace = et_of(
        node(10, "aten::ones", 2, outputs=[A]),
        node(11, "block", 2, scope=7),
        node(12, "aten::relu", 11, inputs=[A], outputs=[B]),
        node(13, "aten::tanh", 11, inputs=[B], outputs=[C]),
        node(14, "aten::sum", 2, inputs=[C]),
    )
    assert producers(trace, id_of(trace, "block"))["name"].to_list() == ["aten::ones"]
    assert consumers(trace, id_of(trace, "block"))["name"].to_list() == ["aten::sum"]


def test_tensors_are_listed_with_shape_dtype_bytes_and_lifetime():
    keys = ("shape", "dtype", "bytes", "producer", "lifetime_ops", "reads", "lifetime_ns")
    rows = [tuple(row[key] for key in keys) for row in run_json("tensors", diamond())["rows"]]
    assert rows == [
        ([4, 8], "f32", 128, "aten::ones", 3, 2, None),
        ([4, 8], "f32", 128, "aten::relu", 3, 1, None),
        ([4, 8], "f32", 128, "aten::relu", 2, 1, None),
        ([4, 8], "f32", 128, "aten::add", 2, 1, None),
        ([4, 8], "f32", 128, "aten::add", 1, 0, None),
        ([8], "f16", 16, None, 1, 1, None),
    ]


def test_a_linked_trace_gives_lifetimes_in_time(samples):
    pair = samples / "cpu.et.json.gz", samples / "cpu.kineto.json.gz"
    nodes = open_rank(*pair).nodes
    row = run_json("tensors", *pair, "--step", 2, "--top", 1)["rows"][0]
    first, last = (nodes.row(row[key], named=True) for key in ("first_node", "last_node"))
    assert (row["bytes"], first["step"]) == (8 * 64 * 1000 * 4, 2)  # The logits.
    assert row["lifetime_ns"] == last["start_ns"] + last["dur_ns"] - first["start_ns"]


def test_the_command_lists_one_tensors_ops_and_one_ops_edges():
    rows = run_json("tensors", diamond(), "--tensor", 0)["rows"]
    assert [(row["node"], row["access"]) for row in rows] == [(2, "make"), (3, "read"), (4, "read")]
    rows = run_json("tensors", diamond(), "--edges", "--node", 5)["rows"]
    found = [(row["producer"], row["node"], row["position"]) for row in rows]
    assert found == [(3, 5, 0), (4, 5, 1), (5, 6, 0)]
    assert "These are 2 of 6" in run("tensors", diamond(), "--top", 2).stdout
    assert run("tensors", diamond(), "--csv").stdout.count("\n") == 1 + 6
    assert "no tensor 6" in run("tensors", diamond(), "--tensor", 6).stderr


def test_a_kineto_trace_is_told_to_add_an_et(samples):
    result = run("tensors", samples / "cpu.kineto.json.gz")
    assert result.exit_code == 2
    assert "execution_trace_observer" in result.stderr


def test_an_et_with_no_tensors_lists_none():
    assert run_json("tensors", program(("aten::ones", [], [])))["rows"] == []


@pytest.mark.parametrize("value", [None, "x", [1], [1, 2, -3, 4, 5, 6], [1, 2, 2**70, 4, 4, ""]])
def test_a_malformed_tensor_is_passed_over(value):
    assert edges_of(("aten::ones", [], [A]), ("aten::relu", [(A[0], value, [8])], [B])) == []


def test_absurd_strides_do_not_overflow():
    ops = [
        node(id, "aten::relu_", 2, inputs=[A], op_schema=SCHEMAS["aten::relu_"]) for id in (3, 4)
    ]
    for op in ops:
        op["inputs"] |= {"shapes": [[2**55, 2]], "strides": [[2**55, 2**40]]}
    assert len(run_json("tensors", saved(et_text(*ops, *et_roots())), "--edges")["rows"]) == 1


def test_the_longest_chain_counts_ops_until_there_are_replayed_times():
    trace = open_rank(diamond())
    chain = longest_chain(trace, WHOLE)
    assert (chain.ops["node"].to_list(), chain.total_ns) == ([2, 3, 5, 6], None)
    assert "number of ops" in chain.label

    chain = longest_chain(trace, WHOLE, ReplayedTimes(trace, np.arange(2, 6), [1, 10, 500, 20]))
    assert (chain.ops["node"].to_list(), chain.total_ns) == ([2, 4, 5, 6], 1 + 500 + 20)
    assert "replayed time (1 of 5 ops have none)" in chain.label


def test_critical_path_of_an_et_is_its_chain():
    found = json.loads(run("critical-path", diamond(), "--json").stdout)
    assert [row["node"] for row in found["chain"]] == [2, 3, 5, 6]


def test_resnet_flows_from_convolution_to_norm_to_relu(shared):
    trace = open_rank(shared / "traces/param/resnet_1gpu_et.json.tar.gz")
    nodes = trace.nodes.filter(step=trace.steps["step"][0])
    for name, wanted in {
        "aten::batch_norm": {"aten::conv2d"},
        "aten::relu_": {"aten::batch_norm", "aten::add_"},
    }.items():
        found = [producers(trace, id).filter(position=0) for id in nodes.filter(name=name)["id"]]
        assert {len(each) for each in found} == {1}
        assert {each["name"].item() for each in found} == wanted


def test_ops_that_workers_decode_have_the_same_edges(monkeypatch):
    monkeypatch.setenv("ET_TUI_WORKERS", "2")
    monkeypatch.setattr(op_tensors, "_BATCH", 2)
    monkeypatch.setattr(op_tensors, "_NODES_A_SECOND", 1)
    assert edges_of(
        ("aten::ones", [], [A]),
        ("aten::slice", [A], [tensor(104, [4], storage=101)]),
        ("aten::relu_", [A], [A]),
        ("aten::relu", [A], [B]),
        ("aten::add", [A, B], [C]),
    ) == [(0, 1), (0, 2), (2, 3), (2, 4), (3, 4)]
