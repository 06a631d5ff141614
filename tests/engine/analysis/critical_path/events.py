"""The events of `tests.build` in microseconds, the sync records, and a path in short."""

from et_engine import Scope
from et_engine.analysis.critical_path import critical_path, solve
from tests import build

US = 1000
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def _in_microseconds(make, at):
    def made(*args, **more):
        args = list(args)
        args[at : at + 2] = args[at] * US, (args[at + 1] - args[at]) * US
        return make(*args, **more)

    return made


# Each takes a start and an end.
op, annotation, step, frame, call, kernel = (
    _in_microseconds(getattr(build, name), 1)
    for name in ("op", "annotation", "step", "frame", "call", "kernel")
)
launch = _in_microseconds(build.launch, 0)


def copy(name, start, end, correlation, **more):
    return kernel(name, start, end, correlation, category="gpu_memcpy", **more)


def record(name, start, end, correlation, *, stream=-1, recorded=None, **more):
    """A `cuda_sync` event. `recorded` is the stream and correlation of a `cudaEventRecord`."""
    if recorded:
        more |= {"wait_on_stream": recorded[0], "wait_on_cuda_event_record_corr_id": recorded[1]}
    return kernel(name, start, end, correlation, stream=stream, category="cuda_sync", **more)


def path_of(*events, **scope):
    return critical_path(build.trace_of(*events), Scope(**scope))


def walked(path):
    """(kind, name, start, end) of each segment."""
    rows = path.segments.select("kind", "name", "start_ns", "end_ns").rows()
    return [(kind, name, start / US, end / US) for kind, name, start, end in rows]


def on_device(path):
    """The device events that ran on the path, in order."""
    return [name for kind, name, _, _ in walked(path) if kind.startswith("gpu_")]


def predicted(path, factors, **options):
    return path.what_if(factors, **options).predicted_ns / US


def slacks(path):
    return {name: ns and ns / US for _, name, ns in path.slack().rows()}


def assert_sound(path, graph_agrees=True):
    """What holds for any path. Unless times are absurd, the graph alone gives it no slack."""
    segments = path.segments
    starts, ends = segments["start_ns"].to_list(), segments["end_ns"].to_list()
    assert [path.start_ns, *ends] == [*starts, path.end_ns]
    assert (segments["end_ns"] > segments["start_ns"]).all()
    assert sum(path.by_kind.values()) == path.length_ns
    assert path.breakdown()["critical_ns"].sum() == path.length_ns
    assert path.what_if({"*": 1}).predicted_ns == path.length_ns
    slack = solve.slack(path.graph) if graph_agrees else path.slack()
    assert (slack["slack_ns"].drop_nulls() >= 0).all()
    on_path = slack.join(segments, on="node", how="semi")
    assert on_path["slack_ns"].to_list() == [0] * segments["node"].drop_nulls().n_unique()


TWO_STREAMS = (
    step(1, 0, 200),
    op("aten::mm", 0, 20),
    launch(5, 15, 1),
    kernel("gemm", 20, 120, 1),
    op("c10d::allreduce_", 20, 40),
    op("record_param_comms", 22, 38),
    launch(25, 35, 2),
    kernel("ncclAllReduce", 40, 180, 2, stream=9),
    op("aten::item", 50, 190),
    call("cudaDeviceSynchronize", 55, 185, 3),
)
"""The collective binds. The gemm ends 60 µs before it."""
