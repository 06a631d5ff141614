"""The top finding's gain against reality: `python -m benchmarks.gains`. It needs torch.

A program with one fault is recorded, and `et-tui findings` must put that fault first and predict
the step without it. The program is then mended as the finding says, and recorded again. The two
are recorded in turn, so that a slow spell of the machine falls on both. Figures are medians.
"""

import json
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, schedule
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness import ET_TUI, measure, print_table

ROUNDS = {"sleeps": 3, "compute": 9}
TOLERANCE = {"sleeps": 0.05, "compute": 0.10}
WARM_UP, STEPS = 3, 5
BATCH, WIDTH = 256, 512

Step = Callable[[], None]


class Program(NamedTuple):
    name: str
    work: str
    rule: str
    """That of the finding which should come first."""
    build: Callable[[bool], Step]
    """Told whether to mend the fault."""
    with_stack: bool = False


class Files(Dataset[torch.Tensor]):
    """Each batch takes 150 ms to read."""

    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.15)
        return torch.ones(BATCH, WIDTH)


def training(work: str) -> Callable[[torch.Tensor], None]:
    """The part of a step that stays as it is."""
    if work == "sleeps":
        return lambda batch: time.sleep(0.08)
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(16)))
    return lambda batch: model(batch).sum().backward()


def slow_loader(work: str, is_mended: bool) -> Step:
    """Mended with workers."""
    workers = 6 if is_mended else 0
    loader = DataLoader(Files(), None, num_workers=workers, persistent_workers=is_mended)
    batches, train = iter(loader), training(work)
    return lambda: train(next(batches))


def optimizer_loop(is_mended: bool) -> Step:
    """Mended with fused=True."""
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(150)))
    optimizer, batch = torch.optim.AdamW(model.parameters(), fused=is_mended), torch.ones(8, 32)

    def step() -> None:
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def look_up(work: str) -> int:
    if work == "sleeps":
        time.sleep(0.15)
        return 0
    total = 0
    for number in range(2_000_000):
        total += number * number
    return total


def slow_function(work: str, is_mended: bool) -> Step:
    """Mended by keeping the function's result."""
    function, train = cache(look_up) if is_mended else look_up, training(work)
    batch = torch.ones(BATCH, WIDTH)

    def step() -> None:
        function(work)
        train(batch)

    return step


PROGRAMS = (
    *(Program("slow loader", w, "data_loader", partial(slow_loader, w)) for w in ROUNDS),
    Program("optimizer loop", "compute", "optimizer_loop", optimizer_loop),
    *(Program("slow function", w, "between_ops", partial(slow_function, w), True) for w in ROUNDS),
)


def record(program: Program, is_mended: bool, file: Path) -> float:
    """The mean step in ns, read from the file without et-tui."""
    step = program.build(is_mended)
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=0, warmup=WARM_UP, active=STEPS, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(file)),
        with_stack=program.with_stack,
    ) as profiler:
        for _ in range(WARM_UP + STEPS):
            step()
            profiler.step()
    events = json.loads(file.read_text())["traceEvents"]
    return statistics.mean(1000 * e["dur"] for e in events if e["name"].startswith("ProfilerStep#"))


def compare(program: Program, folder: Path) -> list[str]:
    before, after, predicted = [], [], []
    for number in range(ROUNDS[program.work]):
        before.append(record(program, False, slow := folder / f"slow-{number}.json"))
        after.append(record(program, True, folder / f"mended-{number}.json"))
        taken = measure([ET_TUI, "findings", slow, "--json"], {"ET_TUI_CACHE_DIR": f"{folder}/c"})
        first = json.loads(taken.output)["rows"][0]
        if (first["rule"], first["of"]) == (program.rule, "mean step"):
            predicted.append(first["after_ns"])
    named = f"{len(predicted)} of {len(before)}"
    row, real = [program.name, program.work, named, _ms(before)], statistics.median(after)
    if not predicted:
        return [*row, "", _ms(after), "", "missed"]
    error, most = statistics.median(predicted) / real - 1, TOLERANCE[program.work]
    is_met = abs(error) <= most and 2 * len(predicted) > len(before)
    verdict = f"{most:.0%}: {'met' if is_met else 'missed'}"
    return [*row, _ms(predicted), _ms(after), f"{error:+.1%}", verdict]


def _ms(values: list[float]) -> str:
    return f"{statistics.median(values) / 1e6:.1f} ms"


def main() -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # Its workers only sleep.
    torch.manual_seed(0)
    torch.set_num_threads(1)
    rows = []
    for program in PROGRAMS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(compare(program, Path(folder)))
    times = ["Recorded", "Predicted", "Recorded again"]
    print_table(["Program", "Work", "Fault first", *times, "Error", "Target"], rows)


if __name__ == "__main__":
    main()
