"""Map a function over many items: here, on the pool or on a cluster."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from et_engine.base.errors import TraceError
from et_engine.base.progress import Progress, silent
from et_engine.workers.executor import WatchedExecutor, call_in_worker, in_worker, result_of

if TYPE_CHECKING:
    from et_engine.workers.pool import Pool

T = TypeVar("T")
R = TypeVar("R")

START_SECONDS = 0.5
"""About what it costs to start the pool, which the work has to win back."""
_MOST_WORKERS = 16  # Each holds one file's columns, so more would strain memory before time.


def map_in_order(
    function: Callable[[T], R],
    items: Sequence[T],
    executor: Executor | None,
    stage: str = "",
    progress: Progress = silent,
    *,
    ahead: int | None = None,
) -> Iterator[R]:
    """Yield `function(item)` for each item. With no executor, the calls run here.

    `function` is a module's own, or a `partial` of one. At most `ahead` results are under way or
    waiting to be taken: by default, two for each worker.
    """
    if executor is None:
        for done, item in enumerate(items):
            progress(stage, done, len(items))
            yield function(item)
        return
    size = executor.size if isinstance(executor, WatchedExecutor) else cores()
    submitted = (executor.submit(call_in_worker, function, item) for item in items)
    futures: deque[Future[R]] = deque()
    for done in range(len(items)):
        report = partial(progress, stage, done, len(items))  # It is also how we are cancelled.
        report()
        futures.extend(islice(submitted, (ahead or 2 * size) - len(futures)))
        yield result_of(executor, futures.popleft(), report)


@contextmanager
def executor_for(
    seconds: Sequence[float], cluster: Executor | None = None, most: int = sys.maxsize
) -> Iterator[Executor | None]:
    """Where calls of about these lengths should run: the cluster, a pool, or None for here."""
    count = min(worker_count(), len(seconds), most)
    pays = count > 1 and max(*seconds, sum(seconds) / count) + START_SECONDS <= sum(seconds)
    with local_pool(count) if pays and not cluster else nullcontext(cluster) as executor:
        yield executor


@contextmanager
def local_pool(count: int, slot_bytes: int = 0) -> Iterator["Pool | None"]:
    """A pool for the block, or None if this machine allows none. Leaving ends its calls."""
    from et_engine.workers.pool import Pool  # Most commands start none, and need not import it.

    try:
        pool = Pool(count, slot_bytes)
    except (OSError, NotImplementedError):  # A cap on processes, or no shared memory for locks.
        pool = None
    with pool or nullcontext():
        yield pool


def worker_count() -> int:
    """How many workers a pool may have. With fewer than two, work is done without one."""
    if in_worker.get():
        return 0
    setting = os.environ.get("ET_TUI_WORKERS", "")
    if not setting:
        return min(cores(), _MOST_WORKERS)
    if not setting.isdecimal():
        raise TraceError(f"ET_TUI_WORKERS is {setting!r}, which is not a whole number.")
    return int(setting)


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
