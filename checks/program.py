"""Train a small model in a known way: `python -m checks.program KIND DEVICE MEASURED.json`."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from checks import known

Backward = Callable[[], Tensor]
"""Computes the gradients, and returns the loss."""


class SlowData(IterableDataset[int]):
    def __init__(self) -> None:
        self.slept_ns: list[int] = []

    def __iter__(self) -> Iterator[int]:
        while True:
            start = time.perf_counter_ns()
            time.sleep(known.LOADER_SECONDS)
            self.slept_ns.append(time.perf_counter_ns() - start)
            yield 0


class Clock:
    """The time at which each step's work ended. It makes the host wait for nothing."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._times: list[int] = []
        self._events: list[torch.cuda.Event] = []

    def tick(self) -> None:
        self._times.append(time.perf_counter_ns())
        if self._on_gpu:
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record()

    def mean_ns(self, steps: tuple[int, ...]) -> float:
        before, last = steps[0] - 1, steps[-1]
        if not self._on_gpu:
            return (self._times[last] - self._times[before]) / len(steps)
        torch.cuda.synchronize()
        return float(self._events[before].elapsed_time(self._events[last])) * 1e6 / len(steps)


def eager(model: Callable[[Tensor], Tensor], weights: nn.Module, batch: Tensor) -> Backward:
    def backward() -> Tensor:
        weights.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        return loss.detach()

    return backward


def captured(backward: Backward) -> Backward:
    """As torch's manual has it: warm up on a side stream, and let the graph own the gradients."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            backward()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = backward()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


def backward_of(kind: str, model: nn.Module, batch: Tensor) -> Backward:
    if kind == "graph":
        return captured(eager(model, model, batch))
    if kind == "compiled":
        # Triton needs a C compiler, and Inductor on a CPU one for C++.
        backend = "inductor" if batch.is_cuda and shutil.which("gcc") else "aot_eager"
        return eager(torch.compile(model, backend=backend), model, batch)
    return eager(model, model, batch)


def train(kind: str, device: str) -> known.Measured:
    on_gpu = device == "cuda"
    rows, width, spike = (4096, 4096, 1536 * known.MIB) if on_gpu else (1024, 512, 64 * known.MIB)
    if kind == "starved":
        rows = width = 64
    torch.manual_seed(0)
    torch.set_num_threads(1)
    layers = [part for _ in range(known.LAYERS) for part in (nn.Linear(width, width), nn.GELU())]
    model = nn.Sequential(*layers).to(device)
    backward = backward_of(kind, model, torch.randn(rows, width, device=device))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    data, clock, kept, peaks = SlowData(), Clock(on_gpu), [], []
    batches = iter(DataLoader(data, batch_size=None))
    for _ in range(known.STEPS):
        if kind == "starved":
            next(batches)
        if kind == "plain":
            torch.empty(spike, dtype=torch.uint8, device=device)
            kept.append(torch.empty(known.LEAK_BYTES, dtype=torch.uint8, device=device))
        loss = backward()
        if kind == "plain":
            loss.item()
            time.sleep(known.LOGGING_SECONDS)
        optimizer.step()
        clock.tick()
        if on_gpu:
            peaks.append(torch.cuda.max_memory_allocated())
            torch.cuda.reset_peak_memory_stats()
    loader_ns = data.slept_ns[known.STEP] if data.slept_ns else 0
    peak = peaks[known.STEP] if peaks else None
    return known.Measured(on_gpu, clock.mean_ns(known.CLOCKED), loader_ns, spike, peak)


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(json.dumps(train(*sys.argv[1:3])._asdict()))
