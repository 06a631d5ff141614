"""Each claim of the GPU check holds on a trace built to bear it out, and fails on a fault."""

import gzip
from functools import partial

import pytest

from checks import claims, gpu, known
from checks.claims import CLAIMS, Evidence, Mismatch
from checks.sample import fit_to_share
from tests.build import (
    annotation,
    call,
    et_roots,
    et_text,
    kernel,
    kineto_text,
    launch,
    node,
    op,
    run_json,
    saved,
    step,
)
from tests.engine.analysis.source.cases import allocation

MS, MIB = 10**6, known.MIB
MEASURED = known.Measured(True, 50 * MS, 45 * MS, 100 * MIB, 118 * MIB)


def product(at, number, start, dur):
    events = op("aten::mm", at, MS // 10), launch(at + 10, 100, number)
    return [*events, kernel("gemm", start, dur, number)]


def plain(number, leak=4 * MIB):
    """50 ms: a kernel of 40, which `.item()` waits for. Step 4 begins with 18 MiB."""
    at, held = number * 50 * MS, 10 * MIB + (number - 2) * leak
    return [
        step(number, at, 50 * MS),
        allocation(at + 100, 100 * MIB, 1, held + 100 * MIB),
        allocation(at + 200, -100 * MIB, 1, held),
        allocation(at + 300, leak, number, held + leak),
        *product(at + MS // 2, number, at + MS, 40 * MS),
        op("aten::item", at + 2 * MS, 39 * MS + 9000),
        call("cudaDeviceSynchronize", at + 2 * MS + 1000, 39 * MS + 4000, 100 + number),
    ]


def graph(number, kernels=10):
    """The host takes 5 ms for a step, and the GPU runs behind it with 50."""
    at, start, each = number * 5 * MS, 11 * MS + (number - 2) * 50 * MS, 50 * MS // kernels
    work = [kernel("gemm", start + k * each, each, number) for k in range(kernels)]
    return [step(number, at, 5 * MS), call("cudaGraphLaunch", at + 10, 1000, number), *work]


def compiled(number, regions=1):
    at = number * 5 * MS
    calls = [op(f"Torch-Compiled Region: {k}/0", at + k * MS, MS) for k in range(regions)]
    work = product(at + 1000, number, 11 * MS + (number - 2) * 50 * MS, 50 * MS)
    return [step(number, at, 5 * MS), *calls, *work]


def starved(number):
    at = number * 50 * MS
    fetch = annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at, 45 * MS)
    return [step(number, at, 50 * MS), fetch, *product(at + 46 * MS, number, at + 47 * MS, MS)]


def evidence(build, *more, **measured):
    path = saved(kineto_text(*(event for number in known.TIMED for event in build(number))))
    return Evidence(lambda c, *f: run_json(c, path, *more, *f), MEASURED._replace(**measured))


@pytest.mark.parametrize("build", [plain, graph, compiled, starved])
def test_the_claims_hold_on_a_gpu_that_does_as_the_program_says(build):
    given = evidence(build)
    for name, claim in CLAIMS[build.__name__].items():
        if name not in ("recording", "replay"):
            assert claim(given)


@pytest.mark.parametrize(
    ("kind", "name", "build", "measured"),
    [
        ("plain", "step time", plain, {"step_ns": 60 * MS}),
        ("graph", "step time", graph, {"step_ns": 5 * MS}),
        ("plain", "verdict", starved, {}),
        ("starved", "verdict", plain, {}),
        ("plain", "syncs", graph, {}),
        ("graph", "syncs", plain, {}),
        ("plain", "peak", plain, {"spike_bytes": 90 * MIB}),
        ("plain", "peak", plain, {"peak_bytes": 119 * MIB}),
        ("plain", "leak", partial(plain, leak=MIB), {}),
        ("starved", "loader", starved, {"loader_ns": 30 * MS}),
        ("graph", "graph", plain, {}),
        ("graph", "graph", partial(graph, kernels=2), {}),
        ("compiled", "compiling", plain, {}),
        ("compiled", "compiling", partial(compiled, regions=2), {}),
    ],
)
def test_each_claim_can_fail(kind, name, build, measured):
    with pytest.raises(Mismatch):
        CLAIMS[kind][name](evidence(build, **measured))


def test_a_recording_needs_its_et_and_its_kernels():
    nodes = [node(3, "ProfilerStep#7", 2), node(4, "aten::mm", 3), node(5, "aten::item", 3)]
    et = saved(et_text(*nodes, *et_roots()))
    summary = evidence(plain, et).ask("summary") | {"warnings": []}  # That it has no shapes.
    assert "5 kernels" in claims.recording(Evidence(lambda *_: summary, MEASURED))
    faults = {"kind": "kineto"}, {"counts": {"kernels": 0}}, {"warnings": ["cut"]}, {"steps": []}
    for fault in faults:
        with pytest.raises(Mismatch):
            claims.recording(Evidence(lambda *_, fault=fault: summary | fault, MEASURED))


OPS = {"selected": 9, "ran": 9, "failed": 0, "shape_mismatches": 0}
RUN = {
    "ops": OPS,
    "environment": {"device": "cuda:0"},
    "ratio": 1.1,
    "comparable": True,
    "rows": [{"name": "aten::linear", "status": "ran"}] * 4,
    "notes": ["40 GPU events belong to no op, as in a CUDA graph, and did not run."],
}


@pytest.mark.parametrize(
    ("claim", "fault"),
    [
        (claims.replay, {"ops": OPS | {"ran": 8}}),
        (claims.replay, {"ops": OPS | {"shape_mismatches": 1}}),
        (claims.replay, {"environment": {"device": "cpu"}}),
        (claims.replay, {"ratio": 1.4}),
        (claims.replay, {"ratio": None}),
        (claims.replay, {"comparable": False}),
        (claims.replay, {"rows": []}),
        (claims.partial_replay, {"notes": []}),
        (claims.partial_replay, {"ops": OPS | {"failed": 1}}),
    ],
)
def test_a_replay_is_held_to_the_program(claim, fault):
    assert claim(Evidence(lambda *_: RUN, MEASURED))
    with pytest.raises(Mismatch):
        claim(Evidence(lambda *_: RUN | fault, MEASURED))


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ('"/home/someone/train.py(3)"', "gpu"),
        ('"host_name": "gpu"', "gpu"),
        ('"a-7_x a-7"', "a-7.x"),
    ],
)
def test_a_sample_that_names_its_machine_is_refused(text, host):
    summary = {"kind": "linked", "counts": {"kernels": 3}}
    clean, telling = (saved(gzip.compress(t.encode()), "t.gz") for t in ('"train.py: gpu"', text))
    assert fit_to_share([clean], summary, True, host)
    with pytest.raises(Mismatch, match="names"):
        fit_to_share([clean, telling], summary, True, host)


def test_when_the_time_is_up_each_program_fails_and_so_does_the_check(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(gpu, "Checker", partial(gpu.Checker, seconds=0))
    monkeypatch.setattr(gpu.tempfile, "tempdir", str(tmp_path))
    assert gpu.main() == 1
    assert "FAIL  compiled: run: the time is up" in capsys.readouterr().out
