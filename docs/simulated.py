"""The manual's inputs that no CPU can record: a simulated GPU run, as each profiler would write it.

One rank trains a perceptron in bfloat16. Each step waits for its loader, overlaps an all-reduce
with the backward pass, reads the loss, and runs an optimizer of many small kernels.
"""

import random
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests import build
from tests.engine.formats.nsys import exports

US = 1000
TOKENS, WIDTH, HIDDEN = 8192, 1024, 4096
COMPUTE, COMM = 7, 20
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
GEMM = "ampere_bf16_s16816gemm_bf16_128x128"


class Run:
    """A host thread that launches kernels, and the streams that run them in order."""

    def __init__(self, seed: int, gelu_us: int) -> None:
        self.random = random.Random(seed)
        self.gelu_us = gelu_us
        self.now = 1_000_000 * US
        self.free_at = {COMPUTE: 0, COMM: 0}
        self.events: list[dict] = []
        self.rows: list[tuple] = []
        for number in range(1, 6):
            with self.span("user_annotation", f"ProfilerStep#{number}"):
                self.step()

    def about(self, microseconds: int) -> int:
        return round(microseconds * US * (0.97 + 0.06 * self.random.random()))

    @contextmanager
    def span(self, category: str, name: str, *shapes: list[int]) -> Iterator[None]:
        start = self.now
        self.now += self.about(5)
        yield
        self.now += self.about(5)
        inputs = {"Input Dims": shapes, "Input type": ["c10::BFloat16"] * len(shapes)}
        self.events.append(build.span(category, name, start, self.now - start, **inputs))
        self.rows.append(exports.nvtx(name, start, self.now))

    def call(self, name: str, end: int) -> int:
        correlation = len(self.events)
        self.events.append(build.call(name, self.now, end - self.now, correlation))
        self.rows.append(exports.call(name, self.now, end, correlation))
        self.now = end
        return correlation

    def op(
        self, name: str, kernel: str, us: int, *shapes: list[int], stream: int = COMPUTE
    ) -> None:
        with self.span("cpu_op", name, *shapes):
            correlation = self.call("cudaLaunchKernel", self.now + self.about(6))
            start = max(self.now, self.free_at[COMPUTE], self.free_at[stream]) + self.about(2)
            end = self.free_at[stream] = start + self.about(us)
        self.events.append(build.kernel(kernel, start, end - start, correlation, stream=stream))
        self.rows.append(exports.kernel(kernel, start, end, correlation, stream=stream))

    def product(self, rows: int, inner: int, columns: int, us: int) -> None:
        self.op("aten::mm", GEMM, us, [rows, inner], [inner, columns])

    def step(self) -> None:
        hidden, weight = [TOKENS, HIDDEN], [WIDTH, HIDDEN]
        with self.span("user_annotation", LOADER):
            self.now += self.about(2500)
        for _ in range(4):
            self.product(TOKENS, WIDTH, HIDDEN, 270)
            self.op("aten::gelu", "gelu_kernel", self.gelu_us, hidden)
            self.product(TOKENS, HIDDEN, WIDTH, 280)
        for _ in range(4):
            with self.span("cpu_op", "autograd::engine::evaluate_function: MmBackward0"):
                self.product(TOKENS, WIDTH, HIDDEN, 270)
                self.product(HIDDEN, TOKENS, WIDTH, 420)
                self.op("aten::gelu_backward", "gelu_backward_kernel", 130, hidden, hidden)
                self.product(TOKENS, HIDDEN, WIDTH, 280)
                self.product(WIDTH, TOKENS, HIDDEN, 300)
                self.op("nccl:all_reduce", "ncclDevKernel_AllReduce_Sum", 900, stream=COMM)
        with self.span("cpu_op", "aten::item"):
            self.call("cudaDeviceSynchronize", max(self.free_at.values()) + self.about(4))
        with self.span("user_annotation", "Optimizer.step#SGD.step"):
            for _ in range(24):
                self.op("aten::mul_", "mul_kernel", 14, weight)


def write(folder: Path) -> None:
    """`gpu.json`; `slower.json`, with a slower GELU; `gpu.sqlite`; and `cut.json`, cut off."""
    folder.mkdir()
    device = {"id": 0, "name": "NVIDIA A100-SXM4-80GB", "totalGlobalMem": 79 << 30}
    header = {"deviceProperties": [device], "record_shapes": 1}
    run, slower = Run(seed=0, gelu_us=85), Run(seed=1, gelu_us=340)
    text = build.kineto_text(*run.events, **header)
    (folder / "gpu.json").write_text(text)
    (folder / "cut.json").write_text(text[: len(text) * 7 // 10])
    (folder / "slower.json").write_text(build.kineto_text(*slower.events, **header))
    shutil.move(exports.export(*run.rows), folder / "gpu.sqlite")
