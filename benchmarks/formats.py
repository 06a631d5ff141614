"""Validating, following and converting large traces, beside `json.load` of the same file."""

import sys
import tempfile

from benchmarks.harness import ET_TUI, JSON_LOAD, measure, print_table, workload


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        out = ["-o", f"{folder}/out", "--force"]
        commands = {
            "et": [["validate"], ["tensors"], ["convert", "--to", "graphml", *out]],
            "1m": [["convert", "--to", to, *out] for to in ("parquet", "collapsed", "chrome")],
        }
        for name, listed in commands.items():
            peer = measure([sys.executable, "-c", JSON_LOAD, workload(name)])
            for command in listed:
                with tempfile.TemporaryDirectory() as cache:
                    ours = measure([ET_TUI, *command, workload(name)], {"ET_TUI_CACHE_DIR": cache})
                time = f"{ours.seconds:.1f} s ({ours.seconds / peer.seconds:.2f}×)"
                memory = f"{ours.megabytes:,.0f} MB ({ours.megabytes / peer.megabytes:.2f}×)"
                rows.append((name, f"`{' '.join(command[:3])}`", time, memory))
    print_table(("Workload", "Command, cold", "Time (× json.load)", "Memory (× json.load)"), rows)


if __name__ == "__main__":
    main()
