"""Opening an Nsight export, beside a Kineto trace of as many events and beside nsys-ai.

`python -m benchmarks.nsight [1m|10m] [ROUNDS] [peer]`. nsys-ai runs only with `peer`, since its
DuckDB downloads an extension on first use.
"""

import resource
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness import SHARED, WORK, Command, measure, peer_python, print_table, workload
from benchmarks.scale_export import scale

OPEN = "import sys; from et_engine.job.opening import open_job; open_job(sys.argv[1:])"
COUNT = f"{OPEN}; print(sum(s.part.size for s in open_job(sys.argv[1:]).sources))"
ROWS = {"1m": 1_000_000, "10m": 10_000_000, "1m-spans": 680_000, "10m-spans": 6_800_000}
"""A third of the Kineto trace's events are arrows, which make no node. `-spans` omits those."""


def export(size: str) -> Path:
    path = WORK / f"{size}.sqlite"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        scratch = WORK / f"partial-{path.name}"
        scale(SHARED / "nsys" / "mnist_emit_nvtx.sqlite.gz", scratch, ROWS[size])
        scratch.replace(path)
    return path


def cold(command: Command, path: Path) -> tuple[float, float, float, str]:
    """Seconds, CPU seconds, megabytes and the output. A peer caches beside the link."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        (link := Path(folder, path.name)).hardlink_to(path)
        before = _cpu_seconds()
        found = measure([*command, link], {"ET_TUI_CACHE_DIR": folder})
        return found.seconds, _cpu_seconds() - before, found.megabytes, found.output


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(size: str = "10m", rounds: str = "3", peer: str = "") -> None:
    ours: Command = [sys.executable, "-c", COUNT]
    runs = {
        "et-tui, the export": (ours, export(size)),
        "et-tui, an export of as many nodes": (ours, export(f"{size}-spans")),
        "et-tui, a Kineto trace": (ours, workload(size)),
    }
    if peer:
        program = peer_python("nsys-ai", "nsys-ai==0.3.0").with_name("nsys-ai")
        runs["`nsys-ai summary`, the export"] = [program, "summary"], export(size)
    taken = [[cold(*run) for run in runs.values()] for _ in range(int(rounds))]
    rows = []
    for name, each in zip(runs, zip(*taken, strict=True), strict=True):
        seconds, cpu, megabytes = (median(one[at] for one in each) for at in range(3))
        nodes = f"{int(each[0][3]):,}" if name.startswith("et-tui") else ""
        rows.append((name, nodes, f"{seconds:.1f} s", f"{cpu:.1f} s", f"{megabytes:,.0f} MB"))
    print_table(("Opening, cold", "Nodes", "Time", "CPU time", "Memory"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
