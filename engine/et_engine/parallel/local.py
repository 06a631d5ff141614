"""An `Executor` of processes on this machine.

`ProcessPoolExecutor` will not do. Its forking deadlocks once Polars has threads, spawning runs the
caller's script again unless it has a main guard, and either fails while Textual holds stderr.
As with those, calls and answers cross a private pipe pickled. No file is ever unpickled.
"""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from et_engine import lazy, processes
from et_engine.errors import Cancelled, TraceError

P = ParamSpec("P")
T = TypeVar("T")

_ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class WorkerDied(TraceError):
    """The process was killed during a call. The next call gets a new one."""


class Processes(ThreadPoolExecutor):
    """Each thread hands its calls to a process of its own."""

    def __init__(self, count: int) -> None:
        super().__init__(count, "et-worker")
        self._processes: dict[int, processes.Process] = {}
        self._lock = threading.Lock()
        self._stopped = False
        self._spare = [_start() for _ in range(count)]  # Before any thread, so they can be copies.
        lazy.preload()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(self._call, (fn, args, kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, calls that are under way are ended too."""
        super().shutdown(wait=not cancel_futures, cancel_futures=cancel_futures)
        with self._lock:
            self._stopped = True
            running = [*self._processes.values(), *self._spare]
            self._spare.clear()
            for process in running:
                process.terminate()
        super().shutdown()
        self._processes.clear()
        for process in running:
            _close(process)

    def _call(self, call: object) -> Any:
        process = self._own_process()
        assert process.stdin and process.stdout
        try:
            pickle.dump(call, process.stdin)
            process.stdin.flush()
            succeeded, answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with self._lock:
                del self._processes[threading.get_ident()]
            raise WorkerDied(
                f"A worker process ended with status {_close(process)}.",
                "It may have run out of memory: set ET_TUI_WORKERS lower.",
            ) from None
        if not succeeded:
            raise answer
        return answer

    def _own_process(self) -> processes.Process:
        with self._lock:
            if self._stopped:
                raise Cancelled
            if threading.get_ident() not in self._processes:
                process = self._spare.pop() if self._spare else _start()
                self._processes[threading.get_ident()] = process
            return self._processes[threading.get_ident()]


def _start() -> processes.Process:
    return processes.start("et_engine.parallel.worker", _ONE_THREAD)


def _close(process: processes.Process) -> int:
    with suppress(OSError, ValueError):  # Its thread may have closed it already.
        process.communicate()
    return process.wait()
