"""Small traces, written by hand. Times are nanoseconds."""

import json
import re
import tempfile
from pathlib import Path

from click.testing import CliRunner

from et_engine.job.opening import open_job

PID = 100
_FOLDER = tempfile.TemporaryDirectory(prefix="et-tui-tests-")


def span(category, name, start, dur, *, pid=PID, tid=PID, **args):
    """Any complete event. Pass `args` with spaces in their keys as `**{"Input Dims": ...}`."""
    times = {"ts": _microseconds(start), "dur": _microseconds(dur)}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def op(name, start, dur, **more):
    return span("cpu_op", name, start, dur, **more)


def annotation(name, start, dur, **more):
    return span("user_annotation", name, start, dur, **more)


def step(number, start, dur, **more):
    return annotation(f"ProfilerStep#{number}", start, dur, **more)


def frame(name, start, dur, **more):
    return span("python_function", name, start, dur, **more)


def call(name, start, dur, correlation, **more):
    return span("cuda_runtime", name, start, dur, correlation=correlation, **more)


def launch(start, dur, correlation, **more):
    return call("cudaLaunchKernel", start, dur, correlation, **more)


def kernel(name, start, dur, correlation, *, stream=7, device=0, category="kernel", **args):
    args |= {"correlation": correlation, "stream": stream, "device": device}
    return span(category, name, start, dur, pid=device, tid=stream, **args)


def kineto_text(*events, **header):
    text = json.dumps({"schemaVersion": 1, **header, "traceEvents": events}, indent=1)
    return re.sub(r'"<us (\S+)>"', r"\1", text)


def node(id, name, parent, *, tid=1, scope=0, inputs=(), outputs=(), **attrs):
    """An ET node. Each input and output is (type, value, shape), as `tensor` makes."""
    attrs = {"rf_id": 0, "seq_id": -1, "scope": scope, "tid": tid, "op_schema": "", **attrs}
    return {
        "id": id,
        "name": name,
        "ctrl_deps": parent,
        "inputs": _values(inputs),
        "outputs": _values(outputs),
        "attrs": [{"name": key, "type": "any", "value": value} for key, value in attrs.items()],
    }


def tensor(id, shape, *, storage=None, offset=0, dtype="float", itemsize=4, device="cpu"):
    count = 1
    for size in shape:
        count *= size
    return f"Tensor({dtype})", [id, storage or id, offset, count, itemsize, device], list(shape)


def et_roots():
    """The process, id 1, and its main thread, id 2."""
    return [
        node(1, "[pytorch|profiler|execution_trace|process]", 1, tid=0, scope=7),
        node(2, "[pytorch|profiler|execution_trace|thread]", 1, scope=7),
    ]


def et_text(*nodes, pid=PID):
    return json.dumps({"schema": "1.1.1-chakra.0.0.4", "pid": pid, "nodes": nodes}, indent=1)


def saved(content, name="trace.json"):
    """A new file that holds this text or these bytes."""
    path = Path(tempfile.mkdtemp(dir=_FOLDER.name)) / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def open_rank(*paths, rank=None, strict=False):
    """One rank of these files, as analyses take it."""
    return open_job(paths, strict=strict).trace(rank)


def job_of(*events, **header):
    return open_job([saved(kineto_text(*events, **header))])


def trace_of(*events, **header):
    return open_rank(saved(kineto_text(*events, **header)))


def et_of(*nodes):
    return open_rank(saved(et_text(*nodes, *et_roots())))


def id_of(trace, name, instance=0):
    return trace.nodes.filter(name=name)["id"][instance]


def run(*args):
    """Run a command in this process. The result has `exit_code`, `stdout` and `stderr`."""
    from et_tui.cli.main import cli

    return CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False)


def run_json(*args):
    result = run(*args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def _microseconds(ns):
    return f"<us {'-' * (ns < 0)}{abs(ns) // 1000}.{abs(ns) % 1000:03}>"


def _values(values):
    keys = ("types", "values", "shapes")
    return {key: [value[at] for value in values] for at, key in enumerate(keys)}
