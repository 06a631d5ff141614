"""Kernel details: the launch, counters, compiled regions and CUDA graphs."""

import csv
from collections import Counter

import numpy as np
import pytest

from et_engine.analysis.gpu.kernel_facts import compiled
from et_engine.analysis.source.cuda_graphs import captured_ops
from et_engine.analysis.source.origins import origins
from et_engine.arrays.types import NONE
from et_engine.model.arguments import signature
from et_engine.model.side_tables import counters
from tests.build import (
    annotation,
    call,
    frame,
    id_of,
    kernel,
    kineto_text,
    launch,
    op,
    open_rank,
    run,
    run_json,
    saved,
)
from tests.drive import App
from tests.engine.analysis.source.cases import allocation, module, raw_events, words

TRITON = "triton_poi_fused_add_cos_0"


def showing(name, *events, instance=0):
    app = App.open(saved(kineto_text(*events)), size=(120, 50))
    app.state.jump(id_of(app.state.trace, name, instance))
    return app.settle()


def capture(at, rows, names=(None, None), **args):
    """`aten::mm` on this many rows, then `aten::relu`. Only ROCm records the kernels' names."""
    shapes = {"Input Dims": [[rows, 8], [8, 4]], "Input type": ["float", "float"]}
    named = [{"kernel": name} if name else {} for name in names]
    return [
        call("cudaStreamBeginCapture", at + 1, 1, at),
        frame("net.py(3): forward", at + 5, 80),
        module("Linear_0", at + 8, 30),
        op("aten::mm", at + 10, 20, **shapes),
        launch(at + 15, 5, at + 1, **named[0], **args),
        op("aten::relu", at + 50, 20),
        launch(at + 55, 5, at + 2, **named[1]),
        call("cudaStreamEndCapture", at + 90, 1, at + 3),
    ]


def replay(*names, **args):
    kernels = [kernel(name, 5100 + 100 * n, 50, 9999, **args) for n, name in enumerate(names)]
    return [call("cudaGraphLaunch", 5001, 10, 9999), *kernels]


def captured(*events):
    """For each kernel, by start: its captured op and that op's first input, or None."""
    trace = open_rank(saved(kineto_text(*events)))
    ops = captured_ops(trace, trace.nodes.filter(kind="kernel").sort("start_ns")["id"].to_numpy())
    return [
        None
        if op == NONE
        else " ".join([trace.name(op), *map(str, signature(trace, op).inputs[:1])])
        for op in ops.tolist()
    ]


def test_the_details_show_how_a_kernel_was_launched():
    args = {"registers per thread": 168, "shared memory": 49152, "est. achieved occupancy %": 12}
    app = showing(
        "k", launch(0, 5, 1), kernel("k", 9, 5, 1, grid=[5, 16, 1], block=[128, 1, 1], **args)
    )
    assert "grid 5×16×1 block 128×1×1 registers 168 shared 48.0 KiB occupancy 12%" in words(app)
    assert "launch grid 5×16×1, block 128×1×1, registers 168" in words(app.press("i"))


def test_a_grid_that_rocm_left_on_the_call_is_found():
    assert "grid 7×1×1" in words(
        showing("k", launch(0, 5, 1, grid=[7, 1, 1]), kernel("k", 9, 5, 1))
    )


def test_counters_show_in_short_in_the_strip_and_whole_in_the_details():
    counters = {"smsp__inst_ffma.sum": 4866048, "smsp__inst_dadd.sum": 0}
    app = showing("k", kernel("k", 9, 5, 1, category="cuda_profiler_range", **counters))
    assert "counters ffma.sum 4,866,048" in words(app)
    assert "dadd" not in app.text
    assert "smsp__inst_dadd.sum 0" in words(app.press("i"))


def test_a_triton_kernel_shows_its_region_and_what_the_trace_says_of_it():
    app = showing(
        TRITON,
        op("Torch-Compiled Region: 2/0", 0, 100),
        annotation("## Call CompiledFxGraph fab12 ##", 5, 90),
        op(TRITON, 10, 20, kernel_file="/cache/cab.py", num_warps=4, kernel_kwargs="XBLOCK=128"),
        call("cuLaunchKernel", 15, 5, 1),
        kernel(TRITON, 40, 5, 1),
        instance=1,
    )
    assert app.state.trace.kind_of(app.state.selection).label == "kernel"
    assert (
        "compiled in region 2/0 fusion pointwise of add_cos Triton num_warps=4 XBLOCK=128 "
        "generated /cache/cab.py FX graph fab12"
    ) in words(app.press("i"))


def test_graph_kernels_are_traced_to_the_ops_that_were_captured():
    assert captured(*capture(0, 32), *replay("gemm", "clamp")) == [
        "aten::mm f32[32,8]",
        "aten::relu",
    ]


def test_where_the_capture_names_its_kernels_they_may_run_in_any_order():
    events = capture(0, 32, ("gemm", "clamp"))
    assert captured(*events, *replay("clamp", "gemm")) == ["aten::relu", "aten::mm f32[32,8]"]


def test_a_grid_tells_two_captures_apart():
    events = [*capture(0, 32, grid=[1, 1, 1]), *capture(1000, 64, grid=[2, 1, 1])]
    assert captured(*events, *replay("gemm", "clamp", grid=[2, 1, 1]))[0] == "aten::mm f32[64,8]"


def test_vllm_replays_the_capture_of_the_next_batch_size_up():
    events = [annotation("execute_20_context_0", 5000, 50), *replay("gemm", "clamp")]
    for at, size in [(0, 64), (1000, 32), (2000, 16)]:
        events += [annotation(f"capture_{size}_FULL", at, 100), *capture(at, size)]
    assert captured(*events)[0] == "aten::mm f32[32,8]"


@pytest.mark.parametrize(
    ("captures", "reason"),
    [
        ([], "also open the trace of the capture"),
        ([*capture(0, 32), *capture(1000, 64)], "2 captures fit this graph equally"),
        (capture(0, 32, ("other", "clamp")), "No capture that is open launches"),
    ],
)
def test_a_kernel_is_not_guessed_at_unless_exactly_one_capture_fits(captures, reason):
    events = [*captures, *replay("gemm", "clamp")]
    assert captured(*events) == [None, None]
    assert reason in words(showing("gemm", *events))


@pytest.fixture
def served(tmp_path):
    """Two ranks that each replay a graph, with their captures where vLLM writes them."""
    (tmp_path / "capture_traces").mkdir()
    for rank in range(2):
        header = {"distributedInfo": {"rank": rank}}
        recorded = kineto_text(*capture(0, 32), allocation(12, 8, 1, 8), **header)
        (tmp_path / f"capture_traces/capture-{rank}.json").write_text(recorded)
        (tmp_path / f"run-{rank}.json").write_text(kineto_text(*replay("gemm", "clamp"), **header))
    return tmp_path


@pytest.mark.parametrize("pattern", ["", "**/*.json"])
def test_a_capture_counts_in_no_total_whether_it_was_found_or_named(served, pattern):
    paths = sorted(served.glob(pattern)) if pattern else [served]
    assert run_json("summary", *paths)["counts"]["ops"] == 0
    path = run_json("critical-path", *paths, "--rank", 1)
    assert (path["start_ns"], path["end_ns"]) == (5001, 5250)
    rows = run_json("hotspots", *paths, "--by", "module")["rows"]
    assert (rows[0]["name"], rows[0]["self_ns"], rows[0]["device_ns"]) == ("Linear_0", 0, 2 * 50)
    assert "no memory events" in run("memory", *paths).stderr


def test_a_capture_opened_alone_is_the_run(served):
    assert run_json("summary", served / "capture_traces")["counts"]["ops"] == 4


def test_a_capture_beside_the_run_gives_its_kernels_an_op_a_module_and_a_line(served):
    app = App.open(served).press("/").type("gemm")
    for fact in ("net.py(3): forward", "module Linear_0", "captured op aten::mm", "f32[32,8]"):
        assert fact in words(app)
    assert app.press(":").type("captured from").selected == "aten::mm"
    assert "aten::mm" in app.cursor_row
    assert app.press("escape").selected == "gemm"


def test_the_ops_behind_a_vllm_decode_take_the_time_that_tracelens_gives_them(shared):
    trace = open_rank(shared / "traces/tracelens/vllm_decode")
    graph = id_of(trace, "hipGraphLaunch")
    kernels = np.arange(graph + 1, graph + trace.col.size[graph])
    ops, times = captured_ops(trace, kernels), Counter()
    assert (len(kernels), (ops == NONE).sum()) == (421, 0)
    for each, dur in zip(ops.tolist(), trace.col.dur[kernels].tolist(), strict=True):
        times[trace.name(each)] += dur / 1000
    with (shared / "expected/tracelens/vllm_decode/ops_summary.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if "GraphModule" in row["parent_module"]]
    expected = {row["name"]: float(row["total_direct_kernel_time_sum"]) for row in rows}
    assert times == pytest.approx(expected, rel=1e-3)
    assert origins(trace, kernels)["module"].null_count() == 0


def test_from_the_longest_kernel_of_a_public_trace_to_its_op_shapes_module_and_line(shared):
    app = App.open(shared / "traces/tracelens/h100_qwen.json.gz")
    app.press("H", "g").type("kernel").press("/").type("flash_fwd").press("enter", "enter")
    assert app.state.trace.col.correlation[app.state.selection] == 692104
    for fact in (
        "op aten::_flash_attention_forward",
        "bf16[16,559,16,64]",
        "sdpa_attention.py(18): sdpa_attention_forward",
        "module Qwen2Attention_13",
    ):
        assert fact in words(app)


@pytest.mark.parametrize("name", ["hta/triton.json.gz", "tracelens/torch_compile.json.gz"])
def test_each_public_triton_kernel_has_its_region_and_file(shared, name):
    path = shared / "traces" / name
    files = [
        e["args"]["kernel_file"] for e in raw_events(path) if "kernel_file" in e.get("args", ())
    ]
    trace = open_rank(path)
    kernels = trace.nodes.filter(trace.nodes["name"].str.starts_with("triton_"), kind="kernel")
    found = [compiled(trace, node) for node in kernels["id"]]
    assert sorted(each.file for each in found) == sorted(files) != []
    assert {each.region for each in found} == {"Torch-Compiled Region: 0/0"}


def test_every_public_cupti_counter_is_found(shared):
    path = shared / "traces/hta/cupti_counters.json.gz"
    ranges = [e["args"] for e in raw_events(path) if e.get("cat") == "cuda_profiler_range"]
    trace = open_rank(path)
    found = counters(trace, trace.nodes.filter(kind="range")["id"])
    assert sum(map(Counter, found), Counter()) == sum(map(Counter, ranges), Counter()) != Counter()
