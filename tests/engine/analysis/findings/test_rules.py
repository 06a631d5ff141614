"""Each rule on a trace where it must fire, and on a near miss. Times are microseconds."""

import pytest

from et_engine import load
from et_engine.analysis.findings import findings
from et_engine.analysis.findings.rules import peak
from et_engine.model.scope import Scope
from tests.engine.analysis.findings.programs import (
    H100,
    US,
    annotation,
    call,
    frame,
    launched,
    op,
    step,
    trace_of,
    with_item,
)


def row_of(rule, trace, **scope):
    rows = findings(trace, Scope(**scope)).filter(rule=rule).rows(named=True)
    assert len(rows) <= 1
    return rows[0] if rows else None


def found(rule, trace, **scope):
    """The rule's cost in µs and the name of its node, or None."""
    row = row_of(rule, trace, **scope)
    return row and (row["cost_ns"] / US, trace.name(row["node"]))


def test_a_sync_costs_the_host_time_that_it_exposes():
    # From the kernel's end at 1010 to the next launch's end at 1510.
    assert found("blocking_sync", with_item()) == (500, "aten::item")
    assert "Keep the value on the GPU" in row_of("blocking_sync", with_item())["suggestion"]


def test_a_sync_on_an_idle_gpu_holds_nothing_up():
    assert found("blocking_sync", with_item(kernel_ends=14)) is None


def test_a_sync_costs_no_more_than_it_waited():
    assert found("blocking_sync", with_item(kernel_ends=120)) == (100, "aten::item")


def test_the_sync_that_ends_a_profile_is_no_finding():
    trace = trace_of(
        launched("gemm", 0, 10, 1000),
        call("cudaDeviceSynchronize", 20, 1010),
        op("aten::empty", 1100, 1500),
    )
    assert found("blocking_sync", trace) is None


def test_a_copy_to_the_cpu_is_a_sync():
    trace = trace_of(
        launched("gemm", 0, 10, 1000),
        op("aten::to", 15, 1030),
        launched(
            "Memcpy DtoH", 20, 1005, 1015, by="cudaMemcpyAsync", returns=1020, category="gpu_memcpy"
        ),
        launched("relu", 1310, 1320, 2000),
    )
    assert found("blocking_sync", trace) == (1315 - 1015, "aten::to")


FETCH = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


@pytest.mark.parametrize("name", [FETCH, "## data loading ##", "get_batch"])
def test_a_fetch_counts_only_while_the_gpu_waits_for_it(name):
    def loop(first_ends):
        return trace_of(
            launched("gemm", 0, 10, first_ends),
            annotation(name, 100, 900),
            launched("gemm", 900, max(910, first_ends), 3000),
        )

    assert found("data_loader", loop(first_ends=50)) == (800, name)
    assert found("data_loader", loop(first_ends=2000)) is None


def test_tiny_kernels_cost_the_gaps_between_them():
    def run(count, length):
        return trace_of(
            *(launched("add", t, t + 6, t + 6 + length) for t in range(0, count * 50, 50))
        )

    assert found("tiny_kernels", run(12, length=4)) == (11 * 46, "add")
    assert found("tiny_kernels", run(9, length=4)) is None
    assert found("tiny_kernels", run(12, length=40)) is None


def test_a_pageable_copy_is_found_and_a_pinned_one_is_not():
    def upload(memory):
        name = f"Memcpy HtoD ({memory} -> Device)"
        copy = launched(name, 0, 10, 410, by="cudaMemcpyAsync", category="gpu_memcpy", bytes=2048)
        return trace_of(op("aten::to", 0, 8), copy, launched("gemm", 20, 415, 1000))

    assert found("pageable_copy", upload("Pageable")) == (5 + 400, "aten::to")
    assert "2.00 KiB" in row_of("pageable_copy", upload("Pageable"))["evidence"]
    assert found("pageable_copy", upload("Pinned")) is None


def test_allocator_calls_count_only_inside_a_step():
    def allocating(at):
        work = launched("gemm", 1500, 1510, 1900)
        return trace_of(step(1, 1000, 2000), call("cudaMalloc", at, at + 300), work)

    assert found("allocator", allocating(1100)) == (300, "cudaMalloc")
    assert found("allocator", allocating(100)) is None


def test_a_collective_costs_what_compute_does_not_hide():
    def reducing(compute_ends):
        return trace_of(
            launched("gemm", 0, 10, compute_ends),
            launched("ncclDevKernel_AllReduce", 10, 20, 1000, stream=20),
        )

    assert found("exposed_collective", reducing(400)) == (600, "ncclDevKernel_AllReduce")
    assert found("exposed_collective", reducing(999)) is None


def test_gloo_costs_the_time_in_which_no_op_runs():
    def reducing(op_ends):
        return trace_of(
            step(1, 0, 10_000),
            op("aten::mm", 0, op_ends),
            annotation("gloo:all_reduce", 1000, 9000, tid=2),
            op("aten::add", 9000, 10_000),
        )

    assert found("exposed_collective", reducing(3000)) == (6000, "gloo:all_reduce")
    assert found("between_ops", reducing(3000)) is None  # The same wait is not told twice.
    assert found("exposed_collective", reducing(9000)) is None


def test_the_straggler_is_named_from_either_rank(samples):
    both = load(samples / "ddp")
    waiting, late = (
        both.findings(Scope(rank=rank)).filter(rule="straggler").row(0, named=True)
        for rank in (0, 1)
    )
    assert (waiting["title"][:6], late["title"][:9]) == ("Rank 1", "This rank")
    assert both.nodes["rank"][waiting["node"]] == 1
    assert "straggler" not in load(samples / "ddp" / "rank-0.kineto.json.gz").findings()["rule"]


def test_compilation_is_found_and_compiled_code_is_not():
    def running(name):
        return trace_of(
            annotation(name, 0, 5000), op("aten::mm", 100, 200), op("aten::mm", 5000, 6000)
        )

    name = "_compile.compile_inner (dynamo_timed)"
    assert found("compilation", running(name)) == (5000, name)
    assert found("compilation", running("Torch-Compiled Region: 0/0")) is None


def test_a_graph_break_costs_the_time_outside_the_graphs():
    def regions(first_ends):
        return trace_of(
            op("Torch-Compiled Region: 0/0", 0, first_ends),
            op("CompiledFunction", 100, 300),
            op("Torch-Compiled Region: 1/0", 500, 1000),
            op("CompiledFunction", 600, 900),
        )

    assert found("graph_break", regions(1000)) == (1000 - 200 - 300, "Torch-Compiled Region: 0/0")
    assert found("graph_break", regions(400)) is None  # Two calls, one after the other.


@pytest.mark.parametrize(
    ("kernel", "major", "advice"),
    [
        ("ampere_sgemm_128x64_nn", 8, "TF32, or"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_stage3_ffma", 9, "TF32, or"),
        ("volta_sgemm_128x64_nn", 7, "has no TF32"),
        ("maxwell_sgemm_128x64_nn", 6, None),
        ("cutlass_80_tensorop_s1688gemm_128x128_32x3_nn_align4", 8, None),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32", 9, None),
        ("ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn", 8, None),
    ],
)
def test_fp32_products_are_found_where_tensor_cores_could_run_them(kernel, major, advice):
    trace = trace_of(
        op("aten::mm", 0, 8),
        launched(kernel, 1, 10, 910),
        deviceProperties=[{"id": 0, "computeMajor": major}],
    )
    assert found("fp32_matmul", trace) == (advice and (900, "aten::mm"))
    assert advice is None or advice in row_of("fp32_matmul", trace)["suggestion"]


def test_fp32_products_are_judged_by_the_gpu_that_ran_them():
    trace = trace_of(
        op("aten::mm", 0, 8),
        launched("sgemm_128x64", 1, 10, 910),  # On device 0.
        deviceProperties=[{"id": 1, "computeMajor": 6}, {"id": 0, "computeMajor": 8}],
    )
    assert found("fp32_matmul", trace) == (900, "aten::mm")


def test_an_optimizer_that_loops_is_found_and_a_batched_one_is_not():
    def optimizer(*around, launches=True):
        times = range(20, 820, 40)
        return trace_of(
            annotation("Optimizer.step#Adam.step", 0, 1000),
            *around,
            *(op("aten::add_", t, t + 20) for t in times),
            *(launched("add", t + 5, t + 15, t + 20) for t in (times if launches else [900])),
        )

    assert found("optimizer_loop", optimizer()) == (1000, "Optimizer.step#Adam.step")
    assert found("optimizer_loop", optimizer(op("aten::_foreach_add_", 10, 900))) is None
    assert found("optimizer_loop", optimizer(launches=False)) is None  # It only counts steps.


def steps_of(*lengths):
    events, start = [], 0
    for number, length in enumerate(lengths, 1):
        events += [step(number, start, start + length), op("aten::mm", start, start + length)]
        start += length
    return trace_of(*events)


def test_a_long_first_step_is_warm_up():
    trace = steps_of(900, 100, 110, 120)
    assert found("warm_up", trace) == found("warm_up", trace, step=1) == (790, "ProfilerStep#1")
    assert found("warm_up", trace, step=2) is None
    assert found("slow_step", trace) is None
    assert found("warm_up", steps_of(130, 100, 110, 120)) is None


def test_a_long_later_step_is_an_outlier():
    trace = steps_of(100, 100, 400, 100, 100)
    assert found("slow_step", trace) == found("slow_step", trace, step=3) == (300, "ProfilerStep#3")
    assert found("slow_step", trace, step=2) is None
    assert found("warm_up", trace) is None
    assert found("slow_step", steps_of(100, 100, 105, 100, 100)) is None


def test_a_slow_launch_is_start_up_unless_the_gpu_is_at_work():
    def loading(first_ends):
        return trace_of(
            launched("gemm", 0, 10, first_ends),
            launched("relu", 100, 8110, 8120, returns=8100),
        )

    assert found("start_up", loading(first_ends=50)) == (8000, "cudaLaunchKernel")
    assert found("start_up", loading(first_ends=8000)) is None  # A full queue blocks a launch.


def test_a_long_wait_of_queued_work_is_unexplained_unless_another_stream_runs():
    late = launched("gemm", 10, 5015, 6000)
    assert found("unexplained_gap", trace_of(late)) == (5000, "gemm")
    assert found("unexplained_gap", trace_of(launched("other", 0, 8, 4900, stream=9), late)) is None


def test_slow_dispatch_is_found_while_the_gpu_waits_for_it():
    def eager(length):
        times = range(0, 6000, 100)
        starts = [max(t + 100, 100 + length * at) for at, t in enumerate(times)]
        return trace_of(
            *(op("aten::conv2d", t, t + 100) for t in times),
            *(launched("conv", t + 90, s, s + length) for t, s in zip(times, starts, strict=True)),
        )

    assert found("dispatch", eager(30)) == (6030 - 60 * 30, "aten::conv2d")
    assert found("dispatch", eager(150)) is None
    assert found("dispatch", eager(3)) is None  # `tiny_kernels` says it.


def test_a_pause_is_laid_to_the_function_that_it_is_in():
    def loop(*more):
        name = "train.py(9): log"
        return trace_of(op("aten::mm", 0, 1000), frame(name, 1000, 6000), *more)

    assert found("between_ops", loop()) == (5000, "train.py(9): log")
    assert (
        "begins at 1.00 ms and lasts 5.00 ms"
        in row_of("between_ops", loop(op("aten::mm", 6000, 7000)))["evidence"]
    )
    assert found("between_ops", loop(op("aten::mm", 1100, 5900))) is None


def test_the_profilers_own_start_is_no_finding():
    starting = frame("torch/autograd/profiler.py(414): _start_trace", 0, 5000)
    assert found("between_ops", trace_of(starting, op("aten::mm", 5000, 6000))) is None


def test_a_pause_under_no_event_points_to_what_follows_it():
    trace = trace_of(op("aten::mm", 0, 1000), op("aten::relu", 4000, 5000))
    assert found("between_ops", trace) == (3000, "aten::relu")


@pytest.mark.parametrize("others", [[], [frame("idle.py(1): sleep", 0, 30_000, tid=2)]])
@pytest.mark.parametrize(("gap", "words"), [(1500, "One pause"), (500, "stretches under")])
def test_many_pauses_are_told_from_pythons_overhead(gap, words, others):
    ops = [op("aten::mm", at, at + 100) for at in range(0, 40 * (gap + 100), gap + 100)]
    assert words in row_of("between_ops", trace_of(ops, others))["evidence"]


def test_waiting_for_the_autograd_thread_is_no_pause():
    backward = "autograd::engine::evaluate_function: MmBackward0"
    trace = trace_of(
        step(1, 0, 10_000),
        op("aten::mm", 0, 1000),
        op(backward, 1100, 8000, tid=2),
        op(backward, 8000, 9500, tid=2),
        op("aten::add", 9000, 10_000),
    )
    assert found("between_ops", trace) is None


def test_the_heaviest_op_and_kernel_are_named_only_if_one_stands_out():
    def ops(names):
        return trace_of(*(op(name, 100 * at, 100 * at + 100) for at, name in enumerate(names)))

    def kernels(names):
        return trace_of(
            *(launched(n, 5 * at, 100 * at + 10, 100 * at + 110) for at, n in enumerate(names))
        )

    assert found("heavy_op", ops("abaca")) == found("heavy_kernel", kernels("abaca")) == (300, "a")
    assert found("heavy_op", ops("abcdefghijkl")) is None
    assert found("heavy_kernel", kernels("abcdefghijkl")) is None


def on_h100(name, dims, length, calls=1, **header):
    """Calls of an op on two bf16 tensors, whose kernels run back to back."""
    shapes = {"Input Dims": [dims, dims], "Input type": ["c10::BFloat16"] * 2}
    return trace_of(
        *(op(name, 10 * at, 10 * at + 8, **shapes) for at in range(calls)),
        *(
            launched("k", 10 * at + 1, 10 + length * at, 10 + length * (at + 1))
            for at in range(calls)
        ),
        **{"deviceProperties": H100} | header,
    )


IDEAL_PRODUCT = 2 * 4096**3 / 989e6  # 139 µs at 989 TFLOP/s


def test_an_op_far_below_its_peak_costs_what_the_peak_would_save():
    slow, tuned = (on_h100("aten::mm", [4096, 4096], length) for length in (1000, 200))
    assert found("below_roofline", slow) == (pytest.approx(1000 - IDEAL_PRODUCT, 1e-4), "aten::mm")
    assert found("below_roofline", tuned) is None
    assert "69% of the bf16 peak" in row_of("heavy_kernel", tuned)["evidence"]
    unknown = on_h100("aten::mm", [4096, 4096], 1000, deviceProperties=[])
    assert found("below_roofline", unknown) is None


def test_a_cost_that_is_estimated_says_so(monkeypatch):
    monkeypatch.setattr(peak, "MOST_OPS", 4)
    row = row_of("below_roofline", on_h100("aten::mm", [4096, 4096], 1000, calls=10))
    assert row["cost_ns"] / US == pytest.approx(10 * (1000 - IDEAL_PRODUCT), 1e-4)
    assert "estimated from 4 of 10 ops" in row["evidence"]


def test_elementwise_ops_are_memory_bound_and_products_are_not():
    assert found("memory_bound", on_h100("aten::mul", [4096, 4096], 40)) == (40, "aten::mul")
    assert found("memory_bound", on_h100("aten::mm", [4096, 4096], 200)) is None


def test_findings_come_costliest_first_and_name_the_users_line():
    trace = trace_of(
        frame("train.py(88): step", 0, 1000),
        call("cudaMalloc", 10, 110),
        annotation(FETCH, 200, 800),
        launched("gemm", 900, 910, 950),
    )
    rows = findings(trace, Scope())
    assert rows["rule", "share", "source"].rows() == [
        ("data_loader", 0.6, "train.py:88"),
        ("allocator", 0.1, "train.py:88"),
    ]


@pytest.mark.parametrize(
    ("stacks", "blocked"),
    [([], 8000), ([frame("<built-in method wait of Work>", 1100, 9000)], 7900)],
)
def test_a_receive_on_the_calling_thread_is_communication(stacks, blocked):
    trace = trace_of(
        step(1, 0, 10_000),
        op("aten::mm", 0, 1000),
        annotation("gloo:recv", 1000, 9000),
        stacks,
        op("aten::add", 9000, 10_000),
    )
    assert found("exposed_collective", trace) == (blocked, "gloo:recv")
    assert found("between_ops", trace) is None


def test_a_finding_points_inside_the_step_and_not_at_its_backlog():
    trace = trace_of(
        step(1, 0, 100),
        launched("gemm", 0, 10, 800),
        step(2, 100, 200),
        launched("gemm", 110, 800, 1000),
    )
    row = row_of("heavy_kernel", trace, step=2)
    assert (row["cost_ns"], trace.col.step[row["node"]]) == (200 * US, 2)
