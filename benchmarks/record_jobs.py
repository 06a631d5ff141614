"""Record jobs on gloo with one slow rank, and again with that rank mended, for `job_what_if`.

    python -m benchmarks.record_jobs FOLDER sleeps|compute ROUNDS [JOB...]

Each recording is a folder, FOLDER/JOB/slow-0, FOLDER/JOB/mended-0 and so on. The two are recorded
in turn, so that a slow spell of the machine falls on both.
"""

import gc
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.profiler import ProfilerActivity, profile, schedule

RANKS = {"sleeps": 4, "compute": 2}
"""Ranks that compute need a core each."""
SLOW_RANK = 1
SLOWER = 2
STEPS = 4
WIDTH, BLOCKS, BATCH, MICROBATCHES = 64, 4, 16, 4
_SLEEP_S = 0.04
_PRODUCTS = 4

Step = Callable[[], None]


class Load:
    """A block's work in each pass, which the slow rank does `SLOWER` times over."""

    def __init__(self, work: str) -> None:
        self.times = 1
        self._matrix = torch.randn(512, 512) if work == "compute" else None

    def run(self) -> None:
        if self._matrix is None:
            time.sleep(_SLEEP_S * self.times)
        else:
            for _ in range(_PRODUCTS * self.times):
                torch.mm(self._matrix, self._matrix)


class Work(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, load: Load) -> torch.Tensor:
        ctx.load = load
        load.run()
        return x.clone()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        ctx.load.run()
        return grad, None


class Block(nn.Module):
    def __init__(self, load: Load) -> None:
        super().__init__()
        self.up, self.down, self.load = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), load

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = self.down(Work.apply(self.up(x).relu(), self.load))
        return out


def _model(load: Load) -> nn.Sequential:
    return nn.Sequential(*(Block(load) for _ in range(BLOCKS)))


def _training(model: nn.Module) -> Step:
    optimizer, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(BATCH, WIDTH)

    def step() -> None:
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def ddp(load: Load) -> Step:
    return _training(nn.parallel.DistributedDataParallel(_model(load), bucket_cap_mb=0.04))


def fsdp2(load: Load) -> Step:
    from torch.distributed.fsdp import fully_shard

    model, mesh = _model(load), init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return _training(model)


def tensor_parallel(load: Load) -> Step:
    from torch.distributed.tensor import parallel

    model, mesh = _model(load), init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model:
        plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        parallel.parallelize_module(block, mesh, plan)
    return _training(model)


def gpipe(load: Load) -> Step:
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    rank, size, block = dist.get_rank(), dist.get_world_size(), Block(load)
    stage = PipelineStage(block, rank, size, torch.device("cpu"))
    pipeline = ScheduleGPipe(stage, MICROBATCHES, loss_fn=nn.functional.mse_loss)
    optimizer, x = torch.optim.SGD(block.parameters(), lr=0.01), torch.randn(BATCH, WIDTH)

    def step() -> None:
        pipeline.step(*([x] if rank == 0 else []), target=x if rank == size - 1 else None)
        optimizer.step()
        optimizer.zero_grad()

    return step


JOBS = {job.__name__: job for job in (ddp, fsdp2, tensor_parallel, gpipe)}


def _record(step: Step, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    file = str(folder / f"rank-{dist.get_rank()}.json")
    # A full collection stops a rank for over 0.1 s, in whichever recording it happens to fall.
    gc.collect()
    gc.freeze()
    dist.barrier()
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=0, warmup=1, active=STEPS, repeat=1),
        record_shapes=True,
    ) as profiler:
        for _ in range(1 + STEPS):
            step()
            profiler.step()
    profiler.export_chrome_trace(file)


def _run_rank(rank: int, folder: Path, work: str, rounds: int, jobs: list[str]) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    store = f"file://{folder.absolute() / 'store'}"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS[work])
    load = Load(work)
    for name in jobs:
        step = JOBS[name](load)
        step()
        for number in range(rounds):
            for state, times in (("slow", SLOWER), ("mended", 1)):
                load.times = times if rank == SLOW_RANK else 1
                _record(step, folder / name / f"{state}-{number}")
    dist.barrier()
    dist.destroy_process_group()


def record(folder: Path, work: str, rounds: int, jobs: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.multiprocessing.spawn(_run_rank, (folder, work, rounds, jobs), nprocs=RANKS[work])


if __name__ == "__main__":
    record(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4:] or [*JOBS])
