"""`make gpu-check`: record known programs, and hold et-tui's answers against them."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from checks.claims import CLAIMS, Evidence, Mismatch, require
from checks.known import Measured
from checks.sample import fit_to_share

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 420
"""For all commands together. One that is stopped may take 25 more to save."""
_ET_TUI = (sys.executable, "-c", "from et_tui.cli.main import main; main()")
_FLAGS = {"plain": ["--memory"], "graph": ["--step-on", "optimizer"]}


class Checker:
    def __init__(self, folder: Path, on_gpu: bool, seconds: float = SECONDS) -> None:
        self.passed = self.failed = 0
        self._folder, self._on_gpu = folder, on_gpu
        self._deadline = time.monotonic() + seconds

    def check_program(self, kind: str) -> None:
        if kind == "graph" and not self._on_gpu:
            print(f"skip  {kind}: a CUDA graph needs a GPU")
        elif self.check(f"{kind}: run", partial(self._record, kind)):
            measured = Measured(**json.loads((self._folder / f"{kind}.json").read_text()))
            evidence = Evidence(cache(partial(self._ask, self._folder / kind)), measured)
            for name, claim in CLAIMS[kind].items():
                self.check(f"{kind}: {name}", partial(claim, evidence))

    def check(self, name: str, claim: Callable[[], str]) -> bool:
        """One failure must not hide the rest: time on a GPU is hard to come by."""
        try:
            print(f"ok    {name}: {claim()}", flush=True)
        except Exception as error:
            print(f"FAIL  {name}: {error if isinstance(error, Mismatch) else repr(error)}")
            self.failed += 1
            return False
        self.passed += 1
        return True

    def sample(self) -> str:
        folder, name = self._folder / "sample", "gpu" if self._on_gpu else "cpu"
        self._run(sys.executable, ROOT / "samples" / "record.py", name, "--out", folder)
        files = sorted(folder.glob("*.gz"))
        seen = fit_to_share(files, self._ask(folder, "summary"), self._on_gpu, socket.gethostname())
        if not self._on_gpu:
            return f"{seen}; not kept, since it is of a CPU"
        for file in files:
            Path(shutil.copy(file, ROOT / "samples" / f".{file.name}")).replace(
                ROOT / "samples" / file.name
            )
        return f"{seen}; wrote samples/gpu.*.json.gz"

    def _record(self, kind: str) -> str:
        device, start = "cuda" if self._on_gpu else "cpu", time.monotonic()
        program = "-m", "checks.program", kind, device, self._folder / f"{kind}.json"
        flags = "-o", self._folder / kind, *_FLAGS.get(kind, ())
        self._run(*_ET_TUI, "record", *flags, "--", *program)
        return f"recorded in {time.monotonic() - start:.0f} s"

    def _ask(self, trace: Path, command: str, *flags: object) -> Any:
        if command == "replay":
            flags += ("--threads", 1)  # As the programs have.
        return json.loads(self._run(*_ET_TUI, command, trace, *flags, "--json"))

    def _run(self, *command: object) -> str:
        left = self._deadline - time.monotonic()
        require(left > 0, "the time is up")
        own = {"ET_TUI_CACHE_DIR": "cache", "ET_TUI_DATA_DIR": "data"}
        env = os.environ | {name: str(self._folder / part) for name, part in own.items()}
        pipe = subprocess.PIPE
        words = [str(word) for word in command]
        process = subprocess.Popen(words, cwd=ROOT, env=env, stdout=pipe, stderr=pipe, text=True)
        try:
            out, errors = process.communicate(timeout=left)
        except subprocess.TimeoutExpired:
            process.terminate()  # Unlike SIGKILL, `et-tui record` passes this on.
            raise Mismatch("the time is up") from None
        require(process.returncode == 0, f"exit {process.returncode}\n{errors[-2000:]}")
        return out


def main() -> int:
    start, on_gpu = time.monotonic(), torch.cuda.is_available()
    if on_gpu:
        print(f"Checking on {torch.cuda.get_device_name()}, with torch {torch.__version__}.")
    else:
        print(f"Torch {torch.__version__} sees no GPU, so the checks that apply run on the CPU.")
    folder = Path(tempfile.mkdtemp(prefix="et-tui-check-"))
    checker = Checker(folder, on_gpu)
    checker.check("sample", checker.sample)
    for kind in CLAIMS:
        checker.check_program(kind)
    where, seconds = "GPU" if on_gpu else "CPU", time.monotonic() - start
    print(
        f"{checker.passed} passed and {checker.failed} failed on the {where}, in {seconds:.0f} s."
    )
    if checker.failed:
        print(f"The recordings are in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
