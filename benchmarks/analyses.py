"""Analyses of the 1M workload once it is loaded, beside HTA: `python -m benchmarks.analyses`.

Loading and imports are not timed, on either side. Each of our runs has a trace just opened and no
stored results, so nothing that an earlier run worked out is reused.
"""

import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import HTA, measure, peer_python, print_table, workload
from et_engine import Scope
from et_engine.analysis.critical_path import CriticalPath, critical_path
from et_engine.analysis.gpu.breakdown import gpu_time
from et_engine.analysis.gpu.device import device_time
from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.job.opening import open_job
from et_engine.model.trace import RankTrace

STEPS = 10
ROUNDS = 5
TARGET = 10

# HTA takes the steps as one window, which is quicker for it than one at a time.
_HTA = f"""
import json, os, statistics, sys, time
from hta.trace_analysis import TraceAnalysis

trace = TraceAnalysis({{0: sys.argv[1]}}, os.path.dirname(sys.argv[1]))

def path():
    graph, found = trace.critical_path_analysis(0, "ProfilerStep", (0, {STEPS - 1}))
    assert found and graph.critical_path_nodes

def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began

runs = {{
    "temporal": lambda: trace.get_temporal_breakdown(visualize=False),
    "kernels": lambda: trace.get_gpu_kernel_breakdown(visualize=False),
    "path": path,
}}
times = {{name: statistics.median(seconds(run) for _ in range(3)) for name, run in runs.items()}}
print(json.dumps(times), flush=True)
os._exit(0)
"""


def _paths(use: Callable[[CriticalPath], object]) -> Callable[[RankTrace], object]:
    def run(trace: RankTrace) -> object:
        steps = trace.steps["step"].sort()[:STEPS]
        return [use(critical_path(trace, Scope(step=step))) for step in steps]

    return run


_ROWS: list[tuple[str, Callable[[RankTrace], object], str, bool]] = [
    # What is timed, how, HTA's nearest analysis, and whether the two do the same work.
    ("Temporal breakdown", lambda trace: device_time(trace, Scope()), "temporal", True),
    ("The same, and by step, stream and cause", lambda t: gpu_time(t, Scope()), "temporal", False),
    ("Kernel breakdown (hotspots)", lambda t: hotspots(t, Scope(), "kernel"), "kernels", True),
    ("Hotspots by op", lambda trace: hotspots(trace, Scope(), "op"), "kernels", False),
    (f"Critical path of {STEPS} steps", _paths(lambda path: path.segments), "path", True),
    ("The same, and every event's slack", _paths(lambda p: (p.segments, p.slack())), "path", False),
]


def _seconds(file: Path, cache: Path, work: Callable[[RankTrace], object]) -> float:
    for results in cache.glob("*.results"):
        shutil.rmtree(results)
    trace = open_job([file]).trace()
    began = time.perf_counter()
    work(trace)
    return time.perf_counter() - began


def main() -> None:
    file = workload("1m")
    python = peer_python("hta-pandas2", HTA, "pandas<3")  # Its critical path fails on pandas 3.
    theirs = json.loads(measure([python, "-c", _HTA, file]).output.splitlines()[-1])
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ET_TUI_CACHE_DIR"] = cache
        for title, work, peer, is_alike in _ROWS:
            ours = statistics.median(_seconds(file, Path(cache), work) for _ in range(ROUNDS))
            ratio = theirs[peer] / ours
            verdict = f"{TARGET}x: {'met' if ratio >= TARGET else 'missed'}" if is_alike else ""
            rows.append([title, f"{ours:.3f} s", f"{theirs[peer]:.2f} s", f"{ratio:.1f}x", verdict])
    print_table(["1M, once loaded", "et-tui", "HTA", "HTA / et-tui", "Target"], rows)


if __name__ == "__main__":
    main()
