"""From outside, fetch the dump and the stacks of a rank that holds Python's lock.

No Python runs in such a rank. But torch's debug server and faulthandler's signal handler need none.
"""

from __future__ import annotations

import ctypes
import http.client
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from . import files
from .dumps import DumpFolder
from .endings import say
from .sockets import address_of, peer_of

SECONDS_APART = 60
"""Dumps that lie closer than this are of one incident."""
_SECONDS_SILENT = 3
_TICK_SECONDS = 0.5


def stacks_signal() -> int:
    """One that programs have no use for."""
    return signal.SIGRTMAX - 3


class Post:
    """What a rank keeps in the scratch folder."""

    def __init__(self, stem: Path) -> None:
        self.pulse = stem.with_suffix(".pulse")
        """Has its rank, job, pid and watching thread, which touches it whenever it can run."""
        self.server = stem.with_suffix(".dumps")
        self.stacks = stem.with_suffix(".stacks")


class Rescuer:
    """Acts on a silent rank once another has dumped, SIGTERM has come or `hang_after` is over."""

    def __init__(
        self, folder: Path, scratch: Path, hang_after: float | None, replace: bool
    ) -> None:
        self._folder, self._scratch, self._hang_after = folder, scratch, hang_after
        self._replace = replace
        self._earlier = files.stamps(folder, files.FLIGHT)
        self._rescued: dict[Path, float] = {}
        self._ended = threading.Event()
        self.is_terminated = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()
            self._mark_the_killed()

    def _watch(self) -> None:
        while not self._ended.wait(_TICK_SECONDS):
            for pulse in self._scratch.glob("*.pulse"):
                with suppress(OSError, ValueError, AttributeError, http.client.HTTPException):
                    beat = pulse.stat().st_mtime
                    if self._rescued.get(pulse) != beat and self._is_due(beat):
                        self._rescued[pulse] = beat
                        self._rescue(Post(pulse))

    def _is_due(self, beat: float) -> bool:
        silence = time.time() - beat
        if silence < _SECONDS_SILENT:
            return False
        if self.is_terminated or (self._hang_after and silence > self._hang_after):
            return True
        return any(written_ns / 1e9 > beat for _, written_ns in self._new_dumps())

    def _new_dumps(self) -> list[tuple[int, int]]:
        now = files.stamps(self._folder, files.FLIGHT)
        return [stamp for _, stamp in now.items() - self._earlier.items()]

    def _rescue(self, post: Post) -> None:
        rank, job, pid, thread = json.loads(post.pulse.read_text())
        with _connected(post) as connection:
            if peer_of(connection).pid != pid:
                return
        os.truncate(post.stacks, 0)
        # To our own thread, so that it interrupts no system call of the program's.
        ctypes.CDLL(None).tgkill(pid, thread, stacks_signal())
        folder = DumpFolder(self._folder, job, self._replace)
        folder.write(rank, _once_written(post.stacks), lambda: _fetch_dump(post))
        say(f"rank {rank}: It holds Python's lock. {folder.advice}")

    def _mark_the_killed(self) -> None:
        for pulse in self._scratch.glob("*.pulse") if self._new_dumps() else ():
            with suppress(OSError, ValueError):
                rank, job, *_ = json.loads(pulse.read_text())
                DumpFolder(self._folder, job, self._replace).mark(rank)


@contextmanager
def _connected(post: Post) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection, address_of(post.server) as address:
        connection.settimeout(10)
        connection.connect(address)
        yield connection


def _fetch_dump(post: Post) -> bytes:
    nccl = _ask(post, "dump_nccl_trace_json")
    return nccl if b'"profiling_name"' in nccl else _ask(post, "fr_trace_json") or nccl


def _ask(post: Post, handler: str) -> bytes:
    """Empty if this build of torch has no such handler."""
    with _connected(post) as connection, closing(http.client.HTTPConnection("rank")) as client:
        client.sock = connection
        client.request("POST", f"/handler/{handler}")
        response = client.getresponse()
        return response.read() if response.status == http.HTTPStatus.OK else b""


def _once_written(path: Path) -> bytes:
    text = b""
    for _ in range(20):
        time.sleep(0.25)
        if text == (text := path.read_bytes()) and text:
            break
    return text
