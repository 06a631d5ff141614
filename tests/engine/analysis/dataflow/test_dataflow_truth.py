"""The edges of real recordings, against what the recorded program knew of itself."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import networkx
import pytest

from et_engine.analysis.dataflow import edges, tensors
from et_engine.model.scope import WHOLE
from tests.build import open_rank


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    folder = tmp_path_factory.mktemp("programs")
    script = Path(__file__).with_name("random_program.py")
    subprocess.run([sys.executable, script, folder], check=True)
    return folder


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_has_no_false_edge_and_lacks_none(programs, seed):
    trace = open_rank(programs / f"{seed}.et.json")
    truth = json.loads((programs / f"{seed}.truth").read_text())

    def statement(node):
        names = map(trace.name, trace.ancestors(node))
        return next(int(name.split()[1]) for name in names if name.startswith("statement"))

    graph = networkx.DiGraph()
    graph.add_nodes_from(range(len(truth)))
    pairs = [tuple(map(statement, row)) for row in edges(trace, WHOLE)["producer", "node"].rows()]
    graph.add_edges_from(pair for pair in pairs if pair[0] != pair[1])

    for number, true in enumerate(truth):
        assert set(graph.predecessors(number)) <= {*true["writers"], *true["makers"]}, number
        assert set(true["writers"]) <= networkx.ancestors(graph, number), number

    outputs = [value for node in trace.et_nodes(range(len(trace))) for value in node.outputs]
    storages = {value.value[1] for value in outputs if value.type.startswith("Tensor")}
    if len(storages) >= len(tensors(trace, WHOLE)):
        pytest.skip("this torch gives each allocation an id of its own, so none was reused")
