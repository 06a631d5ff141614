"""Opening a trace, beside `json.load` and HTA: `python -m benchmarks.loading [WORKLOAD]...`.

Perfetto's trace processor joins in if `trace_processor_shell` is on the PATH.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from isal import igzip

from benchmarks.harness import (
    ET_TUI,
    JSON_LOAD,
    WORK,
    Measure,
    hta_python,
    interleave,
    measure,
    peak_megabytes,
    print_table,
    workload,
)
from tests.pty_terminal import Terminal

WORKLOADS = ("1m", "10m", "et", "stacks")
_HTA_LOAD = (
    "import os, sys; from hta.trace_analysis import TraceAnalysis; "
    "TraceAnalysis({0: sys.argv[1]}, os.path.dirname(sys.argv[1])); os._exit(0)"
)
_BROWSING = ["]", "O", "*", "pagedown", "w", "w", "d", "H", "down", "enter", "down", "enter", "]"]

Runs = dict[str, Callable[[], Measure]]


@contextmanager
def _cache(warm: bool) -> Iterator[dict[str, str]]:
    """The environment of a run: a cache that is kept between runs, or a new one."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        cache = str(WORK / "cache") if warm else folder
        yield {"ET_TUI_CACHE_DIR": cache, "ET_TUI_DATA_DIR": folder}


def summary(trace: Path, *, warm: bool, one_core: bool = False) -> Measure:
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] * one_core
    with _cache(warm) as env:
        return measure([*pinned, ET_TUI, "summary", trace], env)


def screen(trace: Path, sign: str, *, warm: bool, keys: list[str] | None = None) -> Measure:
    """The time until `sign` shows in a real terminal, and the peak memory after `keys`."""
    with _cache(warm) as env:
        began = time.perf_counter()
        with Terminal(ET_TUI, trace, env=env) as terminal:
            terminal.wait_for(sign, timeout=600)
            seconds = time.perf_counter() - began
            for key in keys or ():
                terminal.send(key)
                terminal.drain(1)
            status = Path(f"/proc/{terminal.process.pid}/status").read_text()
    return Measure(seconds, peak_megabytes(status))


def runs_on(name: str) -> Runs:
    trace = workload(name)
    summary(trace, warm=True)
    runs: Runs = {
        "cold summary": partial(summary, trace, warm=False),
        "warm summary": partial(summary, trace, warm=True),
    }
    if name != "10m":  # There it would need more than 10 GB.
        runs["json.load"] = partial(measure, [sys.executable, "-c", JSON_LOAD, trace])
    if name != "et":
        floor = [sys.executable, "-m", "benchmarks.decode_floor", trace]
        runs["decoding alone"] = partial(measure, floor)
        runs["cold summary, one core"] = partial(summary, trace, warm=False, one_core=True)
        screen(trace, "Ops", warm=True, keys=_BROWSING[:1])
        runs["warm, usable screen"] = partial(screen, trace, "Ops", warm=True, keys=_BROWSING)
    if name == "1m":
        runs["cold, first screen"] = partial(screen, trace, "et-tui", warm=False)
        runs["HTA load"] = partial(measure, [hta_python(), "-c", _HTA_LOAD, trace])
    if name != "et" and (perfetto := shutil.which("trace_processor_shell")):
        runs["Perfetto load"] = partial(measure, [perfetto, "-Q", "select 1", trace])
    return {f"{name}: {work}": run for work, run in runs.items()}


def text_megabytes(name: str) -> float:
    with igzip.open(workload(name)) as file:  # type: ignore[no-untyped-call]
        return sum(map(len, iter(lambda: file.read(1 << 20), b""))) / 1e6


# Ours, what it is set beside, which figure, and the largest ratio that meets the target.
TARGETS = [
    ("1m: cold summary", "1m: json.load", "seconds", 0.5),
    ("1m: cold summary", "1m: json.load", "megabytes", 0.3),
    ("1m: cold summary", "1m: HTA load", "seconds", 1 / 15),
    ("1m: cold summary", "1m: decoding alone", "seconds", None),
    ("1m: cold summary", "1m: Perfetto load", "seconds", None),
    ("1m: cold summary, one core", "1m: json.load", "seconds", None),
    ("1m: warm summary", "1m: json.load", "seconds", 0.2),
    ("1m: warm, usable screen", "1m: HTA load", "seconds", 1 / 40),
    ("1m: cold, first screen", "1m: HTA load", "seconds", 1 / 40),
    ("10m: cold summary", "1m: cold summary", "seconds", 11),
    ("10m: cold summary", "10m: decoding alone", "seconds", None),
    ("10m: cold summary", "10m: its text", "megabytes", 0.5),
    ("10m: warm, usable screen", "1m: warm, usable screen", "seconds", 2),
    ("10m: warm, usable screen", "500 MB", "megabytes", 1),
    ("et: cold summary", "et: json.load", "seconds", 0.3),
    ("et: cold summary", "et: json.load", "megabytes", 0.3),
    ("stacks: cold summary", "stacks: json.load", "seconds", None),
    ("stacks: cold summary", "stacks: json.load", "megabytes", None),
    ("stacks: cold summary", "stacks: decoding alone", "seconds", None),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    found: dict[str, Measure] = {}
    for name in args.workloads:  # Apart, or a small run would follow one that had filled memory.
        found |= interleave(runs_on(name), args.rounds)
    rows = [(key, f"{m.seconds:.2f}", f"{m.megabytes:,.0f}") for key, m in found.items()]
    print_table(["Work", "Seconds", "Peak MB"], rows)

    found["500 MB"] = Measure(0, 500)
    if "10m" in args.workloads:
        found["10m: its text"] = Measure(0, text_megabytes("10m"))
    table = []
    for ours, peer, figure, most in TARGETS:
        if ours in found and peer in found:
            ratio = getattr(found[ours], figure) / getattr(found[peer], figure)
            target = f"{_ratio(most)}: {'met' if ratio <= most else 'MISSED'}" if most else ""
            table.append((ours, peer, figure, _ratio(ratio), target))
    print_table(["Ours", "Beside", "Figure", "Ratio", "Target"], table)


def _ratio(value: float) -> str:
    return f"1/{1 / value:.1f}" if value < 0.095 else f"{value:.2f}"


if __name__ == "__main__":
    main()
