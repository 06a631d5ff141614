"""What-if against reality: `python -m benchmarks.what_if`. It needs torch.

A CPU program is recorded, the trace predicts its step with one part halved, and then the program
is recorded with that part really halved. The two are recorded in turn, several times, so that a
slow spell of the machine falls on both.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from benchmarks.harness import print_table
from et_engine import Scope
from et_engine.analysis.critical_path import CriticalPath, critical_path
from et_engine.job.opening import open_job

ROUNDS = 15
TOLERANCE = 0.10
REPEATS = {"load": 8, "train": 8, "evaluate": 12}
"""Each part repeats one piece of work, so half of the repeats is half of the part."""


def program() -> Callable[[dict[str, int]], None]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(
        torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.Linear(512, 10)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, labels = torch.randn(256, 512), torch.randint(10, (256,))

    def step(repeats: dict[str, int]) -> None:
        with record_function("load"):
            for _ in range(repeats["load"]):
                time.sleep(0.004)
        with record_function("train"):
            for _ in range(repeats["train"]):
                torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        with record_function("update"):
            optimizer.step()
            optimizer.zero_grad()
        with record_function("evaluate"), torch.no_grad():
            for _ in range(repeats["evaluate"]):
                model(inputs).argmax(1).eq(labels).sum().item()

    return step


def record(step: Callable[[dict[str, int]], None], repeats: dict[str, int]) -> CriticalPath:
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        step(repeats)  # Warms the profiler up.
        with record_function("step"):
            step(repeats)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(file := str(Path(folder) / "trace.json"))
        return critical_path(open_job([file]).trace(), Scope(annotation="step"))


def main() -> None:
    step, rows = program(), []
    for part, repeats in REPEATS.items():
        rounds = []
        for _ in range(ROUNDS):
            before = record(step, REPEATS)
            after = record(step, REPEATS | {part: repeats // 2})
            predicted = before.what_if({part: 0.5}).predicted_ns
            rounds.append((before.length_ns, predicted, after.length_ns))
        before_ms, predicted_ms, after_ms = (
            statistics.median(column) / 1e6 for column in zip(*rounds, strict=True)
        )
        error = predicted_ms / after_ms - 1
        rows.append(
            [
                part,
                *(f"{ms:.1f} ms" for ms in (before_ms, predicted_ms, after_ms)),
                f"{error:+.1%}",
                f"{before_ms / after_ms - 1:+.1%}",
                f"{TOLERANCE:.0%}: {'met' if abs(error) <= TOLERANCE else 'missed'}",
            ]
        )
    header = ["Recorded", "Predicted", "Recorded again", "Error", "Error of predicting no change"]
    print_table(["Part halved", *header, "Target"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ET_TUI_CACHE_DIR"] = cache
        main()
