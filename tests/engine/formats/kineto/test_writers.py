import json

import pytest

import et_engine
from et_engine.formats.json import lines
from tests.build import (
    call,
    et_roots,
    et_text,
    job_of,
    kernel,
    kineto_text,
    launch,
    node,
    op,
    open_rank,
    run,
    saved,
    span,
    step,
    trace_of,
)

WORK = op("aten::mm", 0, 30), launch(10, 10, 1), kernel("gemm", 40, 500, 1)


def plain(*events):
    return json.loads(kineto_text(*events))["traceEvents"]


def title(pid, name, key="process_name"):
    return {"ph": "M", "name": key, "pid": pid, "tid": 0, "args": {"name": name}}


def tracks(trace):
    return trace.tracks.select("name", "is_stream", "events", "busy_ns").rows()


def test_a_stream_sync_on_an_offset_track():
    sync = span("cuda_sync", "Stream Sync", 51, 490, pid=0, tid=1_000_007, stream=7, correlation=2)
    trace = trace_of(*WORK, call("cudaStreamSynchronize", 50, 495, 2), sync)
    assert tracks(trace)[1:] == [("stream 7", True, 2, 500)]


def test_overhead_and_event_rows_are_no_threads_and_no_work():
    stall = span("overhead", "Command Buffer Full", 12, 6, pid=-1, tid=0)
    trace = trace_of(*WORK, stall, kernel("cudaEvent", 541, 1, 3, category="cuda_event"))
    assert tracks(trace) == [
        ("thread 100", False, 2, 30),
        ("stream 7", True, 1, 500),
        ("overhead", True, 1, 0),
    ]
    row = trace.nodes.filter(category="overhead").select("name", "dur_ns", "device_total_ns")
    assert row.rows() == [("Command Buffer Full", 6, 0)]
    assert trace.warnings == []
    assert tracks(trace_of(WORK[0], stall)) == [("thread 100", False, 1, 30)]


def test_allocations_written_as_spans():
    trace = trace_of(span("cpu_instant_event", "[memory]", 5, 900, Bytes=8), op("aten::mm", 9, 30))
    assert trace.nodes["name"][2:].to_list() == ["aten::mm"]
    assert trace.table.instants.time.tolist() == [5]


@pytest.mark.parametrize("between", ["\n", ",\n", "\r\n", " \n\n"])
@pytest.mark.parametrize("end", ["", "\n", ",\n"])
def test_one_event_a_line(between, end):
    trace = open_rank(saved(between.join(map(json.dumps, plain(*WORK))) + end), strict=True)
    assert trace.nodes.equals(trace_of(*WORK).nodes)


def test_lines_with_a_header_and_a_cut():
    text = "\n".join(map(json.dumps, [{"distributedInfo": {"rank": 3}}, *plain(*WORK)]))
    trace = open_rank(saved(text[:-20]))
    assert (trace.rank, trace.nodes["name"][-1]) == (3, "cudaLaunchKernel")
    assert ["cut off" in warning for warning in trace.warnings] == [True]


def test_lines_do_not_depend_on_where_chunks_end():
    text = b'{"a": {"b": "} {"}}\r\n{"a": 2},\n{"a": 3}\n{"a": 4}\n'
    for size in range(1, len(text)):
        chunks = (text[at : at + size] for at in range(0, len(text), size))
        entries = json.loads(b"[" + b"".join(lines.as_entries(chunks)))
        assert [entry["a"] for entry in entries] == [{"b": "} {"}, 2, 3, 4]


@pytest.mark.parametrize("offset", [0, 1000])
def test_ranks_fused_by_their_args(offset):
    fused = []
    for rank in (2, 5):
        for event in plain(*WORK):
            args = event["args"]
            args["rank"] = rank
            for holder, key in ((event, "pid"), (args, "correlation")):
                if offset and key in holder:
                    args[f"{key}_raw"] = holder[key]
                    holder[key] += rank * offset
            fused.append(event)
    job, alone = job_of(*fused), trace_of(*WORK).nodes.drop("rank")
    assert job.ranks == [2, 5]
    assert all(job.trace(rank).nodes.drop("rank").equals(alone) for rank in job.ranks)


def test_a_rank_in_some_args_fuses_nothing():
    assert job_of(op("send", 0, 5, rank=1), op("send", 9, 5, rank=2), op("mm", 20, 5)).ranks == [0]


def test_a_trace_without_kineto_links_to_its_et():
    events = step(1, 0, 9000), op("aten::mm", 1000, 2000), op("aten::relu", 4000, 2000)
    timed = [event | {"cat": "", "pid": "CPU functions", "tid": 1} for event in plain(*events)]
    nodes = node(4, "aten::mm", 3), node(5, "aten::relu", 3), node(3, "ProfilerStep#1", 2, scope=7)
    trace = et_engine.load(saved(json.dumps(timed)), saved(et_text(*nodes, *et_roots()), "et.json"))
    assert (trace.kind, trace.link_share) == ("linked", 1.0)


def test_xpu_waits():
    names = "urEnqueueKernelLaunch", "urEnqueueEventsWait", "urEventWait", "urQueueFinish"
    trace = trace_of(*(span("xpu_runtime", name, 10 * at, 5) for at, name in enumerate(names)))
    assert trace.nodes["kind"][2:].to_list() == ["launch", "launch", "sync", "sync"]


def test_device_work_of_an_unknown_kind():
    task = span("task", "conv", 40, 500, pid=3, tid=1)
    assert trace_of(WORK[0], task, title(3, "NPU 0", "process_labels")).has_unread_device_work
    assert trace_of(WORK[0], task | {"args": {"stream": 1}}).has_unread_device_work
    assert not trace_of(WORK[0], task).has_unread_device_work
    assert not trace_of(*WORK, span("custom", "log", 40, 5, stream=1)).has_unread_device_work


def test_ascend(tmp_path):
    def flow(id, start, end):
        common = {"name": "torch_to_npu", "cat": "async_npu", "id": id}
        return span("", "", start, 0) | common | {"ph": "s"}, end | common | {"ph": "f"}

    product = span("", "MatMulV2", 100_000, 40_000, pid=8, tid=2)
    reduction = span("", "hcom_allReduce__1_0_1", 120_000, 50_000, pid=9, tid=0)
    events = [
        *(title(7, "CANN"), title(8, "Ascend Hardware"), title(9, "HCCL")),
        *(title(10, "Overlap Analysis"), span("", "Computing", 100_000, 40_000, pid=10)),
        *(op("aclnnMm", 1_000, 9_000), span("enqueue", "Enqueue", 2_000, 1_000)),
        *(product, *flow(1, 1_000, product)),
        *(op("HcclAllreduce", 20_000, 9_000), reduction, *flow(2, 20_000, reduction)),
        span("", "Notify_Wait", 121_000, 9_000, pid=9, tid=1),
        span("", "AivKernel", 120_000, 50_000, pid=8, tid=3),
        span("", "EVENT_WAIT", 140_000, 30_000, pid=8, tid=2),
        span("", "Node@launch", 40_000, 1_000, pid=7, connection_id=4),
        span("", "MEMCPY_ASYNC", 170_000, 2_000, pid=8, tid=2, connection_id=4),
        span("", "AscendCL@aclrtSynchronizeStream", 50_000, 125_000, pid=7),
    ]
    written = [event | {"ts": str(event.get("ts", 0))} for event in plain(*events)]
    trace = open_rank(saved(json.dumps(written)))
    below = trace.nodes.filter(trace.nodes["depth"] > 1)
    assert below.select("depth", "kind", "name", "device_ns").rows() == [
        (2, "op", "aclnnMm", 40_000),
        (3, "launch", "Enqueue", 40_000),
        (4, "kernel", "MatMulV2", 40_000),
        (2, "op", "HcclAllreduce", 50_000),
        (3, "launch", "torch_to_npu", 50_000),
        (4, "comm", "hcom_allReduce__1_0_1", 50_000),
        (2, "launch", "Node@launch", 2_000),
        (3, "memcpy", "MEMCPY_ASYNC", 2_000),
        (2, "sync", "AscendCL@aclrtSynchronizeStream", 0),
    ]
    assert trace.tracks["pid"].to_list() == ["100", "8", "8"]
    assert trace.warnings == []
    run("convert", saved(json.dumps(written)), "--to", "chrome", "-o", tmp_path / "copy.json")
    columns = "parent", "kind", "device_ns"
    assert open_rank(tmp_path / "copy.json").nodes[columns].equals(trace.nodes[columns])
