"""Work that takes longer than a frame: done in threads, answered on the screen's own."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from et_engine.base.errors import Cancelled, TraceError, exhaustion

T = TypeVar("T")
P = ParamSpec("P")

_MOST_CACHED = 32  # Answers beyond those on screen.
_AT_ONCE = 2


class Task(Generic[T]):
    """An answer that may not be there yet. `value` is None until it is, and if the work failed."""

    def __init__(self, work: Callable[[], T], report: Callable[[TraceError], object]) -> None:
        self.done = False
        self.value: T | None = None
        self.error: TraceError | None = None
        self._work, self._report = work, report
        self._waiting: list[Callable[[], object]] = []

    def then(
        self, use: Callable[[T], object], failed: Callable[[TraceError], object] | None = None
    ) -> None:
        """Call `use` with the value once it is there. An error goes to `failed`, or the footer."""

        def deliver() -> None:
            value: Any = self.value
            if self.error is None:
                use(value)
            else:
                (failed or self._report)(self.error)

        if self.done:
            deliver()
        else:
            self._waiting.append(deliver)


class Tasks:
    """Runs tasks and caches their answers. Call it only from the screen's thread."""

    def __init__(
        self, post: Callable[[Callable[[], object]], None], report: Callable[[TraceError], object]
    ) -> None:
        self.faults: list[BaseException] = []
        """Bugs met in tasks. They cost only their own pane, and are printed at exit."""
        self._post, self._report = post, report
        self._cache: OrderedDict[Hashable, Task[Any]] = OrderedDict()
        self._queued: dict[Hashable, Task[Any]] = {}
        self._asked: set[Hashable] = set()
        self._computing: set[Task[Any]] = set()
        self._threads: dict[Task[Any], threading.Thread] = {}

    @property
    def busy(self) -> bool:
        return bool(self._threads or self._queued)

    def compute(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Task[T]:
        """The task of a pure function on hashable arguments. Asking again is free."""
        if "<" in getattr(function, "__qualname__", "<"):
            raise TypeError(f"{function} is made anew each time, so its answer cannot be cached.")
        key = (function, args, tuple(kwargs.items()))
        if key not in self._cache:
            task = Task(partial(function, *args, **kwargs), self._report)
            self._cache[key] = self._queued[key] = task
        self._cache.move_to_end(key)
        self._asked.add(key)
        return self._cache[key]

    def spawn(self, work: Callable[[], T]) -> Task[T]:
        """Start `work` now, in a thread of its own, and do not cache its answer."""
        task = Task(work, self._report)
        self._start(task)
        return task

    def end_frame(self) -> None:
        """Start what the frame just drawn asked for, and drop what nobody wants any longer.

        So a key held down queues no work for the scopes that it passes through.
        """
        for key, task in list(self._queued.items()):
            if key not in self._asked and not task._waiting:
                del self._queued[key], self._cache[key]
            elif len(self._computing) < _AT_ONCE:
                self._computing.add(self._queued.pop(key))
                self._start(task)
        stale = [key for key, task in self._cache.items() if task.done and key not in self._asked]
        for key in stale[:-_MOST_CACHED]:
            del self._cache[key]
        self._asked.clear()

    def join(self, timeout: float) -> None:
        """Give each running task a moment to end."""
        for thread in list(self._threads.values()):
            thread.join(timeout)

    def _start(self, task: Task[Any]) -> None:
        # A daemon, so that quitting never waits for an analysis.
        self._threads[task] = threading.Thread(target=self._run, args=(task,), daemon=True)
        self._threads[task].start()

    def _run(self, task: Task[Any]) -> None:
        value, error = None, None
        try:
            value = task._work()
        except TraceError as refusal:
            error = refusal.with_traceback(None)  # Or the cache would keep its frames' arrays.
        except Cancelled:
            error = TraceError("Cancelled.")
        except BaseException as fault:  # A panic in Polars is no `Exception`.
            if not (error := exhaustion(fault)):
                self.faults.append(fault)
                error = TraceError(
                    f"A bug in et-tui: {fault!r}.", "Its traceback is printed at exit."
                )
        self._post(partial(self._finish, task, value, error))

    def _finish(self, task: Task[Any], value: object, error: TraceError | None) -> None:
        task.value, task.error, task.done = value, error, True
        self._computing.discard(task)
        del self._threads[task]
        while task._waiting:
            task._waiting.pop(0)()
