"""Several GPUs in one process are judged each alone."""

from et_engine.analysis.gpu.breakdown import gpu_time
from et_engine.analysis.gpu.device import device_time
from et_engine.analysis.gpu.during import device_during
from et_engine.model.scope import WHOLE
from tests.build import kernel, trace_of

GEMM = kernel("gemm", 0, 1000, 1)


def test_compute_on_one_hides_no_communication_on_another():
    trace = trace_of(GEMM, kernel("ncclKernel_AllReduce", 200, 600, 2, device=1))
    for summed in (device_time(trace, WHOLE), device_during(trace, WHOLE)):
        assert (summed.span_ns, summed.exposed_comm_ns, summed.idle_ns) == (2000, 600, 400)
    gpu = gpu_time(trace, WHOLE)
    mean = [gpu.total[key] for key in ("span_ns", "compute_ns", "exposed_comm_ns", "overlap")]
    assert mean == [1000, 500, 300, 0]
    assert gpu.devices["device", "idle_ns"].rows() == [("0", 0), ("1", 400)]


def test_a_device_that_was_only_touched_is_not_an_idle_gpu():
    trace = trace_of(GEMM, kernel("Memset", 0, 2, 2, device=3, category="gpu_memset"))
    assert device_time(trace, WHOLE).idle_ns == gpu_time(trace, WHOLE).total["idle_ns"] == 0
