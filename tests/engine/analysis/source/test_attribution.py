"""Modules and source lines: whose code a frame is, and what is charged to it."""

import pytest

from et_engine.analysis.hotspots.ranking import calls_of, hotspots
from et_engine.analysis.source.origins import origins
from et_engine.analysis.source.provenance import origin_of
from et_engine.model.frames import Author, author, location
from et_engine.model.scope import Scope
from tests.build import (
    annotation,
    frame,
    id_of,
    kernel,
    kineto_text,
    op,
    open_rank,
    run,
    saved,
    step,
    trace_of,
)
from tests.engine.analysis.source.cases import (
    AUTOGRAD,
    backward,
    forward,
    module,
    raw_events,
    training,
)

FIGURES = ("calls", "self_ns", "total_ns", "device_ns", "device_total_ns")


def table(trace, by, **scope):
    rows = hotspots(trace, Scope(**scope), by).select("name", *FIGURES).rows()
    return {name: tuple(figures) for name, *figures in rows}


@pytest.mark.parametrize(
    "name",
    [
        "train.py(3): <module>",
        "/home/a/torch/train.py(3): main",
        "datasets/coco.py(7): __getitem__",
        "accelerate.py(7): main",
        "/home/a/bin/train.py(7): main",
        "C:\\work\\model.py(7): forward",
        "profile.py(1): run",
        "<ipython-input-3-ab12>(2): train",
    ],
)
def test_a_script_or_a_folder_of_the_project_is_the_users_code(name):
    assert author(name) is Author.USER


@pytest.mark.parametrize(
    "name",
    [
        "transformers/models/bert/modeling_bert.py(786): forward",
        "accelerate/accelerator.py(2): backward",
        "vllm/v1/engine/core.py(2): step",
        "datasets/arrow_dataset.py(2): __getitem__",
        "/env/lib/python3.11/site-packages/little_known/mlp.py(42): forward",
        "C:\\env\\Lib\\site-packages\\little_known\\mlp.py(42): forward",
        "/root/.cache/huggingface/modules/transformers_modules/a/modeling_a.py(9): forward",
        "/env/bin/vllm(8): <module>",
        "hypothesis/core.py(9): run",  # It is in no list of ours, but it is installed here.
    ],
)
def test_an_installed_package_is_a_library_with_or_without_its_prefix(name):
    assert author(name) is Author.LIBRARY


@pytest.mark.parametrize(
    "name",
    [
        "torch/nn/modules/module.py(1750): _call_impl",
        "/env/lib/python3.11/site-packages/torch/serialization.py(9): save",
        "/src/pytorch/torch/autograd/graph.py(9): run",
        "threading.py(323): wait",
        "/usr/lib/python3.12/contextlib.py(132): __enter__",
        "/tmp/torchinductor_me/ab/cab.py(40): call",
        "<frozen importlib._bootstrap>(1): _find",
        "<built-in function linear>",
        "nn.Module: Linear_0",
        "et_engine/recording/automatic.py(93): counted",
    ],
)
def test_pytorch_python_and_generated_code_are_not(name):
    assert author(name) is Author.PLUMBING


def test_a_path_may_hold_brackets():
    assert location("old (2)/net.py(12): forward") == ("old (2)/net.py", 12, "forward")


def test_a_module_is_charged_its_own_time_and_that_of_its_backward_ops():
    assert table(trace_of(*training()), "module") == {
        "Linear_1": (1, 150 + 90, 150 + 90, 200 + 400, 600),
        "Net_0": (1, 400 - 100 - 150 + 20, 400 + 90 + 20 + 60, 5, 805),
        "Linear_0": (1, 100 + 60, 100 + 60, 70 + 130, 200),
        # The step less the model, and less its wait for the three ops that modules are charged.
        "(outside any module)": (1, 1000 - 400 - 170, 430, 0, 0),
    }


def test_a_line_is_charged_the_pytorch_frames_beneath_it_and_no_time_counts_twice():
    assert table(trace_of(*training()), "source") == {
        "src/model.py(4): forward": (1, 380 + 170, 550, 805, 805),
        "train.py(10): step": (1, 1000 - 550, 1000, 0, 805),
    }


def test_the_calls_of_a_module_are_its_frames_and_its_backward_ops():
    trace = trace_of(*training())
    starts = trace.frame(calls_of(trace, Scope(), "module", "Linear_1"))["start_ns"]
    assert starts.to_list() == [300, 610]


def test_kernels_know_their_module_path_and_line_in_both_passes():
    trace = trace_of(*training())
    ids = trace.nodes.filter(kind="kernel").sort("start_ns")["id"].to_numpy()
    found = origins(trace, ids)
    paths = ["Net_0/Linear_0", "Net_0", "Net_0/Linear_1", "Net_0/Linear_1", "Net_0/Linear_0"]
    assert found["module_path"].to_list() == paths
    assert set(found["line"]) == {"model.py:4"}
    assert [origin_of(trace, node).module_path for node in ids.tolist()] == paths


def test_a_backward_op_with_no_forward_op_belongs_to_whoever_called_backward():
    trace = trace_of(*training())
    node = trace.nodes.filter(start_ns=810)["id"].item()
    assert origins(trace, [node]).select("module", "source").row(0) == (None, "train.py(10): step")


def test_a_recursive_function_counts_once_in_its_total():
    name = "walk.py(1): walk"
    trace = trace_of(frame(name, 0, 100), frame(name, 10, 50), op("aten::add", 20, 5))
    assert table(trace, "source") == {name: (2, 100, 100, 0, 0)}


def test_a_loop_that_began_in_an_earlier_step_still_owns_the_later_ones():
    trace = trace_of(
        step(1, 0, 100),
        frame("train.py(5): loop", 50, 500),
        step(2, 100, 100),
        op("aten::mm", 120, 30),
    )
    assert origins(trace, [id_of(trace, "aten::mm")])["line"].item() == "train.py:5"
    assert table(trace, "source", step=2)["train.py(5): loop"][1] == 100


def test_a_frame_on_another_thread_owns_nothing_here():
    trace = trace_of(frame("load.py(1): load", 0, 100, tid=5), op("aten::mm", 20, 30, tid=6))
    assert table(trace, "source")["(outside your code)"][:2] == (1, 30)


def test_a_kernel_with_no_launch_has_a_row_of_its_own_and_it_comes_last():
    trace = trace_of(frame("a.py(1): f", 0, 10), kernel("stray", 0, 900, 77))
    rows = hotspots(trace, Scope(), "source", "device").select("name", "device_ns").rows()
    assert rows == [("a.py(1): f", 0), ("(launch not recorded)", 900)]


def test_a_module_that_checkpointing_runs_again_keeps_its_path():
    trace = trace_of(
        module("Net_0", 0, 100),
        module("Block_0", 10, 30),
        module("Head_0", 50, 30),
        forward("aten::mul", 60, 10, 1),
        backward("MulBackward0", 200, 100, 1),
        module("Block_0", 210, 30, tid=AUTOGRAD),
        op("aten::again", 220, 10, tid=AUTOGRAD),
    )
    assert origin_of(trace, id_of(trace, "aten::again")).module_path == "Net_0/Block_0"


@pytest.mark.parametrize(
    ("by", "events", "reason"),
    [
        ("module", [annotation("a", 0, 5)], "with_stack=True"),
        ("module", [frame("a.py(1): f", 0, 5)], "No nn.Module was called"),
        ("source", [frame("torch/nn/functional.py(1): f", 0, 5)], "are in PyTorch"),
    ],
)
def test_a_trace_without_such_frames_says_why(by, events, reason):
    result = run("hotspots", saved(kineto_text(*events)), "--by", by)
    assert result.exit_code == 2
    assert reason in result.stderr


@pytest.mark.parametrize("by", ["module", "source"])
def test_the_rows_of_the_sample_add_up_to_its_step(samples, by):
    path = samples / "cpu.kineto.json.gz"
    length = next(e["dur"] for e in raw_events(path) if e["name"] == "ProfilerStep#2")
    assert hotspots(open_rank(path), Scope(step=2), by)["self_ns"].sum() == length


@pytest.mark.parametrize("name", ["h100_qwen", "mi300_resnet_train"])
@pytest.mark.parametrize("by", ["module", "source"])
def test_every_gpu_event_of_a_public_trace_is_in_exactly_one_row(shared, name, by):
    path = shared / f"traces/tracelens/{name}.json.gz"
    work = ("kernel", "gpu_memcpy", "gpu_memset")
    total = sum(e["dur"] for e in raw_events(path) if e.get("cat") in work)
    assert hotspots(open_rank(path), Scope(), by)["device_ns"].sum() == total
