"""Run the benchmarks in turn, as `make bench` does: `python -m benchmarks.run [NAME]...`."""

import subprocess
import sys

from benchmarks.harness import ROOT

ALL = (
    "loading",
    "analyses",
    "keys",
    "source",
    "ranks",
    "job_path",
    "what_if",
    "job_what_if",
    "pipelines",
    "gains",
    "replay",
    "formats",
    "commands",
    "snapshot",
    "nsight",
)
"""`replay_coverage` takes far longer and `over_ssh` needs an sshd, so those run only by name."""

if __name__ == "__main__":
    failed = []
    for name in sys.argv[1:] or ALL:
        print(f"## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT).returncode:
            failed.append(name)
    sys.exit(f"These did not run to the end: {', '.join(failed)}." if failed else 0)
