"""A memory snapshot of a million events: opening it beside unpickling it, and what a key costs.

python -m benchmarks.snapshot
"""

import pickle
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import ET_TUI, ROOT, WORK, Command, measure, print_table
from benchmarks.keys import press, settle
from tests.pty_terminal import COMMAND, Terminal

_EVENTS, _SEGMENTS, _SLOTS, _SLOT_BYTES = 1_000_000, 500, 10, 2 << 20
_UNPICKLE = "import os, pickle, sys; s = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"
_NO_COLLECTOR = "import gc; gc.disable()"
_MOVES = [*"aaaaaaaaaadddddddddd"]
_KEYS = {
    "Live: move": ([], ["down"] * 10 + ["up"] * 10),
    "Live: another moment": ([], _MOVES),
    "zoom": ([], [*"wwwwwsssss"]),
    "Flame: another moment": (["tab"], _MOVES),
    "Segments: another moment": (["tab"], _MOVES),
    "Segments: move": ([], ["pagedown", "pageup"] * 10),
}


def generate(path: Path) -> None:
    """As PyTorch writes one: 48 frames a stack, a dict for each distinct frame, a list for each
    allocation and each free, and a history that starts late."""
    pick = random.Random(0)
    native = [{"name": f"at::native::f{n}()", "filename": "??", "line": 0} for n in range(400)]
    python = [{"name": "forward", "filename": f"m{n % 20}.py", "line": n} for n in range(200)]
    engine = {"name": "torch::autograd::Engine::thread_main()", "filename": "??", "line": 0}
    forward = [pick.sample(native, 40) + pick.sample(python, 4) + python[:4] for _ in range(500)]
    backward = [[*pick.sample(native, 47), engine] for _ in range(100)]
    addresses = [(1 << 46) + slot * _SLOT_BYTES for slot in range(_SEGMENTS * _SLOTS)]
    live: dict[int, tuple[int, list[Any]]] = dict.fromkeys(addresses[:1000], (_SLOT_BYTES, []))
    events: list[dict[str, Any]] = []

    def record(action: str, address: int) -> None:
        size, frames = live[address]
        event = {"action": action, "addr": address, "size": size, "stream": 0}
        more = {"time_us": 10**15 + 7 * len(events), "compile_context": "N/A", "user_metadata": ""}
        events.append({**event, **more, "frames": frames})

    while len(events) < _EVENTS:
        for address in addresses[1000:]:
            live[address] = 512 * pick.randint(1, 4096), list(pick.choice(forward))
            record("alloc", address)
        for address in reversed(addresses[1000:]):
            live[address] = live[address][0], list(pick.choice(backward))
            record("free_requested", address)
            record("free_completed", address)
            del live[address]
    segments = [
        {
            "device": 0,
            "address": addresses[first],
            "total_size": _SLOTS * _SLOT_BYTES,
            "stream": 0,
            "blocks": [
                {"address": at, "size": _SLOT_BYTES, "requested_size": _SLOT_BYTES, "frames": []}
                | {"state": "active_allocated" if at in live else "inactive"}
                for at in addresses[first : first + _SLOTS]
            ],
        }
        for first in range(0, len(addresses), _SLOTS)
    ]
    path.write_bytes(pickle.dumps({"segments": segments, "device_traces": [events]}))


def opening(name: str, command: Command, cache: str) -> list[str]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    taken = measure(command, {"ET_TUI_CACHE_DIR": cache})
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return [name, f"{taken.seconds:.2f} s", f"{cpu:.2f} s", f"{taken.megabytes:.0f} MB"]


def main() -> None:
    path = WORK / "snapshot.pickle"
    if not path.exists():  # In a process of its own, whose memory no later one inherits.
        WORK.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name("partial-snapshot.pickle")
        subprocess.run([sys.executable, "-m", "benchmarks.snapshot", scratch], cwd=ROOT, check=True)
        scratch.replace(path)
    with tempfile.TemporaryDirectory(dir=WORK) as cache:
        runs: dict[str, Command] = {
            "pickle.load": [sys.executable, "-c", _UNPICKLE, path],
            "with the collector off": [sys.executable, "-c", f"{_NO_COLLECTOR}; {_UNPICKLE}", path],
            "et-tui memory, first": [ET_TUI, "memory", path],
            "et-tui memory, again": [ET_TUI, "memory", path],
        }
        header = [f"{path.stat().st_size / 1e6:.0f} MB pickle", "Time", "CPU", "Memory"]
        print_table(header, [opening(name, command, cache) for name, command in runs.items()])
        rows = []
        with Terminal(COMMAND, path, env={"ET_TUI_CACHE_DIR": cache}) as terminal:
            terminal.wait_for("Segments", timeout=600)
            for name, (lead_in, keys) in _KEYS.items():
                for key in lead_in:
                    terminal.send(key)
                settle(terminal)
                costs = [cost for key in keys if (cost := press(terminal, key))]
                seconds, sent = map(statistics.median, zip(*costs, strict=True))
                rows.append([name, f"{1000 * seconds:.1f} ms", f"{sent:,.0f}"])
        print_table(["Key", "Median time", "Bytes"], rows)


if __name__ == "__main__":
    generate(Path(sys.argv[1])) if sys.argv[1:] else main()
