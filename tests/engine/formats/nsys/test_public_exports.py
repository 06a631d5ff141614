"""Real exports, against figures that were computed from the raw files."""

import json
from collections import Counter

import polars as pl
import pytest

from et_engine.analysis.critical_path import critical_path
from et_engine.job.opening import open_job
from et_engine.model.scope import Scope
from tests.build import run, run_json

NAMES = (
    *("a100_cuda_graphs", "a100_nvtx", "h100_2gpu_1s", "mfu_2gpu_after", "mfu_2gpu_before"),
    *("mnist_emit_nvtx", "no_cuda_tables", "windows_ada"),
)
CATEGORIES = {
    "kernels": ["kernel"],
    "copies": ["gpu_memcpy"],
    "fills": ["gpu_memset"],
    "graph_launches": ["cuda_graph"],
    "runtime_calls": ["cuda_runtime", "cuda_driver"],
    "nvtx_ranges": ["cpu_op", "user_annotation"],
}


@pytest.fixture(params=NAMES)
def path(request, shared):
    return shared / "nsys" / f"{request.param}.sqlite.gz"


def of(nodes, *keys):
    return nodes.filter(pl.col("category").is_in([c for key in keys for c in CATEGORIES[key]]))


def covered(nodes):
    total = reach = 0
    for start, dur in nodes.sort("start_ns").select("start_ns", "dur_ns").rows():
        total += max(0, start + dur - max(start, reach))
        reach = max(reach, start + dur)
    return total


def test_the_figures_are_exact(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.name]
    job = open_job([path], strict=True)
    traces = [job.trace(rank) for rank in job.ranks]
    nodes = pl.concat(trace.nodes for trace in traces)
    assert {key: len(of(nodes, key)) for key in CATEGORIES} == {k: expected[k] for k in CATEGORIES}
    ranges = Counter(of(nodes, "nvtx_ranges")["name"])
    assert {name: ranges[name] for name in expected["nvtx_top"]} == expected["nvtx_top"]
    assert traces[0].metadata.schema == expected["schema"]
    if not expected["kernels"]:
        return
    work = "kernels", "copies", "fills"
    assert expected["devices"] == [
        {
            "pid": int(trace.table.tracks[0].pid),
            "device": int(next(track.pid for track in trace.table.tracks if track.is_stream)),
            "kernels": len(of(trace.nodes, "kernels")),
            "kernel_busy_ns": covered(of(trace.nodes, "kernels")),
            "busy_ns": covered(of(trace.nodes, *work)),
            "busy_with_graphs_ns": covered(of(trace.nodes, *work, "graph_launches")),
        }
        for trace in traces
    ]
    top = run_json("hotspots", path, "--by", "kernel")["rows"][0]
    assert {key: top[key] for key in expected["top_kernel"]} == expected["top_kernel"]
    nccl = nodes.filter(kind="comm")["dur_ns"]
    assert (len(nccl), nccl.sum()) == (expected["nccl_kernels"], expected["nccl_ns"])
    parents = (t.col.parent[of(t.nodes, "kernels")["id"].to_numpy()] for t in traces)
    kinds = pl.concat(t.nodes["kind"].gather(ids) for t, ids in zip(traces, parents, strict=True))
    assert (kinds == "launch").sum() == expected["kernels_linked"]


def test_the_path_tiles_its_window(path):
    job = open_job([path])
    for rank in job.ranks:
        trace = job.trace(rank)
        for scope in (Scope(), *(Scope(step=step) for step in trace.steps["step"][:3])):
            found = critical_path(trace, scope)
            starts, ends = (found.segments[key].to_list() for key in ("start_ns", "end_ns"))
            first, last = scope.window(trace)
            assert [first, *ends] == [*starts, last]
            assert sum(found.by_kind.values()) == last - first


def test_no_private_text_is_exported(path, tmp_path):
    for *command, name in (("convert", "--to", "chrome", "a.json"), ("report", "a.html")):
        assert run(*command, path, "-o", tmp_path / name).exit_code == 0
        assert b"private-" not in (tmp_path / name).read_bytes()


def test_two_exports_compare_by_kernel(shared):
    paths = (shared / "nsys" / f"mfu_2gpu_{when}.sqlite.gz" for when in ("before", "after"))
    found = run_json("diff", *paths, "--by", "kernel")
    (row,) = (row for row in found["rows"] if row["name"].startswith("nccl"))
    assert (row["total_a_ns"], row["total_b_ns"], found["unlike"]) == (25_401_752, 33_742_101, [])
