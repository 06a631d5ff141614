"""Advice asks for nothing that the program does already, or that its device cannot do."""

import pytest

from et_engine.analysis.findings import diagnose
from et_engine.analysis.findings.rules.peak import _for_product
from et_engine.model.scope import Scope
from tests.build import open_rank
from tests.engine.analysis.findings.programs import H100, annotation, launched, op, trace_of

V100 = [{"id": 0, "name": "Tesla V100-SXM2-16GB", "computeMajor": 7}]
A100 = [{"id": 0, "name": "NVIDIA A100-SXM4-80GB", "computeMajor": 8, "totalGlobalMem": 79 << 30}]
WORKERS = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def advice_on(trace):
    found = diagnose(trace, Scope())
    return " ".join([found.verdict.advice, *found.findings["suggestion"]])


@pytest.mark.parametrize(
    ("kernel", "devices", "offered"),
    [
        ("sm90_xmma_gemm_bf16bf16_bf16f32", H100, {"fp8"}),
        ("ampere_bf16_s16816gemm_bf16", A100, set()),
        ("cutlass_gemm_e4m3", H100, set()),
        ("cutlass_80_tensorop_tf32_gemm", A100, {"bfloat16"}),
        ("volta_sgemm_128x64_nn", V100, {"float16"}),
    ],
)
def test_only_the_next_precision_that_the_device_has_is_offered(kernel, devices, offered):
    advice = advice_on(trace_of(launched(kernel, 0, 5, 1000), deviceProperties=devices))
    assert {word for word in ("bfloat16", "float16", "fp8") if f" {word}" in advice} == offered


def test_fp8_is_not_offered_for_what_is_no_product():
    trace = trace_of(launched("batch_norm<BFloat16>", 0, 5, 1000), deviceProperties=H100)
    assert "fp8" not in diagnose(trace, Scope()).findings["suggestion"].item()


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ("bf16[15360,4096] bf16[4096,24576]", "Its sizes suit the GPU"),
        ("bf16[4096,1024] bf16[1024,50257]", "Pad 50,257 to a multiple of 64"),
        ("bf16[8,4096] bf16[4096,4096]", "A size of 8 is too small"),
    ],
)
def test_a_product_is_told_to_change_only_sizes_that_do_not_suit(shapes, words):
    assert words in _for_product(shapes)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_compiled_code_is_not_told_to_compile(is_compiled):
    name = "triton_poi_fused_add_0" if is_compiled else "add"
    events = [launched(name, at, at + 5, at + 7) for at in range(0, 2000, 100)]
    assert ("torch.compile" in advice_on(trace_of(*events))) != is_compiled


@pytest.mark.parametrize(("fetch", "keep_up"), [(900, True), (9000, False)])
def test_workers_that_keep_up_are_not_told_to_multiply(fetch, keep_up):
    trace = trace_of(annotation(WORKERS, 0, fetch), op("aten::mm", fetch, 10_000))
    assert (
        "Raise num_workers" in diagnose(trace, Scope()).findings["suggestion"].str.join()[0]
    ) != keep_up


def test_an_ascend_device_is_offered_no_cuda_graph(shared):
    assert "CUDA" not in advice_on(open_rank(shared / "traces/ascend/trace_view.json.gz"))


@pytest.mark.parametrize(("fetch", "also"), [(4800, "input-bound"), (3000, None)])
def test_a_near_tie_names_both_causes(fetch, also):
    trace = trace_of(annotation(WORKERS, 0, fetch), op("aten::mm", fetch, 10_000))
    verdict = diagnose(trace, Scope()).verdict
    assert (verdict.bound, verdict.also) == ("compute-bound", also)
    assert verdict.headline.startswith("Compute- and input-bound: " if also else "Compute-bound: ")
    assert ("Feed it faster" in verdict.advice) == bool(also)
