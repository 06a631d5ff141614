"""What needs a GPU: against stand-ins that follow torch's source, and on a real one if any."""

import gzip
import json
import time
from pathlib import Path

import pytest
import torch

from et_engine.recording import flight
from tests.build import run, run_json

ALLOCATOR = """
from et_engine.recording import hooked, recorder
hooked.uses_gpu = recorder.uses_gpu = lambda: True
def allocated(size):
    frames = [{"filename": "train.py", "line": 7, "name": "forward"}]
    block = {"address": 4096, "size": size, "requested_size": size, "frames": frames}
    segment = {"device": 0, "address": 4096, "total_size": size, "stream": 0}
    segment |= {"segment_pool_id": (0, 0), "blocks": [block | {"state": "active_allocated"}]}
    event = {"action": "alloc", "addr": 4096, "size": size, "stream": 0, "frames": frames}
    torch.cuda.memory._snapshot = lambda: {"segments": [segment], "device_traces": [[event]]}
torch._C._cuda_isHistoryEnabled = lambda: False
torch._C._cuda_record_memory_history = lambda *given: print(given[:4])
for start, _ in torch.cuda._queued_calls:
    if "recording" in start.__module__:
        start()
allocated(512)
"""
SNAPSHOT = Path("trace/rank-0.snapshot.json.gz")


def test_memory_saves_a_snapshot_beside_the_traces(program):
    ended = program(ALLOCATOR + "train(4)\nallocated(1024)", memory=True, steps=1)
    assert (ended.status, ended.out) == (0, "('all', 'all', 'python', 100000)\n")
    assert ended.lines[-1].endswith(f"{SNAPSHOT}.")
    assert run_json("memory", SNAPSHOT)["peak_bytes"] == 512
    assert run("summary", "trace").stderr == ""


@pytest.mark.parametrize("steps", [1, 9])
def test_a_failure_leaves_its_snapshot_however_late_it_comes(program, steps):
    fail = f"train({steps})\nallocated(1024)\nraise torch.OutOfMemoryError"
    assert program(ALLOCATOR + fail, memory=True, steps=1).status == 1
    assert json.loads(gzip.decompress(SNAPSHOT.read_bytes()))["segments"][0]["total_size"] == 1024


def test_a_snapshot_that_fails_costs_no_trace(program):
    ended = program(ALLOCATOR + "del torch.cuda.memory._snapshot\ntrain(4)", memory=True, steps=1)
    assert "snapshot could not be saved" in ended.lines[-1]
    assert len(list(Path("trace").iterdir())) == 2


@pytest.mark.parametrize(("age", "is_near"), [(300, False), (590, True)])
def test_nccl_is_dumped_just_before_its_watchdog_aborts(monkeypatch, age, is_near):
    call = {"profiling_name": "nccl:all_reduce", "state": "scheduled", "timeout_ms": 600_000}
    call["time_created_ns"] = time.time_ns() - age * 10**9
    status = {"0": {"last_enqueued_collective": "8", "last_completed_collective": "7"}}

    def dump(**keywords):
        entries = {"entries": [call]} if keywords.get("includeCollectives", True) else {}
        return json.dumps({"pg_status": status, **entries}).encode()

    monkeypatch.setattr(torch._C._distributed_c10d, "_dump_nccl_trace_json", dump, raising=False)
    timeouts = flight.NcclTimeouts()
    assert [timeouts.is_near(100), timeouts.is_near(110)] == [False, is_near]
    assert flight.dump_flight() == dump()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_running_out_of_memory_on_a_real_device_leaves_a_snapshot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """import torch
kept = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
torch.empty(1 << 46, dtype=torch.uint8, device="cuda")
"""
    assert run("record", "--memory", "--", "-c", text).exit_code == 1
    assert run_json("memory", SNAPSHOT)["peak_bytes"] == 64 << 20
    events = json.loads(gzip.decompress(SNAPSHOT.read_bytes()))["device_traces"][0]
    assert [each["size"] for each in events if each["action"] == "oom"] == [1 << 46]
