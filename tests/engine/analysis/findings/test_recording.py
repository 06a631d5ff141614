"""Lost records, the profiler's stalls and several GPUs, in the verdict and the findings."""

import pytest

from et_engine import Scope
from et_engine.analysis.findings.diagnosis import diagnose
from tests import build
from tests.engine.analysis.critical_path.simulate import Run
from tests.engine.analysis.critical_path.test_waits import overhead
from tests.engine.analysis.findings.programs import US, call, launched, op, step, trace_of
from tests.engine.analysis.gpu.test_missing import GPU, steps


def judged(*events, **scope):
    verdict, findings, *_ = diagnose(trace_of(*events), Scope(**scope))
    return verdict, {row["rule"]: row for row in findings.rows(named=True)}


@pytest.mark.parametrize(
    ("lost", "missing"), [({1, 2, 3}, 3000), ({0, 1, 2}, 3025), ({1, 2}, 2025)]
)
def test_only_the_whole_part_is_judged(lost, missing):
    verdict, found = judged(*steps(lost))
    assert (verdict.bound, verdict.window_ns) == ("compute-bound", (4000 - missing) * US)
    assert verdict.parts["compute"] == 920 * (4 - len(lost)) * US
    assert sum(verdict.parts.values()) == verdict.window_ns
    assert "lacks GPU records" in verdict.headline
    assert found["missing_records"]["cost_ns"] == missing * US
    assert found["missing_records"]["share"] == missing / 4000


@pytest.mark.parametrize(("lost", "scope"), [({0, 1, 2, 3}, {}), ({2}, {"step": 2})])
def test_with_no_whole_part_there_is_no_verdict(lost, scope):
    verdict, found = judged(*steps(lost), **scope)
    assert (verdict.bound, list(found)) == (None, ["missing_records"])


def test_the_scraps_between_lost_kernels_do_not_make_a_run_host_bound():
    verdict, _ = judged(
        launched("small", 0, 10, 20),
        op("aten::mm", 20, 300),
        call("cudaLaunchKernel", 290, 295),
        call("cudaDeviceSynchronize", 300, 5000),
    )
    assert verdict.bound is None


def test_a_file_cut_before_its_device_events_has_no_verdict():
    text = build.kineto_text(op("aten::mm", 0, 10), op("aten::mm", 900, 910), deviceProperties=GPU)
    summary = build.run_json("summary", build.saved(text[:-6] + ', {"ph": "X", "ca'))
    assert summary["verdict"]["bound"] is None


def test_the_summary_warns_of_any_rank_that_lacks_records(tmp_path):
    for rank, lost in enumerate([(), (3,)]):
        text = build.kineto_text(*steps(lost), distributedInfo={"rank": rank, "world_size": 2})
        (tmp_path / f"{rank}.json").write_text(text)
    (warning,) = build.run_json("summary", tmp_path)["warnings"]
    assert warning.startswith("Rank 1's device records are missing for 1.00 ms")


@pytest.mark.parametrize(("call_ends", "kernel_starts"), [(6010, 6020), (10, 6020)])
def test_a_stall_of_the_profiler_is_a_part_of_its_own(call_ends, kernel_starts):
    verdict, found = judged(
        step(1, 0, 8030),
        launched("gemm", 0, kernel_starts, 8020, returns=call_ends),
        overhead("Activity Buffer Request", 10, 6010),
        call("cudaDeviceSynchronize", 6015, 8030),
    )
    assert verdict.bound == "compute-bound"
    assert (verdict.parts["profiler"], verdict.parts["compute"]) == (6000 * US, 2000 * US)
    assert sum(verdict.parts.values()) == 8030 * US
    assert list(found) == ["heavy_kernel", "profiler_overhead"]


def test_a_stall_behind_a_kernel_costs_nothing():
    verdict, found = judged(launched("gemm", 0, 10, 5000), overhead("Buffer Flush", 100, 3000))
    assert "profiler" not in verdict.parts and "profiler_overhead" not in found


def test_a_full_queue_is_the_gpus_time_and_no_sync():
    run = Run([[*[("launch", 7, [100])] * 300, ("work", 4500)]], capacity=40)
    verdict, found = judged(*run.events)
    assert verdict.parts["compute"] == 260 * 100 * US
    assert "blocking_sync" not in found


def test_compute_on_one_gpu_hides_no_communication_on_another():
    verdict, found = judged(
        launched("gemm", 0, 10, 7000),
        launched("ncclAllReduce", 10, 20, 8000, device=1, stream=17),
    )
    assert (verdict.bound, verdict.parts["communication"]) == ("communication-bound", 7980 * US)
    assert "hides 0%" in found["exposed_collective"]["evidence"]


def test_gpus_that_take_turns_are_not_one_full_gpu():
    verdict, _ = judged(
        op("slow", 0, 4100),
        launched("a", 0, 10, 2000),
        launched("b", 1990, 2000, 4000, device=1, stream=17),
    )
    assert verdict.bound == "host-bound"


def test_device_work_that_cannot_be_read_gives_no_verdict():
    task = build.span("npu_kernel", "MatMul", 0, 900 * US, pid=0, tid=7, device=0, stream=7)
    verdict, found = judged(op("aten::mm", 0, 10), task)
    assert (verdict.bound, found) == (None, {})
