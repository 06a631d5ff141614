"""Replay and recording on a GPU. These are skipped where there is none."""

import subprocess
import sys

import pytest
import torch

from et_engine import Scope, TraceError

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@needs_gpu
def test_a_step_recorded_on_a_gpu_replays_on_it_beside_its_device_times(replay, record, tmp_path):
    layer, x = torch.nn.Linear(2048, 2048).cuda(), torch.randn(4096, 2048, device="cuda")
    paths = record(lambda: layer(x).sum().backward())
    run = replay(*paths, device=None, iterations=3, export=tmp_path / "repro.py")
    assert (run.device, run.comparable) == ("cuda:0", True)
    assert (run.ops.ran, run.ops.shape_mismatches) == (run.ops.selected, 0)
    (linear,) = [op for op in run.calls if op.name == "aten::linear"]
    assert linear.median_ns > 0 < linear.recorded_ns
    assert b"on cuda" in subprocess.check_output([sys.executable, tmp_path / "repro.py"])


@needs_gpu
def test_one_rank_runs_its_collectives_on_nccl(replay, samples):
    run = replay(samples / "ddp", scope=Scope(rank=0, step=2), device="cuda", mode="comm")
    assert run.ops.ran == run.ops.selected


def test_a_gpu_that_is_not_there_is_refused(replay, pair):
    with pytest.raises(TraceError, match=r"cuda:63 needs 64 GPU.*--device cpu"):
        replay(*pair, scope=Scope(step=2), device="cuda:63")
