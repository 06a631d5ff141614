"""Each output, read back by a library that is not ours."""

import csv
import gzip
import html
import io
import json
import re
from decimal import Decimal

import networkx
import pyarrow.parquet
import pydot
import pytest

from tests.build import kernel, kineto_text, launch, op, run, run_json, saved, step
from tests.engine.analysis.dataflow.programs import diamond
from tests.engine.formats.chakra import wire

pytestmark = pytest.mark.filterwarnings("ignore:::pydot.dot_parser")

FORMATS = ("chakra", "et+", "parquet", "chrome", "dot", "graphml", "collapsed")
HOSTILE = {
    'a"]; x -> y [label="b': None,
    "<b>&amp;</data>]]>[red]": None,
    "ends in a backslash\\": None,
    "\\N \\l": None,
    "=cmd|'/c calc'!A1": None,
    "naïve 模型": None,
    "\x1b[2J\x07": "\\x1b[2J\\x07",
    "two\nlines 99": "two\\nlines 99",
    "nul\x00": "nul\\x00",
}
"""Names, and how a format for people to read spells out those with control codes."""
SPELLED = [spelled or name for name, spelled in HOSTILE.items()]


def two_steps(**header):
    events = [step(1, 0, 1000), op("outer", 100, 500), op("inner", 200, 100), launch(210, 10, 1)]
    events += [kernel("gemm", 1100, 400, 1), step(2, 1000, 1000), op("later", 1200, 50)]
    return saved(kineto_text(*events, **header))


def hostile():
    return saved(kineto_text(*(op(name, 2000 * at, 1000) for at, name in enumerate(HOSTILE))))


@pytest.fixture
def convert(tmp_path):
    def written(path, to, *flags):
        flags = ("-o", tmp_path / "out", "--force", *flags)
        [file] = run_json("convert", path, "--to", to, *flags)["files"]
        return tmp_path / file["path"]

    return written


def test_parquet_has_the_scopes_rows(convert):
    table = pyarrow.parquet.read_table(convert(two_steps(), "parquet", "--step", 1))
    found = {row["name"]: (row["kind"], row["self_ns"]) for row in table.to_pylist()}
    assert found == {
        "ProfilerStep#1": ("step", 500),
        "outer": ("op", 400),
        "inner": ("op", 90),
        "cudaLaunchKernel": ("launch", 10),
        "gemm": ("kernel", 400),
    }


def test_chrome_has_the_scopes_spans_and_their_arrow(convert):
    text = convert(two_steps(), "chrome", "--step", 1).read_text()
    events = json.loads(text, parse_float=Decimal)["traceEvents"]
    spans = {e["name"]: (e["ts"] * 1000, e["dur"] * 1000) for e in events if e["ph"] == "X"}
    assert spans.keys() == {"ProfilerStep#1", "outer", "inner", "cudaLaunchKernel", "gemm"}
    assert spans["gemm"] == (1100, 400)
    arrow = [(e["ph"], e["tid"], e["ts"] * 1000) for e in events if e.get("cat") == "ac2g"]
    assert arrow == [("s", 100, 210), ("f", 7, 1100)]


def test_chrome_keeps_nanoseconds_since_the_epoch(convert):
    text = convert(saved(kineto_text(op("a", 1_712_345_678_901_234_567, 1))), "chrome").read_text()
    assert '"ts":1712345678901234.567,"dur":0.001' in text


@pytest.mark.parametrize("name", ["cpu.kineto.json.gz", "ddp"])
def test_a_chrome_slice_opens_as_the_step_that_it_was_cut_from(name, samples, convert):
    def facts(*args):
        rows = run_json("hotspots", *args, "--top", 0)["rows"]
        return {row["name"]: (row["calls"], row["self_ns"]) for row in rows}

    path = samples / name
    assert facts(convert(path, "chrome", "--step", 2)) == facts(path, "--step", 2)


DATA = {("n2", "n3"), ("n2", "n4"), ("n3", "n5"), ("n4", "n5"), ("n5", "n6")}
CALLS = {("n0", "n1"), *(("n1", f"n{id}") for id in range(2, 7))}


def test_graphml_has_calls_and_tensors(convert):
    graph = networkx.read_graphml(convert(diamond(), "graphml"))
    relations = {(a, b): relation for a, b, relation in graph.edges(data="relation")}
    assert relations == dict.fromkeys(DATA, "data") | dict.fromkeys(CALLS, "calls")
    assert graph.nodes["n2"] == {"name": "aten::ones", "kind": "op", "rank": 0, "source_id": 10}
    assert graph.edges["n2", "n3"]["tensor"] == "f32[4,8]"


def test_dot_has_calls_and_tensors(convert):
    [graph] = pydot.graph_from_dot_file(convert(diamond(), "dot"))
    assert {(e.get_source(), e.get_destination()) for e in graph.get_edges()} == DATA | CALLS


def test_a_graph_of_a_scope_has_no_edge_that_leaves_it(convert):
    graph = networkx.read_graphml(convert(diamond(), "graphml", "--node", 5))
    assert (list(graph.nodes), list(graph.edges)) == (["n5"], [])


def stacks(path):
    lines = [line.rpartition(" ") for line in path.read_text(encoding="utf-8").split("\n")[:-1]]
    return {tuple(frames.split(";")): int(weight) for frames, _, weight in lines}


def test_collapsed_stacks_add_up_self_times_with_the_device_apart(convert):
    host = ("thread 100", "ProfilerStep#1", "outer", "inner", "cudaLaunchKernel")
    assert stacks(convert(two_steps(), "collapsed", "--step", 1)) == {
        host[:2]: 500,
        host[:3]: 400,
        host[:4]: 90,
        host: 10,
        ("device", *host, "gemm"): 400,
    }


def test_collapsed_stacks_of_an_et_count_calls(convert):
    found = {frames[-1]: calls for frames, calls in stacks(convert(diamond(), "collapsed")).items()}
    assert found == {"aten::ones": 1, "aten::relu": 2, "aten::add": 2}


def test_hostile_names_are_kept_exactly_in_formats_for_programs(convert):
    path, wanted = hostile(), list(HOSTILE)
    assert pyarrow.parquet.read_table(convert(path, "parquet"))["name"].to_pylist()[2:] == wanted
    assert [node.name for node in wire.read(convert(path, "chakra").read_bytes())[1]][1:] == wanted
    for to, key in (("chrome", "traceEvents"), ("et+", "nodes")):
        entries = json.loads(convert(path, to).read_bytes())[key]
        assert [entry["name"] for entry in entries][-len(wanted) :] == wanted


def test_hostile_names_stay_text_in_graphml(convert):
    graph = networkx.read_graphml(convert(hostile(), "graphml"))
    assert [name for _, name in graph.nodes(data="name")][2:] == SPELLED


def test_hostile_names_stay_text_in_dot(convert):
    def first_line(label):  # As Graphviz draws it.
        line = re.match(r'"((?:[^\\]|\\[\\"])*)\\n', label)[1]
        return html.unescape(re.sub(r"\\(.)", r"\1", line))

    [graph] = pydot.graph_from_dot_file(convert(hostile(), "dot"), encoding="utf-8")
    nodes = [node for node in graph.get_nodes() if node.get("class") == '"op"']
    assert [first_line(node.get_label()) for node in nodes] == SPELLED
    assert len(graph.get_edges()) == len(HOSTILE) + 1


def test_hostile_names_stay_one_frame_of_one_stack(convert):
    found = stacks(convert(hostile(), "collapsed"))
    assert found == {("thread 100", name.replace(";", ",")): 1000 for name in SPELLED}


def test_hostile_names_stay_text_in_csv():
    rows = csv.DictReader(io.StringIO(run("hotspots", hostile(), "--csv").stdout))
    assert {row["name"] for row in rows} == {re.sub("^=", "'=", name) for name in SPELLED}


@pytest.mark.parametrize("to", FORMATS)
def test_hosts_and_the_environment_are_left_out_unless_asked_for(to, convert):
    info = {"rank": 0, "master_addr": "private-3"}
    secrets = {"host_name": "private-1", "metadata": {"environment": {"TOKEN": "private-2"}}}
    path = two_steps(**secrets, distributedInfo=info)
    assert b"private" not in convert(path, to).read_bytes()
    if to in ("chakra", "et+", "chrome"):
        kept = convert(path, to, "--keep-header")
        assert b"private-1" in kept.read_bytes()
        assert b"private-2" in kept.read_bytes()
        again = kept.rename(kept.with_name("kept"))
        assert b"private" not in convert(again, to).read_bytes()


@pytest.mark.parametrize("in_folder", [False, True])
def test_an_input_is_never_written_over(in_folder):
    path = saved(gzip.compress(kineto_text(op("a", 0, 1)).encode()))
    before = path.read_bytes()
    result = run("convert", path.parent if in_folder else path, "--to", "chrome", "-o", path)
    assert (result.exit_code, path.read_bytes()) == (2, before)


@pytest.mark.parametrize("to", FORMATS)
def test_a_failed_conversion_is_one_line_and_leaves_nothing(to, tmp_path):
    path = two_steps()
    for flags in (("-o", tmp_path / "out", "--step", 9), ("-o", path / "under a file")):
        result = run("convert", path, "--to", to, *flags)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("to", ["et+", "chrome", "dot", "graphml", "collapsed"])
def test_text_under_a_name_that_ends_in_gz_is_compressed(tmp_path, to):
    for name in ("out", "out.gz"):
        run_json("convert", two_steps(), "--to", to, "-o", tmp_path / name)
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == (tmp_path / "out").read_bytes()
