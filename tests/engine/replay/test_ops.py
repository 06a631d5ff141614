"""What runs, on which inputs, and what is said of the rest."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import et_engine
from et_engine import NotRecorded, Scope, TraceError
from et_engine.job.opening import open_job
from et_engine.replay import selection
from et_engine.replay.arguments import calls_at
from et_engine.replay.plan import draft, plan
from et_engine.replay.protocol import Settings
from tests.build import id_of, kernel, kineto_text, launch, op, open_rank, saved, step, tensor
from tests.engine.replay.ets import call, et, outcomes

MM = {"Input Dims": [[8, 4], [4, 2]], "Input type": ["float", "float"]}


def on_gpu(id, shape, **more):
    return tensor(id, shape, device="cuda:0", **more)


@pytest.mark.parametrize("files", [[0, 1], [0], [1]], ids=["linked", "kineto", "et"])
def test_a_whole_training_step_runs_from_either_file(replay, pair, files):
    run = replay(*(pair[at] for at in files), scope=Scope(step=2))
    names = {op.name for op in run.calls}
    assert {"aten::linear", "aten::gelu_backward", "aten::_foreach_add_"} <= names
    assert "aten::addmm" not in names  # It runs by itself, within linear.
    assert run.ops.ran == run.ops.selected
    assert run.ops.shape_mismatches == 0
    assert (run.ops.shapes_checked > 0) == (1 in files)
    assert (run.ratio is not None) == (0 in files)


@pytest.mark.parametrize("spell", [float, str])
def test_shapes_that_a_tool_rewrote_still_run(replay, spell):
    dims = [[spell(size) for size in shape] for shape in MM["Input Dims"]]
    run = replay(saved(kineto_text(op("aten::mm", 0, 1000, **MM | {"Input Dims": dims}))))
    assert outcomes(run) == [("mm", "ran")]


def test_the_very_instance_is_replayed_and_not_the_first_of_its_name(replay):
    trace = open_rank(
        et(
            call("aten::relu", tensor(1, [2]), out=[tensor(2, [2])]),
            call("aten::relu", tensor(3, [5]), out=[tensor(4, [5])]),
        )
    )
    run = replay(selection.of_nodes(trace, [id_of(trace, "aten::relu", 1)]))
    assert [(op.source_id, op.shapes_match) for op in run.calls] == [(101, True)]


@pytest.fixture(scope="module")
def gpu_job():
    """The second product's kernel ends the step. The first hides behind the host's work."""
    events = [
        step(1, 0, 1000),
        *(op("aten::mm", 10, 50, **MM), launch(20, 10, 1), kernel("gemm", 40, 30, 1)),
        *(op("aten::mm", 200, 50, **MM), launch(210, 10, 2), kernel("gemm", 230, 900, 2)),
        op("aten::relu", 400, 50, **{"Input Dims": [[8]], "Input type": ["float"]}),
    ]
    return open_job([saved(kineto_text(*events, deviceProperties=[{"name": "Big GPU"}]))])


@pytest.fixture(scope="module")
def gpu_trace(gpu_job):
    return gpu_job.trace()


def test_hotspots_kernels_and_the_critical_path_select_their_ops(replay, gpu_job):
    job, trace, scope = gpu_job, gpu_job.trace(), Scope(step=1)
    first, second = id_of(trace, "aten::mm"), id_of(trace, "aten::mm", 1)

    def nodes(chosen):
        return [op.node for op in replay(chosen).calls]

    assert nodes(selection.of_hotspot(job, scope, "op", "aten::mm")) == [first, second]
    assert nodes(selection.of_hotspot(job, scope, "kernel", "gemm")) == [first, second]
    assert nodes(selection.of_nodes(trace, [id_of(trace, "gemm", 1)])) == [second]
    assert nodes(selection.of_critical_path(trace, scope)) == [first, second]  # Not the relu.


def test_times_of_another_device_stand_beside_ours_with_no_ratio(replay, gpu_trace):
    run = replay(selection.of_scope(gpu_trace, Scope()), iterations=3)
    assert [op.recorded_ns for op in run.calls] == [30, 900, 0]
    assert all(op.median_ns > 0 and op.spread_ns is not None for op in run.calls)
    assert len(run.samples_ns) == 3
    assert (run.ratio, run.comparable, run.rows["ratio"].count()) == (None, False, 0)
    assert "Recorded on Big GPU and replayed on the CPU" in run.notes[0]


def test_the_recorded_device_is_the_one_that_ran_the_kernels(replay):
    events = op("aten::mm", 10, 50, **MM), launch(20, 10, 1), kernel("gemm", 40, 30, 1, device=1)
    devices = [{"id": 0, "name": "Idle GPU"}, {"id": 1, "name": "Busy GPU"}]
    run = replay(saved(kineto_text(*events, deviceProperties=devices)))
    assert "Recorded on Busy GPU and replayed on the CPU" in run.notes[0]


def test_a_failure_and_a_wrong_shape_do_not_stop_the_ops_after_them(replay):
    run = replay(
        et(
            call("aten::mm", tensor(1, [2, 3]), tensor(2, [4, 5]), out=[tensor(3, [2, 5])]),
            call("aten::relu", tensor(3, [2, 5]), out=[tensor(4, [9])]),
            call("aten::no_such_op", tensor(4, [9]), out=[tensor(5, [9])]),
            call("aten::tanh", tensor(5, [9]), out=[tensor(6, [9])]),
        )
    )
    assert [(op.status, op.shapes_match) for op in run.calls] == [
        *(("failed", None), ("ran", False), ("skipped", None), ("ran", True))
    ]
    assert "cannot be multiplied" in run.calls[0].reason
    assert "[2, 5], where [9] was recorded" in run.calls[1].reason
    assert (run.ops.ran, run.ops.failed, run.ops.skipped, run.ops.shape_mismatches) == (2, 1, 1, 1)


def test_vendor_ops_run_through_portable_ones_in_a_script_too(replay, tmp_path):
    image, weight, scale = on_gpu(1, [2, 3, 8, 8]), on_gpu(2, [4, 3, 3, 3]), on_gpu(4, [4])
    mapped, heads = on_gpu(3, [2, 4, 4, 4]), on_gpu(9, [1, 2, 16, 8])
    padding, stride = [1, 1], [2, 2]
    run = replay(
        et(
            call(
                "aten::cudnn_convolution",
                *(image, weight, padding, stride, [1, 1], 1, False, False, True),
                out=[mapped],
            ),
            call(
                "aten::cudnn_batch_norm_backward",
                *(mapped, mapped, *[scale] * 5, 1e-5, on_gpu(5, [0], dtype="unsigned char")),
                out=[on_gpu(6, [2, 4, 4, 4]), on_gpu(7, [4]), on_gpu(8, [4])],
            ),
            call(
                "aten::_scaled_dot_product_efficient_attention",
                *(heads, heads, heads, None, True, 0.0, True, None),
                out=[on_gpu(10, [1, 2, 16, 8])],
            ),
        ),
        export=tmp_path / "repro.py",
    )
    assert [(op.status, op.shapes_match) for op in run.calls] == [("substituted", True)] * 3
    assert subprocess.check_output([sys.executable, tmp_path / "repro.py"]).startswith(b"median")
    assert run.calls[0].reason == "ran as convolution"


def test_made_up_indices_are_valid(replay, record):
    table, scores = torch.randn(5, 3, requires_grad=True), torch.randn(40, 3)
    rows, classes, starts = torch.randint(5, (40,)), torch.randint(3, (40,)), torch.tensor([0, 9])
    image = torch.randn(1, 1, 4, 4, requires_grad=True)

    def work():
        loss = F.embedding(rows, table).sum() + F.embedding_bag(rows, table, starts).sum()
        loss += table[rows].sum() + table.index_select(0, rows).sum() + F.max_pool2d(image, 2).sum()
        (loss + F.cross_entropy(scores, classes)).backward()
        scores.gather(1, classes.view(-1, 1))

    run = replay(*record(work))
    assert [(op.name, op.reason) for op in run.calls if op.status != "ran"] == []
    assert run.ops.shape_mismatches == 0


def test_indices_that_the_recording_saved_are_used(record):
    table, rows = torch.randn(100, 3), torch.tensor([[97, 3], [3, 41]])
    job = open_job(record(lambda: F.embedding(rows, table), indices=True))
    chosen = selection.of_job(job, Scope()).within(job)
    work = plan(draft(chosen.shares[0], Settings(), [], chosen.files[0]))
    assert work.buffers[work.calls[0].args[1].buffer].data == [97, 3, 3, 41]


def test_long_lists_that_kineto_drops_are_rebuilt(replay, record, tmp_path):
    weights = [nn.Parameter(torch.ones(size)) for size in range(1, 41)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.Adam(weights, foreach=True)
    optimizer.step()
    kineto, _ = record(optimizer.step)
    run = replay(kineto, profile=tmp_path / "replay.json")
    assert run.ops.ran == run.ops.selected
    again = open_rank(tmp_path / "replay.json")
    updates = again.args(again.nodes.filter(name="aten::addcdiv_")["id"].to_list())
    assert [args["Input Dims"][0] for args in updates] == [[size] for size in range(1, 41)]


def test_an_old_trace_with_no_values_runs_on_guesses_or_says_what_it_lacks(replay):
    def old(name, start, dur, *inputs):
        types, dims = zip(*inputs, strict=True)
        return op(f"aten::{name}", start, dur, **{"Input type": types, "Input Dims": dims})

    x, row, number, blank = ("float", [2, 6]), ("float", [6]), ("Scalar", []), ("", [])
    events = [
        old("layer_norm", 0, 5, x, blank, row, row, number, number),
        old("softmax", 10, 5, x, number, blank),
        old("to", 20, 5, x, number, number, number, blank),
        old("copy_", 21, 2, ("double", [2, 6]), x, number),
        old("view", 30, 5, x, blank),
    ]
    run = replay(saved(kineto_text(*events)))
    assert [op.status for op in run.calls] == ["ran", "ran", "ran", "skipped"]
    assert run.calls[3].reason == "the trace does not hold its `size`"
    assert any(note.startswith("3 ops are approximate") for note in run.notes)


def test_autocast_replays_in_the_type_that_it_ran_in(replay, record, tmp_path):
    layer, x = nn.Linear(8, 8), torch.randn(4, 8)
    replay(*record(torch.autocast("cpu")(lambda: layer(x))), profile=tmp_path / "replay.json")
    assert input_types(tmp_path / "replay.json", "aten::addmm")[:3] == ["c10::BFloat16"] * 3


def test_dtype_changes_the_floats_alone_as_the_profile_of_the_replay_shows(replay, pair, tmp_path):
    profile = tmp_path / "replay.json.gz"
    run = replay(*pair, scope=Scope(step=2), dtype="bfloat16", profile=profile)
    assert (run.ops.ran, run.ops.substituted) == (run.ops.selected, 0)
    assert input_types(profile, "aten::embedding")[:2] == ["c10::BFloat16", "long int"]


def test_an_op_that_lacks_the_dtype_runs_in_its_own_and_says_so(replay, record):
    x = torch.randn(8)
    (op,) = replay(*record(lambda: torch.fft.rfft(x)), dtype="bfloat16").calls
    assert (op.status, op.reason) == (
        "substituted",
        "ran in its recorded types, as it fails in bfloat16",
    )


def input_types(path, name):
    trace = open_rank(path)
    return trace.args([id_of(trace, name)])[0]["Input type"]


def test_an_exported_script_runs_with_torch_alone(replay, pair, tmp_path):
    script = tmp_path / "repro.py"
    replay(*pair, scope=Scope(step=2), export=script)
    assert "et_engine" not in script.read_text()
    assert "aten.linear.default(" in script.read_text()
    done = subprocess.run([sys.executable, "-I", script], capture_output=True, text=True)
    assert done.stdout.startswith("median "), done.stderr


def test_a_trace_without_shapes_says_how_to_record_them(replay):
    with pytest.raises(NotRecorded, match="record_shapes=True"):
        replay(saved(kineto_text(op("aten::mm", 0, 10))))


def test_a_selection_without_ops_is_refused(replay):
    with pytest.raises(TraceError, match="no ops to replay"):
        replay(saved(kineto_text(step(1, 0, 10))))


def test_ops_run_with_the_shapes_that_were_timed(replay, tmp_path):
    inputs = [torch.ones(size) for size in (1, 2, 3)]
    with et_engine.Recorder(tmp_path, steps=1, skip=1) as recorder:
        for x in inputs:
            for _ in range(20):
                x.neg()
            recorder.step()
    run = replay(*recorder.paths)
    assert None not in {op.recorded_ns for op in run.calls}
    trace = open_rank(*recorder.paths)
    calls = calls_at(trace, [op.node for op in run.calls])
    assert [call.args[0].shape for call in calls] == [[2]] * 20
    assert outcomes(run) == [("neg", "ran")] * 20
