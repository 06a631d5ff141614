"""`convert --to chakra` and `--to et+`, read back without our own definitions."""

import ast
import json
import tarfile
from collections import Counter

import networkx
import pytest

from tests.build import (
    annotation,
    call,
    kernel,
    kineto_text,
    launch,
    op,
    open_rank,
    run,
    run_json,
    saved,
    span,
    step,
)
from tests.engine.formats.chakra import wire

US = 1000
SLOTS = {
    "is_cpu_op": wire.BOOL,
    "comm_type": wire.INT64,
    "comm_size": wire.INT64,
    "comm_priority": wire.INT32,
    "pg_name": wire.STRING,
    "involved_dim": wire.BOOL_LIST,
}


def converted(tmp_path, *args):
    """Each rank's nodes."""
    files = run_json("convert", *args, "--to", "chakra", "-o", tmp_path / "sim" / "run", "--force")[
        "files"
    ]
    paths = [tmp_path / "sim" / f"run.{file['rank']}.et" for file in files]
    return [wire.read(path.read_bytes())[1] for path in paths]


def graph_of(*ranks):
    """All ranks' dependencies, with the nth collective of each as one node that all must reach."""
    graph = networkx.DiGraph()
    for rank, nodes in enumerate(ranks):
        collectives = [node.id for node in nodes if node.type == wire.COLLECTIVE]
        key = {node.id: (rank, node.id) for node in nodes}
        assert len(key) == len(nodes)
        key |= {id: ("all", number) for number, id in enumerate(collectives)}
        graph.add_nodes_from(key.values())
        graph.add_edges_from((key[d], key[n.id]) for n in nodes for d in n.data_deps + n.ctrl_deps)
    return graph


def makespan(nodes):
    ends = {}
    for node in nodes:  # Fails unless each node comes after all that it needs.
        ends[node.id] = node.duration + max((ends[each] for each in node.data_deps), default=0)
    return max(ends.values())


def traffic(nodes):
    keys = ("comm_type", "comm_size", "pg_name")
    return [tuple(map(node.attrs.get, keys)) for node in nodes if node.type == wire.COLLECTIVE]


@pytest.fixture(params=["samples", "shared"])
def ddp(request):
    folder = request.getfixturevalue(request.param)
    return folder / ("ddp" if request.param == "samples" else "recorded/ddp")


def test_both_ranks_of_a_gloo_run_match_and_walk_to_the_end(ddp, tmp_path):
    ranks = converted(tmp_path, ddp)
    assert len(ranks) == 2
    assert traffic(ranks[0]) == traffic(ranks[1])

    trace = open_rank(ddp / "rank-0.kineto.json.gz")
    spans = trace.args(trace.nodes.filter(name="gloo:all_reduce")["id"].to_list())
    wanted = [(wire.ALL_REDUCE, 4 * args["Input Dims"][0][0], "0") for args in spans]
    assert wanted
    assert Counter(traffic(ranks[0])) == Counter(wanted)

    graph = graph_of(*ranks)
    assert len(list(networkx.topological_sort(graph))) == sum(map(len, ranks)) - len(wanted)
    for rank, nodes in enumerate(ranks):
        # The optimizer needs the gradients, so a simulated delay in the network reaches it.
        last = max(node.id for node in nodes if node.name == "aten::add_")
        assert ("all", len(wanted) - 1) in networkx.ancestors(graph, (rank, last))
        recorded = open_rank(ddp, rank=rank).steps["dur_ns"].sum()
        assert makespan(nodes) * US == pytest.approx(recorded, rel=0.05)


def test_attributes_are_in_the_slots_that_astra_sim_reads(samples, tmp_path):
    nodes = converted(tmp_path, samples / "ddp")[0]
    assert {node.slots["is_cpu_op"] for node in nodes} == {wire.BOOL}
    collective = next(node for node in nodes if node.type == wire.COLLECTIVE)
    assert {key: collective.slots[key] for key in SLOTS} == SLOTS
    assert not collective.attrs["is_cpu_op"]
    assert nodes[0].type == wire.METADATA
    [groups] = ast.literal_eval(nodes[0].inputs[0])
    assert [group["pg_name"] for group in json.loads(groups)] == ["0"]


def gpu_step(*, name="allreduce", **facts):
    """An op and its 100 µs kernel, a 50 µs collective, a sync that waits for both, and an op."""
    facts = {"Collective name": name, "In msg nelems": 256, "dtype": "BFloat16", **facts}
    group = {"Process Group Name": "0", "Process Group Ranks": "[0, 1]", "Group size": 2}
    events = [
        step(1, 0, 200 * US),
        op("aten::mm", 0, 10 * US),
        launch(2 * US, US, 1),
        kernel("gemm", 10 * US, 100 * US, 1),
        op("record_param_comms", 10 * US, 10 * US, **facts, **group),
        launch(12 * US, US, 2),
        kernel("ncclDevKernel_Generic", 110 * US, 50 * US, 2),
        op("aten::item", 20 * US, 145 * US),
        call("cudaStreamSynchronize", 22 * US, 140 * US, 3),
        op("aten::relu", 165 * US, 35 * US),
    ]
    return saved(kineto_text(*events))


def test_a_gpu_step_has_its_durations_and_dependencies(tmp_path):
    [nodes] = converted(tmp_path, gpu_step())
    names = {node.id: node.name for node in nodes}
    found = {
        node.name: (node.duration, node.attrs["is_cpu_op"], {names[d] for d in node.data_deps})
        for node in nodes[3:]
    }
    assert found == {
        "aten::mm": (10, True, {"ProfilerStep#1"}),
        "gemm": (100, False, {"aten::mm"}),
        "record_param_comms": (10, True, {"aten::mm"}),
        "ncclDevKernel_Generic": (50, False, {"record_param_comms", "gemm"}),
        "aten::item": (145 - (160 - 22), True, {"record_param_comms"}),  # Less its wait.
        "aten::relu": (35, True, {"aten::item", "ncclDevKernel_Generic"}),
    }
    assert traffic(nodes) == [(wire.ALL_REDUCE, 512, "0")]
    assert [names[d] for node in nodes if node.name == "gemm" for d in node.ctrl_deps] == [
        "aten::mm"
    ]


def test_a_send_names_both_ends(tmp_path):
    [nodes] = converted(tmp_path, gpu_step(name="send", **{"Dst Rank": 1}))
    [send] = [node for node in nodes if node.type == wire.SEND]
    assert [send.attrs[key] for key in ("comm_src", "comm_dst", "comm_size")] == [0, 1, 512]
    assert {send.slots[key] for key in ("comm_src", "comm_dst", "comm_tag")} == {wire.INT32}


def test_a_collective_of_unknown_size_becomes_compute_and_says_so(tmp_path):
    path = saved(kineto_text(launch(0, 5, 1), kernel("ncclKernel_AllReduce", 9 * US, 7 * US, 1)))
    result = run("convert", path, "--to", "chakra", "-o", tmp_path / "run")
    assert "became a compute node" in result.stderr
    last = wire.read((tmp_path / "run.0.et").read_bytes())[1][-1]
    assert (last.type, last.duration) == (wire.COMPUTE, 7)


def test_overlapping_collectives_and_a_wait_for_them_are_not_simulated_twice(tmp_path):
    def all_reduce(start, end, tid):
        shape = {"Input Dims": [[8]], "Input type": ["float"]}
        return annotation("gloo:all_reduce", start * US, (end - start) * US, tid=tid, **shape)

    events = [step(1, 0, 9000 * US), op("c10d::allreduce_", 0, US), op("c10d::allreduce_", US, US)]
    # The main thread wakes at 8,000 µs, just before the second worker closes its span.
    events += [
        all_reduce(2, 3002, 1),
        all_reduce(3, 8010, 2),
        op("aten::add_", 8000 * US, 1000 * US),
    ]
    [nodes] = converted(tmp_path, saved(kineto_text(*events)))
    assert [node.duration for node in nodes if node.type == wire.COLLECTIVE] == [3000, 8010 - 3002]
    assert makespan(nodes) == 1 + 3000 + 5008 + 1000


def test_time_that_no_node_holds_is_pointed_out(tmp_path):
    path = saved(kineto_text(op("a", 0, 10 * US), op("b", 90 * US, 10 * US, tid=5)))
    result = run("convert", path, "--to", "chakra", "-o", tmp_path / "run")
    assert "takes 20.0 µs and the recording 100 µs" in result.stderr


def test_clocks_that_disagree_make_no_cycle(tmp_path):
    events = [op("a", 100, 50), launch(110, 5, 1), op("b", 200, 50), launch(210, 5, 2)]
    events += [kernel("second", 10, 5, 2), kernel("first", 20, 5, 1)]
    events += [span("cpu_op", "elsewhere", 100, 0, tid=5)]
    [nodes] = converted(tmp_path, saved(kineto_text(*events)))
    assert networkx.is_directed_acyclic_graph(graph_of(nodes))


@pytest.mark.parametrize("source", ["ddp", "gpu"])
def test_going_through_et_plus_gives_the_same_collectives_and_ops(source, samples, tmp_path):
    path = samples / "ddp" if source == "ddp" else gpu_step()
    run_json("convert", path, "--to", "et+", "-o", tmp_path / "plus" / "run_plus.json")
    direct, indirect = converted(tmp_path, path), converted(tmp_path, tmp_path / "plus")
    for one, other in zip(direct, indirect, strict=True):
        assert traffic(one) == traffic(other)
        assert [(n.name, n.duration) for n in one] == [(n.name, n.duration) for n in other]
        assert makespan(one) == makespan(other)
    assert networkx.is_directed_acyclic_graph(graph_of(*indirect))


def test_et_plus_is_an_et_with_times_and_device_nodes(tmp_path):
    run_json("convert", gpu_step(), "--to", "et+", "-o", tmp_path / "a_plus.json")
    plus = json.loads((tmp_path / "a_plus.json").read_text())
    nodes = {node["name"]: node for node in plus["nodes"]}
    gemm, whole = nodes["gemm"], nodes["ProfilerStep#1"]
    assert plus["schema"] == "1.1.1-chakra.0.0.4"
    assert [gemm[key] for key in ("cat", "stream", "ts", "inclusive_dur")] == ["kernel", 7, 10, 100]
    assert gemm["ctrl_deps"] == nodes["aten::mm"]["id"]
    assert (whole["inclusive_dur"], whole["exclusive_dur"], "cat" in whole) == (200, 0, False)
    assert nodes["aten::relu"]["sync_dep"] == [nodes["ncclDevKernel_Generic"]["id"]]


@pytest.mark.parametrize("to", ["chakra", "et+"])
def test_our_own_output_opens_with_the_same_times_and_tensors(to, samples, tmp_path):
    run_json("convert", samples / "ddp", "--to", to, "-o", tmp_path)

    def facts(path):
        ops = run_json("hotspots", path, "--top", 0)["rows"]
        sizes = [row["bytes"] for row in run_json("tensors", path, "--rank", 1)["rows"]]
        return {row["name"]: (row["calls"], row["self_ns"]) for row in ops}, sizes

    assert facts(tmp_path) == facts(samples / "ddp")
    assert run_json("validate", tmp_path)["ok"]


def test_a_step_converts_on_its_own(samples, tmp_path):
    ranks = converted(tmp_path, samples / "ddp", "--step", 2)
    assert [len(traffic(nodes)) for nodes in ranks] == [2, 2]
    assert networkx.is_directed_acyclic_graph(graph_of(*ranks))


def test_an_et_alone_is_refused_for_want_of_times(samples, tmp_path):
    result = run("convert", samples / "cpu.et.json.gz", "--to", "chakra", "-o", tmp_path / "run")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "Kineto" in result.stderr


def test_chakras_own_nodes_are_written_back_byte_for_byte(shared, tmp_path):
    archive = shared / "traces/chakra/feeder_tests_trace.tar.gz"
    [nodes] = converted(tmp_path, archive)
    with tarfile.open(archive) as tar:
        original = tar.extractfile("tests/data/chakra.0.et").read()
    written = (tmp_path / "sim/run.0.et").read_bytes()
    # Each begins with its header's length, in one byte.
    assert written[1 + written[0] :] == original[1 + original[0] :]
    assert (len(nodes), sum(len(node.data_deps) for node in nodes)) == (3664, 181_878)
    assert run_json("summary", tmp_path / "sim")["counts"]["nodes"] == 3664


def test_eight_nccl_ranks_match_and_walk_to_the_end(shared, tmp_path):
    folder = shared / "traces/param"
    ranks = converted(tmp_path, folder / "dlrm_kineto.tar.gz", folder / "dlrm_pytorch_et.tar.gz")
    kinds = {tuple(kind for kind, _, _ in traffic(nodes)) for nodes in ranks}
    assert (len(ranks), len(kinds)) == (8, 1)
    assert set(kinds.pop()) >= {wire.ALL_REDUCE, wire.ALL_TO_ALL}
    assert networkx.is_directed_acyclic_graph(graph_of(*ranks))
