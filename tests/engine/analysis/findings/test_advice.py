"""Advice asks for nothing that the program does already, or that its device cannot do."""

import re

import pytest

from et_engine.analysis.findings import diagnose
from et_engine.analysis.findings.rules.peak import _for_product
from et_engine.model.scope import Scope
from tests.build import open_rank
from tests.engine.analysis.findings.programs import H100, annotation, launched, op, step, trace_of
from tests.engine.formats.nsys import exports

V100 = [{"id": 0, "name": "Tesla V100-SXM2-16GB", "computeMajor": 7}]
A100 = [{"id": 0, "name": "NVIDIA A100-SXM4-80GB", "computeMajor": 8, "totalGlobalMem": 79 << 30}]
MS = 1_000_000
OF_KINETO = re.compile(r"with_stack|ProfilerActivity|schedule\(")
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


def test_an_nsight_export_is_given_the_flags_of_nsys():
    calls = [exports.launched("gemm", at * MS, at, MS // 10) for at in (1, 20)]
    rows = [exports.call("cudaFree_v3020", 30 * MS, 230 * MS, 99), *calls[0], *calls[1]]
    advice = advice_on(open_rank(exports.export(*rows)))
    assert "Add --pytorch=autograd-nvtx" in advice
    assert "--capture-range=cudaProfilerApi" in advice
    assert not OF_KINETO.search(advice)


@pytest.mark.parametrize("name", ["a100_nvtx", "mnist_emit_nvtx", "no_cuda_tables", "windows_ada"])
def test_no_public_export_is_given_an_option_of_kineto(shared, name):
    assert not OF_KINETO.search(advice_on(open_rank(shared / f"nsys/{name}.sqlite.gz")))


@pytest.mark.parametrize(("memory", "is_told_to_pin"), [("Pinned", False), ("Pageable", True)])
def test_copies_from_pinned_memory_are_not_told_to_pin(memory, is_told_to_pin):
    name = f"Memcpy HtoD ({memory} -> Device)"
    trace = trace_of(launched(name, 0, 5, 9000, by="cudaMemcpyAsync", category="gpu_memcpy"))
    verdict = diagnose(trace, Scope()).verdict
    assert verdict.headline.startswith("Input-bound: copies to the GPU take")
    assert ("copy less, from pinned memory" in verdict.advice) == is_told_to_pin
    assert ("pinned memory already" in verdict.advice) != is_told_to_pin
    assert "workers" not in advice_on(trace)


def test_a_graph_that_was_recorded_whole_is_told_how_to_see_its_kernels():
    advice = advice_on(trace_of(launched("CUDA graph 4", 0, 5, 9000, by="cudaGraphLaunch")))
    assert advice.count("--cuda-graph-trace=node") == 2
    assert "fusion" not in advice


@pytest.mark.parametrize(("earlier", "is_start_up"), [("gemm", False), ("relu", True)])
def test_a_slow_launch_of_a_kernel_that_has_run_is_no_start_up(earlier, is_start_up):
    trace = trace_of(launched(earlier, 0, 5, 50), launched("gemm", 100, 6000, 6050, returns=6000))
    assert ("start_up" in diagnose(trace, Scope()).findings["rule"]) == is_start_up


def test_one_slow_op_is_not_told_to_launch_less():
    trace = trace_of(
        op("aten::ones", 0, 5000), op("aten::empty", 10, 4990), launched("fill", 5000, 5005, 5010)
    )
    assert "long stretches" in diagnose(trace, Scope()).verdict.advice


@pytest.mark.parametrize("waits", [True, False])
def test_a_slow_step_that_waits_for_the_loader_says_so(waits):
    events, at = [], 0
    for number in range(1, 8):
        extra = 20_000 if number == 5 else 0
        ready, end = at + 3000 + (extra if waits else 0), at + 10_000 + extra
        events += [
            step(number, at, end),
            annotation(WORKERS, at, ready),
            op("aten::mm", ready, end),
        ]
        at = end
    row = diagnose(trace_of(*events), Scope()).findings.filter(rule="slow_step")
    assert ("data loader" in row["suggestion"].item()) == waits


@pytest.mark.parametrize("wrapper", ["DistributedDataParallel.forward", "forward"])
def test_ddp_is_not_told_to_overlap_by_hand(wrapper):
    trace = trace_of(annotation(wrapper, 0, 10), launched("ncclKernel_AllReduce", 20, 25, 9000))
    assert ("async_op" in advice_on(trace)) == (wrapper == "forward")
    assert ("bucket_cap_mb" in advice_on(trace)) != (wrapper == "forward")


@pytest.mark.parametrize(
    ("header", "is_asked"),
    [
        ({"deviceProperties": []}, False),
        ({"deviceProperties": H100}, True),
        ({"distributedInfo": {"backend": "nccl"}}, True),
    ],
)
def test_gpu_events_are_asked_for_only_where_there_is_a_gpu(header, is_asked):
    advice = advice_on(trace_of(op("aten::mm", 0, 1000), **header))
    assert ("ProfilerActivity.CUDA" in advice) == is_asked


def test_another_accelerator_is_not_called_a_gpu(shared):
    found = diagnose(open_rank(shared / "traces/ascend/trace_view.json.gz"), Scope())
    assert "Runs of tiny kernels leave the device idle" in found.findings["title"]
