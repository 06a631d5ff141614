"""An Execution Trace's tree, and how it is joined to the Kineto trace of its run."""

import gzip
import json

import pytest

from et_engine import NotRecorded, Scope, TraceError
from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.analysis.listing import threads
from tests.build import (
    PID,
    et_of,
    et_roots,
    et_text,
    id_of,
    kineto_text,
    node,
    op,
    open_rank,
    saved,
    step,
    tensor,
)


def outline(trace):
    return ["  " * depth + name for depth, name in trace.nodes.select("depth", "name").rows()[2:]]


def test_nodes_hang_from_their_parents_in_the_order_they_began():
    trace = et_of(node(5, "addmm", 3), node(4, "t", 3), node(6, "relu", 2), node(3, "linear", 2))
    assert outline(trace) == ["    linear", "      t", "      addmm", "    relu"]
    assert trace.warnings == []


@pytest.mark.parametrize(
    ("process", "thread"),
    [
        ("[pytorch|profiler|execution_trace|process]", "[pytorch|profiler|execution_trace|thread]"),
        ("[pytorch|profiler|execution_graph|process]", "[pytorch|profiler|execution_graph|thread]"),
        ("__ROOT_PROCESS__", "__ROOT_THREAD__"),
    ],
)
def test_the_thread_index_leads_to_each_root(process, thread):
    nodes = node(1, process, 1, tid=0), node(2, thread, 1), node(7, thread, 1, tid=2)
    trace = open_rank(saved(et_text(*nodes, node(8, "aten::add", 7, tid=2))))
    rows = threads(trace, Scope()).select("pid", "tid", "root", "events").rows()
    assert rows == [(str(PID), "1", 2, 0), (str(PID), "2", 7, 1)]


def test_with_no_times_there_are_counts_and_bytes_but_never_a_zero():
    trace = et_of(node(3, "aten::relu", 2, inputs=[tensor(10, [4, 8])]))
    assert trace.nodes["dur_ns"].null_count() == len(trace)
    row = hotspots(trace, Scope()).select("calls", "self_ns", "bytes").row(0)
    assert row == (1, None, 4 * 8 * 4)
    with pytest.raises(NotRecorded, match="no times"):
        hotspots(trace, Scope(), rank_by="self")


def test_orphans_and_cycles_go_under_their_thread_and_are_counted():
    trace = et_of(node(3, "orphan", 99), node(4, "hen", 5), node(5, "egg", 4))
    assert outline(trace) == ["    orphan", "    hen", "      egg"]
    assert len(trace.warnings) == 2


NAMES = ["aten::linear", "aten::t", "aten::addmm", "aten::relu", "aten::sum", "aten::mul"]


def pair(events, names=NAMES):
    nodes = [node(10 + at, name, 2, rf_id=at + 1) for at, name in enumerate(names)]
    et = saved(et_text(*nodes, *et_roots()), "et.json")
    return open_rank(saved(kineto_text(*events)), et)


@pytest.mark.parametrize("key", ["Record function id", "External id"])
def test_a_pair_links_by_id_whatever_the_order(key):
    events = [op(name, 1000 - 10 * at, 5, **{key: at + 1}) for at, name in enumerate(NAMES)]
    trace = pair(events)
    assert (trace.kind, trace.link_share, trace.warnings) == ("linked", 1.0, [])
    assert trace.nodes.select("start_ns", "source_id").row(id_of(trace, "aten::addmm")) == (980, 12)


def test_an_older_pair_links_by_name_and_order():
    trace = pair([op(name, 10 * at, 5) for at, name in enumerate(["aten::empty", *NAMES])])
    assert trace.nodes.filter(kind="op")["source_id"].to_list() == [None, *range(10, 16)]


def test_linking_by_order_steps_over_ops_that_one_side_lacks_even_at_the_start():
    names = [f"op{at}" for at in range(40)]
    timed = [names[0], "extra", *names[1:20], *names[21:]]
    trace = pair([op(name, 10 * at, 5) for at, name in enumerate(timed)], names)
    linked = trace.nodes.filter(kind="op").drop_nulls("source_id").select("name", "source_id")
    assert linked.rows() == [(f"op{at}", 10 + at) for at in range(40) if at != 20]


def test_a_pair_of_different_steps_and_no_shapes_says_which_gave_the_times():
    events = [op(name, 10 * at + 1, 5, **{"External id": at + 1}) for at, name in enumerate(NAMES)]
    given = [tensor(1, [2])]
    nodes = [node(10 + at, name, 3, rf_id=at + 1, inputs=given) for at, name in enumerate(NAMES)]
    et = saved(et_text(node(3, "ProfilerStep#4", 2, scope=7), *nodes, *et_roots()), "et.json")
    trace = open_rank(saved(kineto_text(step(2, 0, 100), *events)), et)
    assert trace.link_share == 1
    assert "times are from step 2, and shapes from step 4" in trace.warnings[0]


def test_equal_ids_do_not_link_the_files_of_different_runs():
    events = [op(f"other{at}", 10 * at, 5, **{"Record function id": at + 1}) for at in range(6)]
    with pytest.raises(TraceError, match="not from the same run"):
        pair(events)


def test_the_sample_pair_has_both_times_and_arguments(samples):
    trace = open_rank(samples / "cpu.et.json.gz", samples / "cpu.kineto.json.gz")
    raw = json.loads(gzip.decompress((samples / "cpu.et.json.gz").read_bytes()))
    expected = {n["id"]: n["inputs"]["shapes"] for n in raw["nodes"] if n["name"] == "aten::mm"}
    rows = trace.nodes.filter(name="aten::mm")
    in_kineto = [args["Input Dims"] for args in trace.args(rows["id"])]
    assert dict(zip(rows["source_id"], in_kineto, strict=True)) == expected
    assert rows["dur_ns"].min() > 0


def test_bytes_count_inputs_outputs_and_lists_but_not_numbers_in_a_name():
    both = "GenericList[Tensor(float),Tensor(float)]", [tensor(1, [2])[1], tensor(2, [3])[1]], []
    trace = et_of(
        node(3, "aten::cat", 2, inputs=[both], outputs=[tensor(3, [5], itemsize=2)]),
        node(4, 'odd[1,2,3,4,5,"', 2),
    )
    assert dict(hotspots(trace, Scope()).select("name", "bytes").rows()) == {
        "aten::cat": 2 * 4 + 3 * 4 + 5 * 2,
        'odd[1,2,3,4,5,"': 0,
    }
