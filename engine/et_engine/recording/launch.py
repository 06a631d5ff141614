"""Run a command so that each of its Python processes records itself."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from . import files

_BOOT = Path(__file__).resolve().with_name("boot")
_NAME = re.compile(r"rank-(\d+)\.(?:(?:kineto|et)\.json(?:\.gz)?|et_resources)")
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class RecordedRun(NamedTuple):
    status: int
    paths: list[Path]
    """The traces that it wrote. Under a launcher, only those of this rank."""
    has_reported: bool
    """Whether a recorder has said what became of it."""


def recording_in(folder: Path) -> list[Path]:
    """What a recording leaves here.

    Under a launcher each rank sees to its own, and rank 0 also to those of ranks that are no more.
    """
    own, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))

    def is_ours(rank: int) -> bool:
        if not own.isdecimal() or rank == int(own):
            return True
        return int(own) == 0 and size.isdecimal() and rank >= int(size)

    names = ((path, _NAME.fullmatch(path.name)) for path in folder.glob("rank-*"))
    return sorted(path for path, name in names if name and is_ours(int(name[1])))


def run_recorded(
    command: Sequence[str], folder: Path, options: Mapping[str, object], quiet: bool
) -> RecordedRun:
    """`options` are arguments of `automatic.arm`. With `quiet`, its output goes to standard error.

    An earlier recording is deleted only once there is a new one.
    """
    earlier = {path: _stamp(path) for path in recording_in(folder)}
    with ExitStack() as stack:
        silence = None
        with suppress(OSError):  # A recorder can delete this even when the disk is full.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="et-tui-"))
            silence = tempfile.mkdtemp(dir=scratch)
        status = _run(
            command, {**options, "folder": str(folder.absolute()), "silence": silence}, quiet
        )
        has_reported = silence is None or not Path(silence).exists()
    now = recording_in(folder)
    new = [path for path in now if earlier.get(path) != _stamp(path)]
    for path in now if new else ():
        if path not in new:
            files.remove(path)
    return RecordedRun(status, [path for path in new if path.suffix == ".gz"], has_reported)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns


def _run(command: Sequence[str], options: Mapping[str, object], quiet: bool) -> int:
    if command[0].endswith(".py") or command[0] in ("-m", "-c"):
        command = [sys.executable, *command]
    search = os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": search, "ET_TUI_RECORD": json.dumps(options)}
    with (
        subprocess.Popen(command, env=env, stdout=2 if quiet else None) as process,
        ExitStack() as handlers,
    ):
        handlers.callback(process.terminate)
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:
                before = signal.signal(number, lambda received, _: process.send_signal(received))
                handlers.callback(signal.signal, number, before)
        while process.returncode is None:
            with suppress(KeyboardInterrupt):  # It got the same Ctrl+C, and may be saving.
                process.wait()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
