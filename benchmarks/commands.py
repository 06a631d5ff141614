"""Each command on an empty cache, as a multiple of a cold `summary` of the same files.

`python -m benchmarks.commands [--all] [--rounds N] [WORKLOAD]...` times the commands that decode
every node, or with `--all` the rest too.
"""

import argparse
import shlex
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import ET_TUI, Command, Measure, interleave, measure, print_table, workload

TARGET = 3
PLAN = "planning a replay"
_OPENING = "summary"
_ARGS = 'sql "SELECT key, count(*), sum(number) FROM args GROUP BY key"'
_FILES = {"1m": ["1m"], "et": ["et"], "pair": ["pair-kineto", "pair-et"]}
_HEAVIEST = {
    "1m": ["convert --to chakra", "convert --to et+", _ARGS],
    "et": ["tensors", PLAN, _ARGS],
    "pair": ["convert --to chakra", "convert --to et+", "tensors", PLAN],
}
_OF_ANY = [
    *("threads", "tree --depth 3", "hotspots", "findings", "critical-path", "report", "validate"),
    *(f"convert --to {to}" for to in ("parquet", "dot", "graphml", "collapsed")),
]
_OF_TIMED = ["steps", "ranks", "compiles", "callers --of aten::empty", "convert --to chrome"]
_OF_SHAPES = ["hotspots --by shape", 'sql "SELECT sum(flops) FROM ops WHERE counted"']
_THE_REST = {
    "1m": [*_OF_ANY, *_OF_TIMED, "gpu", "collectives", "diff --text --step 101 --step-b 102"],
    "et": [*_OF_ANY, *_OF_SHAPES, "collectives"],
    "pair": [*_OF_ANY, *_OF_TIMED, *_OF_SHAPES, "roofline", "memory", _ARGS],
}


def cold(name: str, files: list[Path]) -> Measure:
    with tempfile.TemporaryDirectory() as folder:
        first, *flags = shlex.split(name)
        command: Command = [ET_TUI, first, *files, *flags]
        if name == PLAN:
            command = [sys.executable, Path(__file__).with_name("plan_replay.py"), *files]
        elif first == "convert":
            command = [*command, "-o", f"{folder}/out"]
        return measure(command, {"ET_TUI_CACHE_DIR": f"{folder}/cache"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(_FILES))
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for key in options.workloads or _FILES:
        files = list(map(workload, _FILES[key]))
        names = [_OPENING, *_HEAVIEST[key], *(_THE_REST[key] if options.all else ())]
        taken = interleave({name: partial(cold, name, files) for name in names}, options.rounds)
        opening, rows = taken[_OPENING], []
        for name, each in taken.items():
            ratio = each.seconds / opening.seconds
            rows.append(
                (
                    name if name == PLAN else f"`{name}`",
                    f"{each.seconds:.1f}",
                    f"{ratio:.1f}" + (", **missed**" if ratio > TARGET else ""),
                    f"{each.cpu_seconds / opening.cpu_seconds:.1f}",
                    f"{each.megabytes:,.0f}",
                )
            )
        print_table((f"{key}, cold", "Seconds", "Times an opening", "By CPU time", "Peak MB"), rows)


if __name__ == "__main__":
    main()
