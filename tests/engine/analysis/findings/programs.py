"""Events for small programs, with times in microseconds."""

from itertools import count

from tests import build

US = 1000
H100 = [{"id": 0, "name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "totalGlobalMem": 79 << 30}]
_correlations = count(1)


def _in_us(make):
    return lambda name, start, end, *rest, **more: make(
        name, start * US, (end - start) * US, *rest, **more
    )


op, frame, annotation, step = map(_in_us, (build.op, build.frame, build.annotation, build.step))


def call(name, start, end):
    return _in_us(build.call)(name, start, end, next(_correlations))


def launched(name, at, start, end, *, by="cudaLaunchKernel", returns=None, **more):
    """A call at `at`, of 5 µs unless it `returns` later, and its device event."""
    number = next(_correlations)
    return [
        _in_us(build.call)(by, at, returns or at + 5, number),
        _in_us(build.kernel)(name, start, end, number, **more),
    ]


def trace_of(*events, **header):
    """Lists among the events are spread out."""
    flat = [event for each in events for event in (each if isinstance(each, list) else [each])]
    return build.trace_of(*flat, **header)


def with_item(kernel_ends=1010):
    """`.item()` waits from 20 to 1020; then the host takes 490 µs to start the next kernel."""
    return trace_of(
        step(1, 0, 1600),
        launched("gemm", 0, 10, kernel_ends),
        op("aten::item", 15, 1020),
        op("aten::_local_scalar_dense", 16, 1020),
        call("cudaStreamSynchronize", 20, 1020),
        op("aten::relu", 1100, 1510),
        launched("relu", 1505, 1515, 2000),
    )
