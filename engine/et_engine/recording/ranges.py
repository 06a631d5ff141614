"""Follow the program's `record_function` ranges."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.autograd.profiler import record_function

from .patches import wrap


class OpenAnnotations:
    """Those that have been entered and not left. `changed` is called after either."""

    def __init__(self, hooks: ExitStack, changed: Callable[[], None] = lambda: None) -> None:
        self._threads = threading.local()

        def entering(enter: Callable[..., Any], annotation: Any) -> Any:
            result = enter(annotation)
            self._open.add(annotation)
            changed()
            return result

        def leaving(leave: Callable[..., Any], annotation: Any, *error: object) -> Any:
            result = leave(annotation, *error)
            self._open.discard(annotation)
            changed()
            return result

        wrap(hooks, record_function, "__enter__", entering)
        wrap(hooks, record_function, "__exit__", leaving)

    @property
    def depth(self) -> int:
        """How many are open in this thread."""
        return len(self._open)

    def end_all(self) -> None:
        """End this thread's as far as profilers can see. Ending one twice does nothing.

        One that begins under one profiler and ends under the next writes to freed memory.
        """
        for annotation in list(self._open):
            end(annotation.record)

    @property
    def _open(self) -> weakref.WeakSet[Any]:
        if not hasattr(self._threads, "open"):
            self._threads.open = weakref.WeakSet()
        found: weakref.WeakSet[Any] = self._threads.open
        return found


def begin(name: str) -> object:
    """Open a range of our own, which `OpenAnnotations` does not count."""
    with torch._C.DisableTorchFunction():
        return torch.ops.profiler._record_function_enter_new(name, None)


def end(record: object) -> None:
    with torch._C.DisableTorchFunction():
        torch.ops.profiler._record_function_exit._RecordFunction(record)
