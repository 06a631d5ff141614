"""What the pool and the cluster have in common, and how to wait for either."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextvars import ContextVar
from typing import TypeVar

from et_engine.base.errors import Exhausted, exhaustion

T = TypeVar("T")

POLL_SECONDS = 0.1

in_worker: ContextVar[bool] = ContextVar("in_worker", default=False)
"""Set during a call on a worker. Every core has a call then, so none starts a pool of its own."""


class WatchedExecutor(Executor, ABC):
    """An executor that can tell when its calls will never be answered."""

    size: int
    """How many calls it runs at once."""

    @abstractmethod
    def check(self) -> None:
        """Raise a TraceError if waiting is in vain."""


def worker_died() -> Exhausted:
    return Exhausted(
        "A worker process was killed.", "It may have run out of memory: set ET_TUI_WORKERS lower."
    )


def call_in_worker(function: Callable[..., T], *args: object) -> T:
    token = in_worker.set(True)
    try:
        return function(*args)
    except BaseException as error:
        raise exhaustion(error) or error from error.__cause__  # A panic cannot be pickled.
    finally:
        in_worker.reset(token)


def result_of(executor: Executor, future: Future[T], waiting: Callable[[], object] = bool) -> T:
    """Wait for a result. `waiting` is called ten times a second meanwhile, and may raise."""
    while not wait([future], POLL_SECONDS).done and not future.cancelled():
        waiting()
        if isinstance(executor, WatchedExecutor):
            executor.check()
    try:
        return future.result()
    except BrokenExecutor:
        raise worker_died() from None
