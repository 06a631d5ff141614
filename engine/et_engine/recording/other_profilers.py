"""Notice the program's own profilers. Torch has room for one, and crashes on a second."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.autograd import profiler, profiler_legacy
from torch.profiler import ExecutionTraceObserver, profile

from .patches import wrap

_KINETO = ("_prepare_profiler", "_enable_profiler"), "_disable_profiler"
_LEGACY = ("_enable_profiler_legacy",), "_disable_profiler_legacy"
_OBSERVER = ("_add_execution_trace_observer",), "_remove_execution_trace_observer"
# Where each kind is started and stopped. NVTX and ITT go through Kineto's functions.
_SWITCHES = (
    (profiler, _KINETO),
    (torch.autograd, _KINETO),
    (profiler_legacy, _LEGACY),
    (torch.autograd, _LEGACY),
    (torch.profiler.profiler, _OBSERVER),
    (profile, (("start",), "stop")),  # While its schedule waits, it already marks steps.
)


class OtherProfilers:
    """Calls `give_way` just before one of the program's starts."""

    def __init__(self, hooks: ExitStack, give_way: Callable[[], None]) -> None:
        self._give_way = give_way
        self._running: set[str] = set()
        self._ours = threading.local()
        for owner, (starts, stop) in _SWITCHES:
            self._watch(hooks, owner, starts, stop)

    def find_running(self) -> None:
        """Look for those that began before we watched, of which torch keeps no list."""
        for each in gc.get_objects():
            if issubclass(type(each), profile) and getattr(each, "step_rec_fn", None):
                self._running.add("stop")
            elif issubclass(type(each), ExecutionTraceObserver) and each.is_registered:
                self._running.add(_OBSERVER[1])
        if torch._C._autograd._profiler_enabled() or profiler._is_profiler_enabled:
            is_legacy = torch._C._autograd._profiler_type().name == "LEGACY"
            self._running.add(_LEGACY[1] if is_legacy else _KINETO[1])

    @property
    def is_any_running(self) -> bool:
        return bool(self._running)

    @property
    def is_our_turn(self) -> bool:
        """Whether this thread is within `ours`."""
        return getattr(self._ours, "is_on", False)

    @contextmanager
    def ours(self) -> Iterator[None]:
        """What this thread starts and stops meanwhile is the recorder's."""
        before, self._ours.is_on = self.is_our_turn, True
        try:
            yield
        finally:
            self._ours.is_on = before

    def _watch(self, hooks: ExitStack, owner: object, starts: tuple[str, ...], stop: str) -> None:
        def starting(start: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
            if not self.is_our_turn:
                self._running.add(stop)
                is_enabled = profiler._is_profiler_enabled
                self._give_way()
                if getattr(start, "__name__", "") == "_enable_profiler":
                    profiler._is_profiler_enabled = is_enabled  # Its caller has just set this.
            return start(*args, **keywords)

        def stopping(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
            try:
                return original(*args, **keywords)
            finally:
                if not self.is_our_turn:
                    self._running.discard(stop)

        for name in starts:
            wrap(hooks, owner, name, starting)
        wrap(hooks, owner, stop, stopping)
