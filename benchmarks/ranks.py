"""Many ranks: opening 64 beside HTA, growth from 8 to 256, and the Ranks pane at 1,024.

    python -m benchmarks.ranks [hta] [growth] [memory] [pane]

Each rank is a copy of one public trace, with a rank and a clock of its own. Every opening starts
with an empty cache, and both programs may use all the cores. The app's memory is that of its main
process; the others' includes their workers.
"""

import gzip
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from isal import igzip

from benchmarks.harness import (
    ET_TUI,
    WORK,
    Command,
    Measure,
    hta_python,
    interleave,
    measure,
    peak_megabytes,
    print_table,
    public_trace,
)
from benchmarks.keys import press, settle
from benchmarks.loading import screen
from tests.pty_terminal import Terminal

LARGE = "hta/nccl.json.gz"  # 40,573 events
SMALL = "hta/two_ranks/rank-0.json.gz"  # 4,855 events

_HTA_OPENS = """
import sys
from hta.trace_analysis import TraceAnalysis
print(len(TraceAnalysis(trace_dir=sys.argv[1]).t.traces))
"""
# The harness adds up all processes, so the main one reports its own peak.
_WITH_OWN_PEAK = """
import atexit, pathlib
from et_tui.cli.main import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
main()
"""
_ADDING_UP: dict[str, Callable[[Path], Command]] = {
    "hotspots": lambda folder: ["hotspots", folder],
    "diff": lambda folder: ["diff", folder, folder, "--text"],
    "sql": lambda folder: ["sql", folder, "SELECT name, sum(self_ns) FROM nodes GROUP BY name"],
}
_KEYS = {
    "next, previous rank": ["down"] * 30 + ["up"] * 30,
    "next, previous step": ["left", "right"] * 20,
    "page": ["pagedown"] * 20 + ["pageup"] * 20,
    "sort": ["o"] * 10,
    "timeline of all ranks": ["t", *["w", "right", "d", "down", "s", "left", "a", "up"] * 5, "t"],
}


def job(source: str, ranks: int) -> Path:
    """A folder of `ranks` copies, made on first use."""
    folder = WORK / f"ranks-{Path(source).name.partition('.')[0]}-{ranks}"
    if not folder.exists():
        text = gzip.decompress(public_trace(source).read_bytes()).decode()
        text = re.sub(r'"baseTimeNanoseconds": *\d+,', "", text)
        before, after = re.split(r'"distributedInfo": *', text)
        after = after[json.JSONDecoder().raw_decode(after)[1] :]
        scratch = folder.with_name(f"partial-{folder.name}")
        scratch.mkdir(parents=True, exist_ok=True)
        for rank in range(ranks):
            info = json.dumps({"backend": "nccl", "rank": rank, "world_size": ranks})
            clock = rank // 8 * 3_000_000  # Hosts of eight ranks, 3 ms apart.
            whole = f'{before}"baseTimeNanoseconds": {clock}, "distributedInfo": {info}{after}'
            (scratch / f"rank-{rank}.json.gz").write_bytes(igzip.compress(whole.encode(), 1))
        scratch.replace(folder)
    return folder


def compare_ranks(folder: Path, ranks: int) -> tuple[Measure, float]:
    """Index every rank and match the collectives. Also gives the main process's peak in MB."""
    with tempfile.TemporaryDirectory(dir=WORK) as cache:
        command: Command = [sys.executable, "-c", _WITH_OWN_PEAK, "ranks", folder, "--json"]
        taken = measure(command, {"ET_TUI_CACHE_DIR": cache})
    answer, _, status = taken.output.partition("\n")
    rows = json.loads(answer)["rows"]
    assert len(rows) == ranks and all(row["matched"] and not row["unmatched"] for row in rows)
    return taken, peak_megabytes(status)


def beside_hta(ranks: int = 64, rounds: int = 5) -> None:
    folder = job(LARGE, ranks)
    runs = {
        "et-tui ranks": lambda: compare_ranks(folder, ranks)[0],
        "the app, to its Ranks pane": lambda: screen(folder, f"all {ranks:,}", warm=False),
        "HTA": lambda: measure([hta_python(), "-c", _HTA_OPENS, folder]),
    }
    found = interleave(runs, rounds)
    theirs = found["HTA"]
    assert int(theirs.output.split()[-1]) == ranks
    print_table(
        [f"{ranks} ranks, {len(os.sched_getaffinity(0))} cores", "seconds", "MB", "HTA / this"],
        [
            [name, f"{m.seconds:.1f}", f"{m.megabytes:,.0f}", f"{theirs.seconds / m.seconds:.1f}"]
            for name, m in found.items()
        ],
    )


def growth() -> None:
    taken = {ranks: compare_ranks(job(LARGE, ranks), ranks) for ranks in (8, 32, 64, 128, 256)}
    print_table(
        ["ranks", "seconds", "ms a rank", "main process, MB", "over 8 ranks'"],
        [
            [
                ranks,
                f"{run.seconds:.1f}",
                f"{1000 * run.seconds / ranks:.0f}",
                f"{peak:.0f}",
                f"{peak / taken[8][1]:.2f}",
            ]
            for ranks, (run, peak) in taken.items()
        ],
    )


def memory() -> None:
    """Peak memory of the commands that add up every rank. `diff` has the job on both sides."""
    rows = []
    for name, arguments in _ADDING_UP.items():
        few, many = (_peaks(arguments(job(LARGE, ranks))) for ranks in (8, 256))
        rows.append([name, *(f"{mb:.0f}" for mb in (*few, *many)), f"{many[0] / few[0]:.2f}"])
    titles = [f"{who} at {n}, MB" for n in (8, 256) for who in ("main", "largest worker")]
    print_table(["command", *titles, "main, 256 over 8"], rows)


def _peaks(arguments: Command) -> tuple[float, float]:
    """Of the main process and of the largest worker, in MB, from an empty cache."""
    with tempfile.TemporaryDirectory(dir=WORK) as cache:
        command: Command = [sys.executable, "-c", _WITH_OWN_PEAK, *arguments]
        taken = measure(command, {"ET_TUI_CACHE_DIR": cache})
    return peak_megabytes(taken.output), taken.child_megabytes


def pane(ranks: int = 1024) -> None:
    folder, rows = job(SMALL, ranks), []
    with tempfile.TemporaryDirectory(dir=WORK) as cache:
        for name in ("first opening", "from the cache"):
            began = time.perf_counter()
            with Terminal(ET_TUI, folder, env={"ET_TUI_CACHE_DIR": cache}) as terminal:
                terminal.wait_for(f"all {ranks:,}", timeout=600)
                rows.append([name, f"{time.perf_counter() - began:.1f} s", ""])
                if name == "from the cache":
                    rows += _keys(terminal)
    print_table([f"Ranks pane, {ranks:,} ranks", "median", "p95"], rows)


def _keys(terminal: Terminal) -> list[list[str]]:
    settle(terminal)
    rows = []
    for name, keys in _KEYS.items():
        times = [1000 * cost[0] for key in keys if (cost := press(terminal, key))]
        median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        rows.append([name, f"{median:.1f} ms", f"{p95:.1f} ms"])
    press(terminal, "end")
    began = time.perf_counter()
    terminal.send("enter")
    terminal.wait_for("ProfilerStep#")
    rows.append(["into the last rank", f"{1000 * (time.perf_counter() - began):.0f} ms", ""])
    status = Path(f"/proc/{terminal.process.pid}/status").read_text()
    return [*rows, ["peak memory", f"{peak_megabytes(status):.0f} MB", ""]]


if __name__ == "__main__":
    parts = {"hta": beside_hta, "growth": growth, "memory": memory, "pane": pane}
    for part in sys.argv[1:] or parts:
        parts[part]()
