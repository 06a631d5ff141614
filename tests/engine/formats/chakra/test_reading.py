"""Chakra and ET+ files as other tools write them."""

import gzip
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from et_engine import Scope
from et_engine.analysis.listing import threads
from tests.build import et_roots, et_text, node, open_rank, run, run_json, saved
from tests.drive import App
from tests.engine.formats.chakra import wire


def chakra_node(id, name, duration, after=(), *, on_host=False, type=wire.COMPUTE, **numbers):
    attrs = [{1: "is_cpu_op", wire.BOOL: int(on_host)}]
    attrs += [{1: key, wire.INT64: value} for key, value in numbers.items()]
    return {1: id, 2: name, 3: type, 5: list(after), 7: duration, 10: attrs}


NODES = (
    chakra_node(1, "aten::mm", 5, on_host=True),
    chakra_node(2, "gemm", 100, [1]),
    chakra_node(3, "sum", 40, [2], type=wire.COLLECTIVE, comm_type=0, comm_size=4096),
    chakra_node(4, "aten::relu", 7, [1, 3], on_host=True),
)


def events(path):
    nodes = open_rank(path).nodes.filter(pl.col("depth") > 1)
    return {name: rest for name, *rest in nodes["name", "kind", "start_ns", "dur_ns"].rows()}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_nodes_with_no_start_run_as_early_as_they_can(pack):
    path = saved(pack(wire.write(*NODES)), "job.3.et")
    assert events(path) == {
        "aten::mm": ["op", 0, 5_000],
        "gemm": ["kernel", 5_000, 100_000],
        "sum": ["comm", 105_000, 40_000],
        "aten::relu": ["op", 145_000, 7_000],
    }
    summary = run_json("summary", path)
    assert (summary["kind"], summary["ranks"]) == ("chakra", [3])
    assert "not measured" in summary["warnings"][0]
    [row] = run_json("collectives", path)["rows"]
    assert (row["kind"], row["bytes"]) == ("all_reduce", 4096)


def test_a_chakra_file_opens_in_the_app():
    assert "aten::mm" in App.open(saved(wire.write(*NODES), "job.0.et")).text


@pytest.mark.parametrize(
    ("nodes", "check"),
    [
        ([chakra_node(1, "a", 1, [2]), chakra_node(2, "b", 1, [1])], "cycles"),
        ([chakra_node(1, "a", 1, [9])], "missing parents"),
        ([chakra_node(1, "a", 1), chakra_node(1, "b", 1)], "duplicate ids"),
        ([chakra_node(1, "a", 1, type=wire.COLLECTIVE, comm_type=0)], "collective arguments"),
    ],
)
def test_a_broken_graph_opens_and_fails_validation(nodes, check):
    found = json.loads(run("validate", saved(wire.write(*nodes), "job.0.et"), "--json").stdout)
    assert [row["check"] for row in found["checks"] if row["status"] == "failed"] == [check]


@given(st.integers(len(wire.write(NODES[0])), len(wire.write(*NODES))))
def test_a_cut_file_keeps_every_whole_node(size):
    ends = [len(wire.write(*NODES[: count + 1])) for count in range(len(NODES))]
    trace = open_rank(saved(wire.write(*NODES)[:size], "job.0.et"))
    assert trace.nodes["source_id"].count() == sum(end <= size for end in ends)
    assert any("cut off" in warning for warning in trace.warnings) == (size not in ends)


def test_arguments_are_read_as_literals_and_never_run(tmp_path):
    proof = tmp_path / "ran"
    plain = NODES[0] | {8: {1: "[True, 'a']", 2: "[[], []]", 3: "['Bool', 'String']"}}
    code = NODES[1] | {8: {1: f"open({str(proof)!r}, 'w')", 2: "[[]]", 3: "['Int']"}}
    trace = open_rank(saved(wire.write(plain, code), "job.0.et"))
    found = {n.name: [v.value for v in n.inputs] for n in trace.et_nodes(range(len(trace))) if n}
    assert found == {"aten::mm": [True, "a"], "gemm": [None]}
    assert not proof.exists()
    assert any("not Python literals" in warning for warning in trace.warnings)


@pytest.mark.parametrize("root", ["execution_trace", "execution_graph"])
def test_et_plus_opens_with_its_times_and_kernels(root):
    def times(start, length, own):
        return {"ts": 1_700_000_000_000_000 + start, "inclusive_dur": length, "exclusive_dur": own}

    text = et_text(
        *et_roots(),
        node(3, "aten::linear", 2) | times(0, 30, 10),
        node(4, "aten::addmm", 3) | times(5, 20, 20),
        node(5, "gemm", 4) | times(22, 100.5, 100.5) | {"cat": "kernel", "ph": "X", "stream": 7},
        node(6, "aten::unlinked", 2),
    )
    trace = open_rank(saved(text.replace("execution_trace", root), "run_plus.json"))
    columns = ("name", "kind", "parent", "dur_ns", "self_ns", "device_ns")
    assert trace.nodes[2:5][columns].rows() == [
        ("aten::linear", "op", 1, 30_000, 10_000, 0),
        ("aten::addmm", "op", 2, 20_000, 20_000, 100_500),
        ("gemm", "kernel", 3, 100_500, 100_500, 100_500),
    ]
    assert threads(trace, Scope())["name"].to_list() == ["thread 1", "stream 7"]
    assert "no usable times" in trace.warnings[0]
