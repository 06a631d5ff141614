"""Processes that decode blocks of a large trace side by side."""

import fcntl
import os
import queue
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from et_engine.readers import pieces

MOST = 6
"""With more, they wait for the one core that decompresses."""
KEEP_PAGES = {"MALLOC_TRIM_THRESHOLD_": str(1 << 26), "MALLOC_MMAP_THRESHOLD_": str(1 << 24)}
"""Or glibc hands each block back to the system, and the next one faults its pages in again."""

_alone: ContextVar[bool] = ContextVar("alone", default=False)


@contextmanager
def one_core() -> Iterator[None]:
    """Read without a crew, for callers that already have a file on every core."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def size() -> int:
    """How many processes are worth starting; 0 if reading alone is as quick."""
    usable = cores()
    return 0 if _alone.get() or usable < 2 else min(usable, MOST)


class Crew:
    """Runs `module` several times. Each answers a block on its input with bytes on its output."""

    def __init__(self, module: str, members: int) -> None:
        self._module = module
        self._threads = ThreadPoolExecutor(members)
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def submit(self, block: pieces.Block) -> Future[bytes]:
        """The answer is empty if the block was refused, or if the process failed."""
        return self._threads.submit(self._ask, block)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            _dismiss(self._idle.get())

    def _ask(self, block: pieces.Block) -> bytes:
        try:
            member = self._idle.get_nowait()
        except queue.Empty:
            try:
                member = self._start()
            except OSError:  # Such as a login node's cap on processes.
                return b""
        assert member.stdin and member.stdout
        try:
            pieces.send(member.stdin, block)
            return pieces.receive(member.stdout)
        except OSError:
            return b""
        finally:
            self._idle.put(member)

    def _start(self) -> subprocess.Popen[bytes]:
        member = subprocess.Popen(
            [sys.executable, "-P", "-m", self._module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | KEEP_PAGES | {"PYTHONPATH": _search_path()},
        )
        if sys.platform == "linux" and member.stdin:
            with suppress(OSError):  # A wider pipe takes a block in fewer hand-overs.
                fcntl.fcntl(member.stdin, fcntl.F_SETPIPE_SZ, 1 << 20)
        return member


def _search_path() -> str:
    ours = str(Path(__file__).parents[2])
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), ours]))


def _dismiss(member: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), member:
        member.kill()
