"""Opening a trace, beside its peers: `python -m benchmarks.loading [--quick] [WORKLOAD]...`.

The peers are `json.load`, HTA and, if `trace_processor_shell` is on the PATH, Perfetto.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from isal import igzip

from benchmarks.harness import (
    ET_TUI,
    JSON_LOAD,
    ROOT,
    WORK,
    Measure,
    hta_python,
    interleave,
    measure,
    peak_megabytes,
    print_table,
    workload,
)
from benchmarks.keys import settle
from tests.pty_terminal import Terminal

ROUNDS = {"sample": 9, "1m": 5, "10m": 3, "50m": 1, "et": 3, "stacks": 3}
QUICK_ROUNDS = {"sample": 3, "1m": 3, "10m": 1, "et": 1}
_SAMPLE = ROOT / "samples" / "cpu.kineto.json.gz"
_HTA_LOAD = (
    "import os, sys; from hta.trace_analysis import TraceAnalysis; "
    "TraceAnalysis({0: sys.argv[1]}, os.path.dirname(sys.argv[1])); os._exit(0)"
)
_TIME_BY_NAME = "SELECT name, sum(dur) FROM slice GROUP BY name ORDER BY 2 DESC LIMIT 10"
_BROWSING = ["]", "O", "*", "pagedown", "w", "w", "d", "H", "down", "enter", "down", "enter", "]"]
_WIDENING = ["u", "H"]
_OTHER_BUILD = ", other build"
_SLACK = 1.1
"""Two times within this ratio count as the same."""

Runs = dict[str, Callable[[], Measure]]


@contextmanager
def _cache(warm: bool) -> Iterator[dict[str, str]]:
    """The environment of a run: a cache that is kept between runs, or a new one."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        cache = str(WORK / "cache") if warm else folder
        yield {"ET_TUI_CACHE_DIR": cache, "ET_TUI_DATA_DIR": folder}


def summary(trace: Path, program: Path = ET_TUI, *, warm: bool, one_core: bool = False) -> Measure:
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_core else []
    with _cache(warm) as env:
        return measure([*pinned, program, "summary", trace], env)


def screen(
    trace: Path, sign: str, program: Path = ET_TUI, *, warm: bool, keys: Sequence[str] = ()
) -> Measure:
    """The time until `sign` shows in a real terminal, and the app's own peak after `keys`."""
    with _cache(warm) as env:
        began = time.perf_counter()
        with Terminal(program, trace, env=env) as terminal:
            terminal.wait_for(sign, timeout=1200)
            seconds = time.perf_counter() - began
            if keys:
                settle(terminal)  # It judges the whole trace first.
            for key in keys:
                terminal.send(key)
                settle(terminal)
            peak = peak_megabytes(Path(f"/proc/{terminal.process.pid}/status").read_text())
    return Measure(seconds, peak, main_megabytes=peak)


def runs_on(name: str, is_quick: bool, other_build: Path | None) -> Runs:
    trace = _SAMPLE if name == "sample" else workload(name)
    runs: Runs = {}
    if name in ("10m", "50m"):
        runs["cold, first step's host tree"] = partial(screen, trace, "Host tree", warm=False)
    if name == "50m" or (name == "10m" and not is_quick):
        runs["cold, browsing a step"] = partial(screen, trace, "Ops", warm=False, keys=_BROWSING)
    if name != "50m":
        runs |= _of_any_build(name, trace, ET_TUI)
        if other_build:
            theirs = _of_any_build(name, trace, other_build)
            runs |= {work + _OTHER_BUILD: run for work, run in theirs.items()}
    if name == "10m":  # From an empty cache, or it would only read the stored results.
        runs["widened to the whole"] = partial(screen, trace, "Ops", warm=False, keys=_WIDENING)
    if name in ("1m", "10m", "stacks"):
        floor = [sys.executable, "-m", "benchmarks.decode_floor", trace]
        runs["decoding alone"] = partial(measure, floor)
        if perfetto := shutil.which("trace_processor_shell"):
            runs["Perfetto"] = partial(measure, [perfetto, "-Q", _TIME_BY_NAME, trace])
        if not is_quick:
            runs["cold summary, one core"] = partial(summary, trace, warm=False, one_core=True)
    if name in ("1m", "et", "stacks") and not is_quick:  # 10M would need more than 10 GB.
        runs["json.load"] = partial(measure, [sys.executable, "-c", JSON_LOAD, trace])
    if name == "1m" and not is_quick:
        runs["HTA load"] = partial(measure, [hta_python(), "-c", _HTA_LOAD, trace])
    return {f"{name}: {work}": run for work, run in runs.items()}


def _of_any_build(name: str, trace: Path, program: Path) -> Runs:
    summary(trace, program, warm=True)
    runs: Runs = {
        "cold summary": partial(summary, trace, program, warm=False),
        "warm summary": partial(summary, trace, program, warm=True),
    }
    if name != "et":
        keys = () if name == "sample" else _BROWSING
        screen(trace, "Ops", program, warm=True, keys=keys[:1])
        runs["warm, usable screen"] = partial(screen, trace, "Ops", program, warm=True, keys=keys)
    if name == "1m":
        runs["cold, first screen"] = partial(screen, trace, "et-tui", program, warm=False)
    return runs


def text_megabytes(name: str) -> float:
    with igzip.open(workload(name)) as file:  # type: ignore[no-untyped-call]
        return sum(map(len, iter(lambda: file.read(1 << 20), b""))) / 1e6


# Ours, what it is set beside, which figure, and the largest ratio that meets the target.
TARGETS = [
    ("1m: cold summary", "1m: json.load", "seconds", 0.5),
    ("1m: cold summary", "1m: json.load", "megabytes", 0.3),
    ("1m: cold summary", "1m: HTA load", "seconds", 1 / 15),
    ("1m: cold summary", "1m: decoding alone", "seconds", None),
    ("1m: cold summary", "1m: Perfetto", "seconds", 1 / 2),
    ("1m: cold summary, one core", "1m: json.load", "seconds", None),
    ("1m: warm summary", "1m: json.load", "seconds", 0.2),
    ("1m: warm, usable screen", "1m: HTA load", "seconds", 1 / 40),
    ("1m: cold, first screen", "1m: HTA load", "seconds", 1 / 40),
    ("10m: cold summary", "1m: cold summary", "seconds", 11),
    ("10m: cold summary", "10m: decoding alone", "seconds", None),
    ("10m: cold summary", "10m: Perfetto", "seconds", 1 / 4),
    ("10m: cold summary", "500 MB", "main_megabytes", 1),
    ("10m: cold, first step's host tree", "2 s", "seconds", 1),
    ("10m: widened to the whole", "600 MB", "main_megabytes", 1),
    ("50m: cold, browsing a step", "1,500 MB", "main_megabytes", 1),
    ("50m: cold, browsing a step", "10m: cold, browsing a step", "seconds", 5 * _SLACK),
    ("10m: cold summary", "10m: its text", "megabytes", 0.5),
    ("10m: warm, usable screen", "1m: warm, usable screen", "seconds", 2),
    ("10m: warm, usable screen", "500 MB", "megabytes", 1),
    ("et: cold summary", "et: json.load", "seconds", 0.3),
    ("et: cold summary", "et: json.load", "megabytes", 0.3),
    ("stacks: cold summary", "stacks: json.load", "seconds", None),
    ("stacks: cold summary", "stacks: json.load", "megabytes", None),
    ("stacks: cold summary", "stacks: Perfetto", "seconds", None),
    ("stacks: cold summary", "stacks: decoding alone", "seconds", None),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(ROUNDS))
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and no Python peers")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--beside", type=Path, metavar="ET-TUI", help="another build's command")
    args = parser.parse_args()
    if unknown := set(args.workloads) - ROUNDS.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    WORK.mkdir(parents=True, exist_ok=True)
    rounds = QUICK_ROUNDS if args.quick else ROUNDS
    found: dict[str, Measure] = {}
    for name in args.workloads or rounds:  # Apart, or a small run would follow a memory-filler.
        runs = runs_on(name, args.quick, args.beside)
        found |= interleave(runs, args.rounds or rounds.get(name, 1))
    _print_figures(found)
    _print_targets(found)


def _print_figures(found: dict[str, Measure]) -> None:
    rows = []
    for work, m in found.items():
        cpu = ["", ""]
        if m.cpu_seconds:
            share = min(1, m.serial_seconds / m.cpu_seconds)
            cpu = [f"{m.cpu_seconds:.2f}", f"{m.serial_seconds:.2f}, {share:.0%}"]
        memory = f"{m.main_megabytes:,.0f}", f"{m.megabytes:,.0f}" if m.cpu_seconds else ""
        rows.append((work, f"{m.seconds:.2f}", *cpu, *memory))
    print_table(["Work", "Seconds", "CPU", "Of that, serial", "Peak MB", "With workers"], rows)


def _print_targets(found: dict[str, Measure]) -> None:
    peers = found | {"2 s": Measure(2, 0)}
    peers |= {f"{mb:,} MB": Measure(0, mb, main_megabytes=mb) for mb in (500, 600, 1500)}
    if "10m: cold summary" in found:
        peers["10m: its text"] = Measure(0, text_megabytes("10m"))
    no_slower = [(work, work + _OTHER_BUILD, "seconds", _SLACK) for work in found]
    table = []
    for ours, peer, figure, most in (*TARGETS, *no_slower):
        if ours in found and peer in peers:
            ratio = getattr(found[ours], figure) / getattr(peers[peer], figure)
            target = f"{_ratio(most)}: {'met' if ratio <= most else 'MISSED'}" if most else ""
            table.append((ours, peer, figure.replace("_", " "), _ratio(ratio), target))
    print_table(["Ours", "Beside", "Figure", "Ratio", "Target"], table)


def _ratio(value: float) -> str:
    return f"1/{1 / value:.1f}" if value < 0.095 else f"{value:.2f}"


if __name__ == "__main__":
    main()
