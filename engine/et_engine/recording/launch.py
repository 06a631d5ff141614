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
from typing import Any, NamedTuple

from . import files
from .dumps import BUFFER_SIZES
from .rescue import Rescuer

_BOOT = Path(__file__).resolve().with_name("boot")
_NAME = re.compile(r"rank-(\d+)\.(.*)")
TRACES = (files.KINETO, files.ET, files.RESOURCES, files.SNAPSHOT, "kineto.json", "et.json")
DUMPS = (files.FLIGHT, files.STACKS)
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class RecordedRun(NamedTuple):
    status: int
    paths: list[Path]
    """The traces that it wrote. Under a launcher, only those of this rank."""
    has_reported: bool
    """Whether a recorder has said what became of it."""
    has_dumps: bool


def recording_in(folder: Path, kinds: tuple[str, ...]) -> list[Path]:
    """What a recording leaves here.

    Under a launcher each rank sees to its own, and rank 0 also to those of ranks that are no more.
    """
    own, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))

    def is_ours(rank: int) -> bool:
        if not own.isdecimal() or rank == int(own):
            return True
        return int(own) == 0 and size.isdecimal() and rank >= int(size)

    names = ((path, _NAME.fullmatch(path.name)) for path in folder.glob("rank-*"))
    return sorted(
        path for path, name in names if name and name[2] in kinds and is_ours(int(name[1]))
    )


def run_recorded(
    command: Sequence[str], folder: Path, options: Mapping[str, Any], quiet: bool
) -> RecordedRun:
    """`options` are arguments of `automatic.arm`. With `quiet`, its output goes to standard error.

    An earlier recording is deleted only once there is a new one.
    """
    kinds = DUMPS if options.get("on_demand") else TRACES + DUMPS
    earlier = {path: files.stamp(path) for path in recording_in(folder, kinds)}
    with ExitStack() as stack:
        silence = rescuer = None
        with suppress(OSError):  # A recorder can delete this even when the disk is full.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="et-tui-"))
            silence = tempfile.mkdtemp(dir=scratch)
            rescuer = Rescuer(
                folder.absolute(), Path(scratch), options["hang_after"], options["replace"]
            )
            stack.enter_context(rescuer.watching())
        given = {**options, "folder": str(folder.absolute()), "silence": silence}
        status = _run(command, given, quiet, rescuer)
        has_reported = silence is None or not Path(silence).exists()
    now = recording_in(folder, kinds)
    new = [path for path in now if earlier.get(path) != files.stamp(path)]
    marks = [path for path in new if path.name.endswith(files.STACKS) and not files.has_text(path)]
    for path in now if len(new) > len(marks) else ():
        if path not in new:
            files.remove(path)
    has_dumps = any(path.name.endswith(DUMPS) for path in new if path not in marks)
    # Under a launcher, the other ranks of one that was killed may not have dumped yet.
    if not has_dumps and not (status and "RANK" in os.environ):
        for path in marks:
            files.remove(path)
    traces = [path for path in new if path.name.endswith((files.KINETO, files.ET))]
    return RecordedRun(status, traces, has_reported, has_dumps)


def _run(
    command: Sequence[str], options: Mapping[str, object], quiet: bool, rescuer: Rescuer | None
) -> int:
    if command[0].endswith(".py") or command[0] in ("-m", "-c"):
        command = [sys.executable, *command]
    search = os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": search, "ET_TUI_RECORD": json.dumps(options)}
    if env.keys().isdisjoint(BUFFER_SIZES):
        env[BUFFER_SIZES[0]] = "2000"

    def pass_on(number: int, _: object) -> None:
        if rescuer and number == signal.SIGTERM:
            rescuer.is_terminated = True
        process.send_signal(number)

    with (
        subprocess.Popen(command, env=env, stdout=2 if quiet else None) as process,
        ExitStack() as handlers,
    ):
        handlers.callback(process.terminate)
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:
                before = signal.signal(number, pass_on)
                handlers.callback(signal.signal, number, before)
        while process.returncode is None:
            with suppress(KeyboardInterrupt):  # It got the same Ctrl+C, and may be saving.
                process.wait()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
