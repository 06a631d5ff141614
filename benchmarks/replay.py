"""How near a replayed step is to the real one, and how soon a second replay starts.

Each model is recorded here and now. Real steps, with no profiler, and replays then take turns,
so that a slow spell of the machine hits both alike. The ratio is the median of the rounds' own,
and the target is 0.85 to 1.15.

A replay keeps the memory that it frees. The real step hands it back or not as glibc sees fit, and
its page faults are shown beside what the replay says of them. So all is measured twice: as it is,
and with the real step made to keep its pages too.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from operator import truediv

import torch
from torch import nn
from torch.nn import functional as F

import et_engine
from benchmarks.harness import ROOT, print_table
from et_engine.job.opening import open_job
from et_engine.replay import selection
from et_engine.replay.protocol import Settings
from et_engine.replay.runner import Replayer
from samples.train import Transformer

ROUNDS, PASSES = 9, 3
KEEP_PAGES = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 30))
Step = Callable[[], None]


def training(model: nn.Module, optimizer: torch.optim.Optimizer, *batch: torch.Tensor) -> Step:
    def step() -> None:
        F.cross_entropy(model(batch[0]).flatten(0, -2), batch[1].flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def transformer() -> Step:
    model = Transformer(words=2000, width=256, heads=4, layers=4)
    return training(model, torch.optim.AdamW(model.parameters()), *torch.randint(2000, (2, 8, 128)))


def convnet() -> Step:
    layers: list[nn.Module] = []
    for narrow, wide in ((3, 32), (32, 64), (64, 128)):
        layers += [nn.Conv2d(narrow, wide, 3, padding=1), nn.BatchNorm2d(wide), nn.ReLU()]
        layers += [nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return training(model, optimizer, torch.randn(32, 3, 48, 48), torch.randint(10, (32,)))


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def accuracy(name: str, step: Step, replayer: Replayer) -> list[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        with et_engine.Recorder(folder, steps=1, skip=3) as recorder:
            while not recorder.done:
                step()
                recorder.step()
        kineto, et = recorder.paths
        traces = {"both": [kineto, et], "ET alone": [et], "Kineto alone": [kineto]}
        chosen = {
            files: selection.of_scope(open_job(paths).trace(), et_engine.Scope())
            for files, paths in traces.items()
        }
        settings = Settings(device="cpu", threads=torch.get_num_threads(), iterations=PASSES)
        real: list[float] = []
        replayed: dict[str, list[float]] = {files: [] for files in chosen}
        runs, faults = {}, []
        for turn in range(ROUNDS):
            step()
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            real.append(statistics.median([seconds(step) for _ in range(PASSES)]))
            faults.append((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) // PASSES)
            order = deque(chosen)
            order.rotate(turn)  # What ran just before leaves its mark on the caches.
            for files in order:
                runs[files] = replayer.replay(chosen[files], settings)
                replayed[files].append(statistics.median(runs[files].samples_ns) / 1e9)
    truth = statistics.median(real)
    print(f"{name}: {min(faults):,} to {max(faults):,} page faults in a real step.")
    print(*(f"Its replay says: {note}" for note in runs["both"].notes), "", sep="\n")
    return [
        [
            *(name, files, f"{run.ops.ran:,} of {run.ops.selected:,}", f"{truth * 1e3:.1f} ms"),
            f"{statistics.median(replayed[files]) * 1e3:.1f} ms",
            f"{min(replayed[files]) * 1e3:.1f} to {max(replayed[files]) * 1e3:.1f} ms",
            f"{statistics.median(map(truediv, replayed[files], real)):.2f}",
        ]
        for files, run in runs.items()
    ]


def start_up() -> list[object]:
    """One small op, from asking to the result."""
    trace = open_job([ROOT / "samples" / "cpu.et.json.gz"]).trace()
    one = selection.of_nodes(trace, [trace.nodes.filter(name="aten::gelu")["id"][0]])
    with Replayer() as replayer:
        first, *rest = (seconds(lambda: replayer.replay(one, Settings())) for _ in range(6))
    warm = statistics.median(rest)
    return [f"{first * 1e3:,.0f} ms", f"{warm * 1e3:,.0f} ms", f"{warm / first:.3f}"]


def main() -> None:
    torch.manual_seed(0)
    keeps_pages = KEEP_PAGES.keys() <= os.environ.keys()
    allocator = "pages kept" if keeps_pages else "glibc's defaults"
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {allocator}\n")
    with Replayer() as replayer:
        rows = accuracy("transformer", transformer(), replayer)
        rows += accuracy("convnet", convnet(), replayer)
    titles = ["Model", "Replayed from", "Ops run", "Real step", "Replayed step", "Range", "Ratio"]
    print_table(titles, rows)
    if not keeps_pages:
        print_table(["First replay", "Later ones, in the warm worker", "Ratio"], [start_up()])
        again = [sys.executable, "-m", __spec__.name]
        subprocess.run(again, env=os.environ | KEEP_PAGES, check=True)


if __name__ == "__main__":
    main()
