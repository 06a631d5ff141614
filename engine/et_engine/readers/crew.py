"""Processes that decode blocks of a large trace side by side."""

import fcntl
import os
import queue
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Self

from et_engine import lazy, processes
from et_engine.readers import pieces

MOST = 6
"""With more, they wait for the one core that decompresses."""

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
        self._module, self._wanted = module, members
        self._members: list[processes.Process] = []
        self._threads = ThreadPoolExecutor(members)
        self._idle: queue.SimpleQueue[processes.Process] = queue.SimpleQueue()

    def submit(self, block: pieces.Block) -> Future[bytes]:
        """The answer is empty if the block was refused, or if the process failed."""
        if self._wanted:
            self._start()
        return self._threads.submit(self._ask, block)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        for member in self._members:
            with suppress(OSError), member:
                member.kill()

    def _start(self) -> None:
        """All at once, before any thread, so that they can be copies of this process."""
        with suppress(OSError):  # Such as a login node's cap on processes.
            for _ in range(self._wanted):
                self._members.append(member := processes.start(self._module))
                self._idle.put(member)
                if sys.platform == "linux" and member.stdin:
                    with suppress(OSError):  # A wider pipe takes a block in fewer hand-overs.
                        fcntl.fcntl(member.stdin, fcntl.F_SETPIPE_SZ, 1 << 20)
        self._wanted = 0
        lazy.preload()

    def _ask(self, block: pieces.Block) -> bytes:
        if not self._members:
            return b""
        member = self._idle.get()
        assert member.stdin and member.stdout
        try:
            pieces.send(member.stdin, block)
            return pieces.receive(member.stdout)
        except OSError:
            return b""
        finally:
            self._idle.put(member)
