"""The path of one step through many small ranks, beside opening them. It needs Dask.

    python -m benchmarks.job_path [RANKS]

The ranks are those of `benchmarks.ranks`. Opening starts with an empty cache, and the others
find the indexes that it left. Memory and CPU time include the workers, except on the cluster.
"""

import json
import os
import resource
import sys
import tempfile

from distributed import LocalCluster

from benchmarks.harness import ET_TUI, WORK, Command, Measure, measure, print_table
from benchmarks.ranks import SMALL, job


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare(ranks: int) -> None:
    folder = job(SMALL, ranks)
    rows: list[list[str]] = []

    def timed(name: str, command: Command) -> Measure:
        before = _cpu_seconds()
        taken = measure([ET_TUI, *command, "--json"])
        seconds = taken.seconds, _cpu_seconds() - before
        rows.append([name, *(f"{each:.1f}" for each in seconds), f"{taken.megabytes:,.0f}"])
        return taken

    opening = timed("opening (`ranks`)", ["ranks", folder])
    step = json.loads(opening.output)["steps"][-1]
    path: Command = ["critical-path", folder, "--step", str(step)]
    what_if: Command = [*path, "--what-if", "aten::*=0.5@3", "--transfers", "0.5"]
    walked = timed("the path of a step", path)
    assert len(json.loads(walked.output)["ranks"]) == ranks
    here = timed("that, and a what-if on every rank", what_if)
    with LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        there = timed("the same on Dask", [*what_if, "--scheduler", cluster.scheduler_address])
    print_table([f"{ranks:,} ranks", "Seconds", "CPU seconds", "Peak MB"], rows)
    print(f"The path takes {walked.seconds / opening.seconds:.2f} of the time of opening.")
    if there.output != here.output:
        sys.exit("Dask gave another answer.")
    print("Dask gave the same answer.")


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as cache:
        os.environ["ET_TUI_CACHE_DIR"] = cache
        compare(int(sys.argv[1]) if sys.argv[1:] else 1024)
