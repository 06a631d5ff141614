"""What a trace does not state outright: a copy's direction, TF32, and another torch's arguments."""

from types import SimpleNamespace

import pytest
import torch

from et_engine import Scope
from et_engine.replay import selection
from et_engine.replay.plan import draft, plan
from et_engine.replay.protocol import Call, Outcome, Probe, Result, Settings, Tensor
from et_engine.replay.recorded import how_recorded
from et_engine.replay.report import assemble
from et_engine.replay.worker import machine, versions
from et_engine.replay.worker.binding import bind
from et_engine.replay.worker.inputs import Inputs
from et_engine.replay.worker.substitutes import flash_attention
from tests.build import kernel, launch, op, tensor, trace_of
from tests.engine.replay.ets import call, et

GPU = torch.device("cuda", 0)
TO_DEVICE = ["", "6", "0", "", "", "True", "False", ""]
TO_DEVICE_AND_TYPE = ["", "", "5", "False", "False", ""]


def chosen_from(*events):
    trace = trace_of(*events, deviceProperties=[{"id": 0, "name": "Big GPU"}])
    return selection.of_scope(trace, Scope())


def ends_of(name, values, device_work):
    """Where a copy's first tensor is made, and the device or the tensor that it is given next."""
    tensors = 2 if name == "aten::copy_" else 1
    types = ["float"] * tensors + ["Scalar" if value else "" for value in values[tensors:]]
    dims = [[4, 4]] * tensors + [[]] * (len(values) - tensors)
    args = {"Input type": types, "Input Dims": dims, "Concrete Inputs": values}
    category = "gpu_memcpy" if device_work.startswith("Memcpy") else "kernel"
    events = op(name, 0, 50, **args), launch(10, 5, 1)
    chosen = chosen_from(*events, kernel(device_work, 20, 90, 1, category=category))
    work = plan(draft(chosen.shares[0], Settings(), [], []))
    inputs, values = Inputs(work.buffers, GPU), bind(work.calls[0], GPU, None).values
    first, *rest = (work.buffers[each.buffer] for each in work.calls[0].args[:tensors])
    second = inputs.device_of(rest[0]) if rest else values["device"]
    return inputs.device_of(first).type, second.type, inputs.is_pinned(first)


@pytest.mark.parametrize("values", [TO_DEVICE, TO_DEVICE_AND_TYPE])
@pytest.mark.parametrize(
    ("device_work", "ends"),
    [
        ("Memcpy HtoD (Pinned -> Device)", ("cpu", "cuda", True)),
        ("Memcpy HtoD (Pageable -> Device)", ("cpu", "cuda", False)),
        ("Memcpy DtoH (Device -> Pinned)", ("cuda", "cpu", False)),
        ("cast_kernel", ("cuda", "cuda", False)),
    ],
)
def test_to_goes_the_way_that_its_copy_went(values, device_work, ends):
    assert ends_of("aten::to", values, device_work) == ends


def test_copy_has_its_target_first():
    ends = ends_of("aten::copy_", ["", "", "False"], "Memcpy DtoH (Device -> Pinned)")
    assert ends == ("cpu", "cuda", True)


@pytest.fixture
def on_big_gpu(monkeypatch):
    """The run of a product and a convolution with these kernels, and torch's flags during it."""
    flags = SimpleNamespace(cuda=SimpleNamespace(matmul=SimpleNamespace()), cudnn=SimpleNamespace())
    gpu = SimpleNamespace(
        device_count=lambda: 1,
        set_device=lambda device: None,
        get_device_name=lambda: "Big GPU",
        mem_get_info=lambda: (1 << 30, 1 << 30),
    )
    monkeypatch.setattr(torch, "backends", flags)
    monkeypatch.setattr(torch, "cuda", gpu)

    def run(product, convolution, tf32=None):
        args = {"Input type": ["float"] * 2, "Input Dims": [[4, 4]] * 2}
        chosen = chosen_from(
            *(op("aten::mm", 0, 50, **args), launch(10, 5, 1), kernel(product, 20, 9, 1)),
            *(op("aten::conv2d", 60, 50, **args), launch(70, 5, 2), kernel(convolution, 80, 9, 2)),
        )
        settings = Settings(tf32=tf32, threads=torch.get_num_threads())
        drafts = [draft(chosen.shares[0], settings, [], [])]
        recorded = how_recorded(drafts)
        environment = machine.configure(Probe(settings, recorded))
        result = Result([Outcome("ran", samples_ns=[9])] * 2, [18])
        done = assemble(chosen, drafts, [result], settings, recorded, environment, 0)
        return done, (flags.cuda.matmul.allow_tf32, flags.cudnn.allow_tf32)

    return run


@pytest.mark.parametrize(
    ("product", "convolution", "allowed"),
    [
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_nn", "implicit_convolve_sgemm", (True, False)),
        ("cutlass_80_tensorop_s1688gemm_64x64_16x6_nn", "sm80_xmma_fprop_tf32f32", (True, True)),
        ("ampere_sgemm_128x64_nn", "sm80_xmma_fprop_tf32f32", (False, True)),
        ("cutlass_75_tensorop_s1688gemm_f16_64x64", "scudnn_128x64_relu", (False, False)),
    ],
)
def test_tf32_is_allowed_where_the_recording_used_it(on_big_gpu, product, convolution, allowed):
    run, flags = on_big_gpu(product, convolution)
    assert (flags, run.comparable) == (allowed, True)


def test_another_tf32_setting_does_not_compare(on_big_gpu):
    run, flags = on_big_gpu("gemm_tf32f32", "fprop_tf32f32", tf32=False)
    assert (flags, run.comparable) == ((False, False), False)
    assert "recorded with TF32 and replayed without" in run.notes[0]


@pytest.mark.parametrize(("code", "name"), [(25, "e5m2fnuz"), (26, "e4m3fnuz")])
def test_a_cast_to_a_fnuz_type_runs(replay, code, name):
    out = tensor(2, [4], dtype=f"c10::Float8_{name}", itemsize=1)
    trace = et(call("aten::to.dtype", tensor(1, [4]), code, False, False, None, out=[out]))
    assert replay(trace).ops.ran == 1
    cast = Call(0, "aten::to", "dtype", [Tensor("float32", [4]), code])
    assert bind(cast, GPU, None).values["dtype"] == getattr(torch, f"float8_{name}")


def test_scaled_mm_is_given_its_arguments_in_the_order_of_this_torch(monkeypatch):
    a, b, scale_a, scale_b, bias = (Tensor("float32", [n]) for n in range(5))
    old = [a, b, bias, 15, scale_a, scale_b, None, True]
    new = [a, b, scale_a, scale_b, bias, None, 15, True]

    def given(args):
        return versions.adapted(Call(0, "aten::_scaled_mm", "", args)).args

    assert given(old) == given(new) == new
    names = "self mat2 bias out_dtype scale_a scale_b scale_result use_fast_accum"
    monkeypatch.setattr(versions, "_parameters", lambda name: names.split())
    assert given(old) == given(new) == old


def test_attention_runs_with_or_without_enable_gqa(monkeypatch):
    query = Tensor("float32", [1, 2, 3, 4])
    old = Call(0, "aten::scaled_dot_product_attention", None, [query] * 4 + [0.0, True, 0.5])
    new = versions.adapted(old)
    assert bind(new, GPU, None).values["enable_gqa"] is False
    monkeypatch.setattr(versions, "_parameters", lambda name: ["query", "scale"])
    assert versions.adapted(new).args == old.args


def test_the_stand_in_for_flash_attention_shares_key_heads():
    query, key, value = torch.randn(1, 5, 4, 8), torch.randn(1, 5, 2, 8), torch.randn(1, 5, 2, 8)
    heads_first = (each.transpose(1, 2) for each in (query, key, value))
    wanted = torch.nn.functional.scaled_dot_product_attention(*heads_first, enable_gqa=True)
    torch.testing.assert_close(flash_attention(query, key, value, False)[0], wanted.transpose(1, 2))
