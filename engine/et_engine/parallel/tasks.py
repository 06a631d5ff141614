"""Choose where a batch of calls runs, and collect the answers with progress."""

import os
import queue
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from et_engine.errors import TraceError
from et_engine.progress import Progress
from et_engine.readers import crew

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")

START_SECONDS = 0.5
"""About what it costs to start the processes, which a batch has to win back."""
_MOST_WORKERS = 16  # Each holds one file's columns, so more would strain memory before time.
_POLL_SECONDS = 0.1


@contextmanager
def local_executor(seconds: Sequence[float]) -> Iterator["Executor | None"]:
    """Processes for calls of about these lengths; None if running them in turn is as quick."""
    count = min(_workers(), len(seconds))
    if count < 2 or max(*seconds, sum(seconds) / count) + START_SECONDS > sum(seconds):
        yield None
        return
    from et_engine.parallel.local import Processes

    try:
        processes = Processes(count)
    except OSError:  # Such as a login node's cap on processes.
        yield None
        return
    try:
        yield processes
    finally:
        processes.shutdown(cancel_futures=True)


def run_each(
    executor: "Executor | None",
    function: Callable[..., T],
    calls: Sequence[tuple[Any, ...]],
    stage: str,
    progress: Progress,
) -> list[T]:
    """`function(*call)` for each call, in order. With no executor, they run here."""
    if executor is None:
        answers = []
        for done, call in enumerate(calls):
            progress(stage, done, len(calls))
            answers.append(function(*call))
        return answers
    finished: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
    futures = [executor.submit(_on_one_core, function, *call) for call in calls]
    for future in futures:
        future.add_done_callback(finished.put)
    done = 0
    while done < len(futures):
        # Also while nothing finishes: it is how we are stopped.
        progress(stage, done, len(futures))
        try:
            finished.get(timeout=_POLL_SECONDS).result()
            done += 1
        except queue.Empty:
            continue
    return [future.result() for future in futures]


def _on_one_core(function: Callable[..., T], *args: object) -> T:
    """The executor has a call on every core already, so none starts a crew of its own."""
    with crew.one_core():
        return function(*args)


def _workers() -> int:
    setting = os.environ.get("ET_TUI_WORKERS", "")
    if not setting:
        return min(crew.cores(), _MOST_WORKERS)
    if not setting.isdecimal():
        raise TraceError(f"ET_TUI_WORKERS is {setting!r}, which is not a whole number.")
    return int(setting)
