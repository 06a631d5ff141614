"""The pool on this machine: a `ProcessPoolExecutor` of spawned processes.

Spawning is safe whatever threads the caller has, where a fork deadlocks once Polars has run. Calls
and results cross private pipes pickled. No file is ever unpickled.
"""

import fcntl
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, ParamSpec, TypeVar

from et_engine.base import lazy
from et_engine.base.errors import no_thread
from et_engine.workers import tuning
from et_engine.workers.executor import WatchedExecutor, worker_died

P = ParamSpec("P")
T = TypeVar("T")

_SECONDS_TO_LEAVE = 1
_PIPE_BYTES = 1 << 20  # A block's result fits, so its worker goes on without waiting for us.
_spawning_lock = threading.Lock()
_shared = memoryview(b"")
"""In a worker, the slots of its pool."""


class Pool(ProcessPoolExecutor, WatchedExecutor):
    """Starts all its workers at once. Shutting it down ends the calls that are under way."""

    # The parts of the base class that we reach for, for want of a public way to end its workers.
    _call_queue: Any
    _result_queue: Any
    _executor_manager_thread: Any
    _launch_processes: Callable[[], None]

    def __init__(self, size: int, slot_bytes: int = 0) -> None:
        if multiprocessing.current_process().daemon:
            raise NotImplementedError("A daemon, such as a DataLoader's worker, has no children.")
        self.size, self.slots = size, 2 * size
        context = multiprocessing.get_context("spawn")
        shared = context.RawArray("B", self.slots * slot_bytes) if slot_bytes else b""
        self._shared, self._slot_bytes = memoryview(shared).cast("B"), slot_bytes
        self._next_slot = itertools.cycle(range(self.slots))
        with _spawning():
            super().__init__(size, context, _start_worker, (shared,))
            try:
                self._launch_processes()
            except BaseException:
                _end(list(self._processes.values()))
                raise
        self._workers: list[BaseProcess] = list(self._processes.values())
        # With these ends open, we would wait for ever on a worker that died within a message.
        self._call_queue._reader.close()
        self._result_queue._writer.close()
        if slot_bytes and sys.platform == "linux":
            with suppress(OSError):  # A user's pipes have a quota.
                fcntl.fcntl(self._result_queue._reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        lazy.preload()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        try:
            return super().submit(_call, fn, *args, **kwargs)
        except BrokenExecutor:
            raise worker_died() from None

    def submit_bytes(
        self, function: Callable[[bytes | memoryview], T], parts: Sequence[bytes | memoryview]
    ) -> Future[T]:
        """Call `function` on the parts joined, which go through shared memory if they fit a slot.

        A pipe would copy them six times. Only the last `slots` of these calls can be relied on.
        """
        if sum(map(len, parts)) > self._slot_bytes:
            return self.submit(function, b"".join(parts))
        start = stop = next(self._next_slot) * self._slot_bytes
        for part in parts:
            self._shared[stop : stop + len(part)] = part
            stop += len(part)
        return self.submit(_call_on_slot, function, start, stop)

    def check(self) -> None:
        if wait([worker.sentinel for worker in self._workers], 0):
            raise worker_died()
        if self._executor_manager_thread and not self._executor_manager_thread.is_alive():
            raise no_thread()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        _end(self._workers)
        manager = self._executor_manager_thread
        super().shutdown(wait=wait and bool(manager and manager.is_alive()))


@contextmanager
def _spawning() -> Iterator[None]:
    """Keep `multiprocessing` from touching the caller's program, terminal or folder."""
    main = sys.modules["__main__"]
    with _spawning_lock, ExitStack() as undo:
        # Under this name it is not run again in the worker, so a script needs no guard.
        undo.callback(setattr, main, "__spec__", getattr(main, "__spec__", None))
        main.__spec__ = ModuleSpec("__main__", None)
        # Spawning would settle the default method, which is the caller's to choose.
        method = multiprocessing.get_start_method(allow_none=True)
        undo.callback(multiprocessing.set_start_method, method, force=True)
        # A `signal.py` in the current folder must not stand in for Python's. And if we are killed,
        # the resource tracker is to remove our locks without a warning.
        undo.enter_context(tuning.environment({"PYTHONSAFEPATH": "1", "PYTHONWARNINGS": "ignore"}))
        with redirect_stderr(sys.__stderr__):  # Textual's has no descriptor to hand on.
            resource_tracker.ensure_running()
        # Workers inherit the mask, or a Ctrl-C while they start would print a traceback.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _end(workers: list[BaseProcess]) -> None:
    for worker in workers:
        worker.terminate()
    deadline = time.monotonic() + _SECONDS_TO_LEAVE
    for worker in workers:
        if not wait([worker.sentinel], max(0, deadline - time.monotonic())):
            worker.kill()


def _start_worker(shared: Any) -> None:
    global _shared
    _shared = memoryview(shared).cast("B")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):  # The terminal is the parent's, and so is saying what went wrong.
        os.dup2(nowhere, descriptor)
    os.setsid()  # So are the terminal's signals.
    tuning.tune_worker()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_LEAVE)
    os._exit(1)


def _call_on_slot(function: Callable[[memoryview], T], start: int, stop: int) -> T:
    return function(_shared[start:stop])


def _call(function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
    """SIGTERM unwinds the call before it ends the worker, so that scratch files are removed."""
    try:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        return function(*args, **kwargs)
    except SystemExit:
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
