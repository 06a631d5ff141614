"""Threads for work on long arrays, during which numpy and the system let other threads run."""

from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from et_engine.workers import tasks, tuning

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

LONG_ROWS = 1 << 18
"""Work on fewer rows is over before a thread has paid for itself."""
_MOST_THREADS = 3  # Python's share of the work keeps more from helping.


def map_on_threads(function: Callable[[T], R], items: Iterable[T], rows: int) -> list[R]:
    """`function` of each item, which together are so many rows. The calls come in any order."""
    if (count := _threads_for(rows)) < 2:
        return list(map(function, items))
    executor = futures.ThreadPoolExecutor(count)
    try:
        return list(executor.map(function, items))
    finally:
        executor.shutdown(cancel_futures=True)


def read_ahead(items: Iterator[T], rows: int) -> Iterator[T]:
    """`items`, of which none is None. Each is made on a thread while the one before is in use."""
    if _threads_for(rows) < 2:
        yield from items
        return
    with futures.ThreadPoolExecutor(1) as executor:
        coming = executor.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = executor.submit(next, items, None)
            yield item


@contextmanager
def in_background(function: Callable[P, None], rows: int) -> Iterator[Callable[P, None]]:
    """`function`, made to return once the call before has ended. Leaving waits for the last.

    So a call's arguments must not change afterwards, and its error is raised by the next.
    """
    if _threads_for(rows) < 2:
        yield function
        return
    running: list[futures.Future[None]] = []

    def wait() -> None:
        if running:
            running.pop().result()

    with futures.ThreadPoolExecutor(1) as executor:

        def start(*args: P.args, **kwargs: P.kwargs) -> None:
            wait()
            running.append(executor.submit(function, *args, **kwargs))

        yield start
        wait()


def _threads_for(rows: int) -> int:
    if rows < LONG_ROWS or tuning.is_capped():
        return 1
    return min(tasks.worker_count(), _MOST_THREADS)
