"""What an export's rows become."""

import numpy as np
import pytest

from et_engine.analysis.diff.spelling import respelled
from et_engine.analysis.source.autograd import forward_of
from et_engine.formats.nsys import database
from et_engine.job.opening import open_job
from et_engine.model import side_tables
from et_engine.model.arguments import signature
from et_engine.model.details import Launch, SyncRecord
from tests import build
from tests.build import id_of, open_rank, run, run_json, saved
from tests.engine.formats.nsys.exports import (
    CUPTI,
    NO_ID,
    PID,
    call,
    export,
    global_id,
    kernel,
    launched,
    nvtx,
    on_device,
    system_call,
)

WRAPPER = "autograd::engine::evaluate_function: MmBackward0"


def events(trace):
    """The kind, the name and the parent's name of each."""
    rows = trace.nodes.filter(~trace.nodes["kind"].is_in(["process", "thread", "stream"]))
    return [
        (kind, name, trace.name(trace.col.parent[node]))
        for node, kind, name in rows.select("id", "kind", "name").rows()
    ]


def test_each_kind_of_row_has_its_place():
    sizes = {"gridX": 4, "gridY": 2, "gridZ": 1, "blockX": 128, "blockY": 1, "blockZ": 1}
    memory = {"registersPerThread": 32, "staticSharedMemory": 16, "dynamicSharedMemory": 48}
    path = export(
        nvtx(None, 0, 1000, textId="forward"),
        nvtx("aten::mm, seq = 5, op_id = 9", 10, 100),
        call("cuLaunchKernelEx", 20, 30, 1),
        kernel("gemm", 40, 140, 1, **sizes, **memory),
        call("cudaMemcpyAsync_v3020", 200, 210, 2),
        on_device("MEMCPY", 220, 230, 2, copyKind=1, srcKind=0, dstKind=2, bytes=64),
        call("cudaMemsetAsync_v3020", 300, 310, 3),
        on_device("MEMSET", 320, 330, 3, memKind=2, bytes=8),
        call("cudaGraphLaunch_v10000", 400, 410, 4),
        on_device("GRAPH_TRACE", 420, 620, 4, graphId=3),
        call("cudaStreamSynchronize_v3020", 500, 630, 5),
        on_device("SYNCHRONIZATION", 501, 629, 5, eventId=NO_ID),
        system_call("ioctl", 510, 620),
        system_call("read", 700, 800),
        system_call("futex", 0, 9000, tid=PID + 1),
        ("ThreadNames", {"globalTid": global_id(PID, PID), "nameId": "python"}),
    )
    trace = open_rank(path, strict=True)
    assert events(trace) == [
        ("annotation", "forward", "thread 100 (python)"),
        ("op", "aten::mm", "forward"),
        ("launch", "cuLaunchKernelEx", "aten::mm"),
        ("kernel", "gemm", "cuLaunchKernelEx"),
        ("launch", "cudaMemcpyAsync", "forward"),
        ("memcpy", "Memcpy HtoD (Pageable -> Device)", "cudaMemcpyAsync"),
        ("launch", "cudaMemsetAsync", "forward"),
        ("memset", "Memset (Device)", "cudaMemsetAsync"),
        ("launch", "cudaGraphLaunch", "forward"),
        ("kernel", "CUDA graph 3", "cudaGraphLaunch"),
        ("sync", "cudaStreamSynchronize", "forward"),
        ("wait", "Stream Sync", "cudaStreamSynchronize"),
        ("other", "read", "forward"),
    ]
    assert trace.col.device_total[id_of(trace, "forward")] == 100 + 10 + 10 + 200
    ids = [id_of(trace, name) for name in ("gemm", "Memset (Device)")]
    gemm = Launch(None, (4, 2, 1), (128, 1, 1), 32, 64)
    assert side_tables.launches(trace, ids) == [gemm, Launch(nbytes=8)]

    chrome = path.with_name("chrome.json")
    assert run("convert", path, "--to", "chrome", "-o", chrome).exit_code == 0
    again = open_rank(chrome)
    assert events(again) == events(trace)
    assert side_tables.launches(again, [id_of(again, "gemm")]) == [gemm]


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("aten::fill_", "op", "aten::fill_"),
        ("MyFunction, seq = 3", "op", "MyFunction"),
        ("flash_attn::forward, op_id = 4", "op", "flash_attn::forward"),
        ("FSDP::pre_forward (a, b), op_id = 4", "annotation", "FSDP::pre_forward (a, b)"),
        ("cub::DeviceScan", "annotation", "cub::DeviceScan"),
        ("lr = 3, n = 4", "annotation", "lr = 3, n = 4"),
        ("ProfilerStep#2, op_id = 1", "step", "ProfilerStep#2"),
        (b"caf\xe9\0PATH=/bin", "annotation", "caf\ufffd"),
        ("", "annotation", "(unnamed)"),
    ],
)
def test_a_range_is_an_op_or_an_annotation(text, kind, name):
    assert events(open_rank(export(nvtx(text, 0, 10)))) == [(kind, name, "thread 100")]


@pytest.mark.parametrize("wrapper", [WRAPPER, f"{WRAPPER}, seq = 5, op_id = 3"])
def test_backward_links_to_forward(wrapper):
    trace = open_rank(
        export(
            nvtx("aten::mm, seq = 5", 0, 10),
            nvtx("aten::relu, seq = 6", 20, 30),
            nvtx(wrapper, 100, 200, tid=101),
            nvtx("MmBackward0, seq = 5", 110, 190, tid=101),
        )
    )
    assert forward_of(trace, np.array([id_of(trace, WRAPPER)])) == [id_of(trace, "aten::mm")]


@pytest.mark.usefixtures("warm_commands")
def test_shapes_are_shown_and_replayed():
    text = "aten::mm, seq = 1, op_id = 2, sizes = [[2, 3], [3, 4]], input_op_ids = [(0,-1), (1,0)]"
    path = export(nvtx(text, 0, 1000), nvtx("aten::add, sizes = [[8], [8], []]", 2000, 3000))
    uses = {use["use"]: use["available"] for use in run_json("validate", path)["uses"]}
    assert (uses["replay"], uses["shapes"]) == (True, False)  # A roofline needs types too.
    trace = open_rank(path)
    assert [*map(str, signature(trace, id_of(trace, "aten::mm")).inputs)] == ["[2,3]", "[3,4]"]
    pytest.importorskip("torch")
    ran = {op["name"]: op["status"] for op in run_json("replay", path)["rows"]}
    assert ran == {"aten::mm": "ran", "aten::add": "ran"}


def test_a_wait_names_the_last_recording_of_its_event_in_its_process():
    def recorded(correlation, stream, pid=PID):
        values = {"eventId": 1, "correlationId": correlation, "streamId": stream}
        return f"{CUPTI}CUDA_EVENT", {"globalPid": global_id(pid), **values}

    trace = open_rank(
        export(
            *launched("gemm", 0, 1),
            *(recorded(2, 8), recorded(3, 7), recorded(4, 9, pid=5), recorded(6, 9)),
            on_device("SYNCHRONIZATION", 50, 51, 5, stream=20, eventId=1),
            on_device("SYNCHRONIZATION", 60, 61, 7, stream=NO_ID, eventId=2),
            on_device("SYNCHRONIZATION", 70, 71, 8, stream=NO_ID, eventId=NO_ID),
        )
    )
    ids = [id_of(trace, name) for name in ("Stream Wait Event", "Event Sync", "Context Sync")]
    assert side_tables.syncs(trace, ids) == [SyncRecord(7, 3), SyncRecord(), SyncRecord()]


def test_a_wait_is_on_the_device_of_its_context():
    trace = open_rank(
        export(
            *launched("gemm", 0, 1, device=1, contextId=5),
            *launched("gemm", 30, 2, device=2, contextId=6, stream=9),
            on_device("SYNCHRONIZATION", 50, 60, 3, device=0, contextId=6, stream=9),
        )
    )
    streams = trace.tracks.filter(is_stream=True).select("pid", "tid", "events")
    assert streams.rows() == [("1", "7", 1), ("2", "9", 2)]


def test_a_range_that_does_not_nest_adopts_nothing():
    path = export(
        nvtx("whole", 0, 90_000, eventType=60),
        nvtx("aten::a", 1000, 5000),
        nvtx("request", 2000, 30_000, eventType=60),
        nvtx("aten::b", 10_000, 20_000),
        nvtx("never ended", 500, None),
    )
    assert events(open_rank(path, strict=True)) == [
        ("annotation", "whole", "thread 100"),
        ("op", "aten::a", "whole"),
        ("op", "aten::b", "whole"),
        ("annotation", "request", "thread 100 ranges"),
    ]
    assert "had not ended" in open_job([path]).warnings[0]


def test_tensorrt_llm_marks_its_steps():
    mark = "[Executor] _forward_step {}: 0 ctx reqs, 4 gen reqs"
    trace = open_rank(export(*(nvtx(mark.format(n), n * 100, n * 100 + 90) for n in (7, 8))))
    assert trace.steps.select("step", "start_ns").rows() == [(7, 700), (8, 800)]


def test_rows_are_read_across_batches_and_gaps(monkeypatch):
    monkeypatch.setattr(database, "BATCH_ROWS", 3)
    rows = [nvtx(f"aten::op{n}, seq = {n}", n * 10, n * 10 + 5) for n in range(10)]
    trace = open_rank(export(*rows, script="UPDATE NVTX_EVENTS SET rowid = -1 << rowid"))
    ids = [id_of(trace, f"aten::op{n}") for n in range(10)]
    assert [each.sequence for each in side_tables.autograd_numbers(trace, ids)] == [*range(10)]


def node(*pids, at=0, name="report.sqlite"):
    """Each process waits for the last, in kernels that have the same correlation id."""
    rows = [
        launched("ncclDevKernel_AllReduce", at + pid, 1, 1000 - pid, pid=pid, device=device)
        for device, pid in enumerate(pids)
    ]
    return export(*(row for each in rows for row in each), name=name)


def pids_by_rank(*paths):
    job = open_job(paths)
    return {rank: int(*group[0].main.pids) for rank, group in job.recordings.items()}


def test_each_process_is_a_rank_with_its_own_launches():
    path = node(300, 200)
    assert pids_by_rank(path) == {0: 300, 1: 200}
    for rank, start in enumerate((300, 200)):
        trace = open_rank(path, rank=rank)
        assert trace.col.start[trace.col.parent[id_of(trace, "ncclDevKernel_AllReduce")]] == start
    (row,) = run_json("collectives", path)["rows"]
    assert (row["ranks"], row["last_rank"]) == (2, 0)


def test_a_process_without_a_gpu_is_no_rank():
    path = export(*launched("gemm", 0, 1), nvtx("load", 0, 10, pid=7))
    assert pids_by_rank(path) == {0: PID}
    assert "pid 7" in open_job([path]).warnings[0]


@pytest.mark.parametrize(
    ("files", "pids"),
    [
        ({"a": (1, 2), "b": (3, 4)}, {0: 1, 1: 2, 2: 3, 3: 4}),
        ({"rank5": (1,), "rank2": (2,)}, {2: 2, 5: 1}),
        ({"a": (1,), "b": (1,)}, {0: 1, 1: 1}),  # Containers share pids.
    ],
)
def test_the_files_of_a_folder_are_one_job(files, pids, tmp_path):
    for at, (name, own) in enumerate(files.items()):
        node(*own, at=at).rename(tmp_path / f"{name}.sqlite")
    assert pids_by_rank(*sorted(tmp_path.glob("*.sqlite"))) == pids


def test_a_later_capture_and_a_copy_add_no_ranks():
    job = open_job([node(1, 2), node(1, 2, at=9000), node(1, 2)])
    assert {rank: len(group) for rank, group in job.recordings.items()} == {0: 2, 1: 2}


def test_validate_gives_the_flags_of_nsys():
    said = run("validate", export(nvtx("forward", 0, 10))).stdout.partition("give nsys profile")[2]
    assert "--trace=cuda" in said
    assert "--pytorch=autograd-shapes-nvtx" in said


def test_a_diff_with_kineto_matches_kernels_and_says_that_the_profilers_differ():
    ours = "void a::<unnamed>::k<(unsigned long)4, (bool)0, a::f()::[lambda(int) (instance 2)]>(T3)"
    theirs = "void a::(anonymous namespace)::k<4ul, false, a::f()::{lambda(int)#2}>(float const*)"
    kineto = saved(build.kineto_text(build.launch(0, 10, 1), build.kernel(theirs, 20, 300, 1)))
    found = run_json("diff", export(*launched(ours, 0, 1)), kineto, "--by", "kernel")
    assert {"what": "profiler", "a": "nsys profile", "b": "torch.profiler"} in found["unlike"]
    assert [(row["name"], row["change_ns"]) for row in found["rows"]] == [(ours, 200)]


def test_kernels_that_differ_or_have_twins_are_not_matched():
    assert respelled(["void k<(int)4>(T1)"], ["void k<8>(int)"]) == {}
    assert respelled(["void k<(int)4>(T1)"], ["void k<4>(int)", "void k<4>(float)"]) == {}
