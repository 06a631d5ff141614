"""What the benchmarks share: workloads, the peers' environments, and whole-process timing."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
WORK = Path(os.environ.get("ET_TUI_BENCH_DIR", ROOT / "benchmarks" / "work"))
ET_TUI = Path(sys.executable).with_name("et-tui")
HTA = "HolisticTraceAnalysis==0.5.0"
JSON_LOAD = "import gzip, json, os, sys; json.load(gzip.open(sys.argv[1])); os._exit(0)"
"""The baseline. It exits at once, since freeing what it loaded is no part of loading."""

_TILED = {
    "1m": ("hta/ns_resolution.json.gz", 15),
    "10m": ("hta/ns_resolution.json.gz", 150),
    "50m": ("hta/ns_resolution.json.gz", 750),
    "et": ("param/1.1.0-chakra.0.0.4/resnet_2gpu_et.json.gz", 22),
    "pair-kineto": ("../recorded/transformer.kineto.json.gz", 114),
    "pair-et": ("../recorded/transformer.et.json.gz", 114),
}

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Measure:
    seconds: float
    megabytes: float
    """The peak resident memory of the process, plus those of the processes that it started."""
    output: str = ""
    child_megabytes: float = 0
    """The peak of the largest process that it started."""
    cpu_seconds: float = 0
    """Its own, and those of the processes that it started and waited for."""
    main_megabytes: float = 0
    """The peak of the process alone."""
    serial_seconds: float = 0
    """The CPU time of its main thread, which no number of cores shortens."""


def public_trace(name: str) -> Path:
    path = SHARED / "traces" / name
    if not path.exists():
        sys.exit(f"This benchmark needs the public traces in ../shared, and {name} is not there.")
    return path


def workload(name: str) -> Path:
    """`stacks` or one of `_TILED`, made on first use."""
    path = WORK / f"{name}.json.gz"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        scratch = WORK / f"partial-{path.name}"
        command: Command = [ROOT / "benchmarks" / "record_stacks.py", scratch]
        if name in _TILED:
            source, tiles = _TILED[name]
            tool = SHARED / "tools" / "scale_trace.py"
            command = [tool, public_trace(source), scratch, "--tiles", str(tiles)]
        subprocess.run([sys.executable, *command], check=True)
        scratch.replace(path)
    return path


def peer_python(name: str, *requirements: str) -> Path:
    """The Python of an environment that holds one peer, made on first use."""
    folder = WORK / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *requirements], check=True)
        (folder / "ready").touch()
    return folder / "bin" / "python"


def hta_python() -> Path:
    return peer_python("hta", HTA)


def measure(command: Command, env: Mapping[str, str] | None = None) -> Measure:
    """Run a command to its end. It must succeed."""
    peaks: dict[int, float] = {}
    done = threading.Event()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=out, stderr=errors, env={**os.environ, **(env or {})}
        )

        def watch() -> None:
            while not done.wait(0.05):
                _note_peaks(process.pid, peaks)

        threading.Thread(target=watch, daemon=True).start()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - began
        done.set()
        serial_seconds = _main_thread_seconds(process.pid)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} exited {process.returncode}:\n{errors.read()[-2000:]}")
        largest_child = max(peaks.values(), default=0)
        peaks[process.pid] = usage.ru_maxrss * 1024 / 1e6
        return Measure(
            seconds,
            sum(peaks.values()),
            out.read(),
            largest_child,
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            main_megabytes=peaks[process.pid],
            serial_seconds=serial_seconds,
        )


def interleave(runs: Mapping[str, Callable[[], Measure]], rounds: int) -> dict[str, Measure]:
    """Take the runs in turn, so that a slow spell of the machine hits all alike; give medians."""
    taken: dict[str, list[Measure]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            taken[name].append(run())
    return {
        name: Measure(
            statistics.median(one.seconds for one in each),
            statistics.median(one.megabytes for one in each),
            each[-1].output,
            cpu_seconds=statistics.median(one.cpu_seconds for one in each),
            main_megabytes=statistics.median(one.main_megabytes for one in each),
            serial_seconds=statistics.median(one.serial_seconds for one in each),
        )
        for name, each in taken.items()
    }


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, ready for docs/benchmarks.md."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def peak_megabytes(status: str) -> float:
    """The peak resident memory in the text of a process's /proc status."""
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _main_thread_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _note_peaks(pid: int, peaks: dict[int, float]) -> None:
    with suppress(OSError, IndexError):  # A process can end at any moment.
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                status = Path(f"/proc/{child}/status").read_text()
                peaks[child] = peak_megabytes(status)
                _note_peaks(child, peaks)
