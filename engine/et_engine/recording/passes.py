"""See the program's forward passes: its outermost calls of modules and of compiled functions.

Torch's own hooks would make `torch.compile` warn, break graphs, and stop a model from being
pickled. So this borrows the slot that `Module.compile` fills, and leaves it empty while a pass
runs: what is compiled never sees us, and inner modules cost nothing.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

import torch
from torch.fx import _symbolic_trace
from torch.nn import Module

from .patches import wrap

_DYNAMO = "torch._dynamo.eval_frame"


class Passes:
    """Calls `began` with the module or the function, and `ended` with whether it returned."""

    def __init__(
        self, hooks: ExitStack, began: Callable[[object], None], ended: Callable[[bool], None]
    ) -> None:
        self._hooks, self._began, self._ended = hooks, began, ended
        self._is_on = False
        self._thread: threading.Thread | None = None
        self._running: object = None  # The module, or the compiled function's frame.

        def calling(module: Module, /, *args: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling() or not self._begin(module, module):
                return module._call_impl(*args, **keywords)
            has_returned = False
            try:
                result = module._call_impl(*args, **keywords)
                has_returned = True
            finally:
                self._end(has_returned)
            return result

        self._calling = calling
        self._until_compile = hooks.enter_context(ExitStack())
        wrap(self._until_compile, torch, "compile", self._compiling)
        hooks.callback(self.pause)

    @property
    def is_inside(self) -> bool:
        return self._running is not None and self._thread is threading.current_thread()

    def watch(self, thread: threading.Thread | None = None) -> None:
        """Follow this thread, or else the first that makes a pass."""
        self._is_on, self._thread = True, thread
        self._fill_slot()

    def pause(self) -> None:
        self._is_on = False
        self._fill_slot()

    def _fill_slot(self) -> None:
        is_wanted = self._is_on and self._running is None
        Module._compiled_call_impl = self._calling if is_wanted else None

    def _begin(self, callee: object, running: object) -> bool:
        if not self._is_on or self._running is not None or not is_real_work():
            return False
        if self._thread not in (None, threading.current_thread()):
            return False
        if isinstance(callee, Module) and not _has_weights(callee):
            return False
        self._thread, self._running = threading.current_thread(), running
        self._fill_slot()
        self._began(callee)
        return True

    def _end(self, has_returned: bool) -> None:
        self._running = None
        self._fill_slot()
        if self._is_on:
            self._ended(has_returned)

    def _compiling(self, compile: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        compiled = compile(*args, **keywords)
        if _DYNAMO in sys.modules:
            self._until_compile.close()
            wrap(self._hooks, sys.modules[_DYNAMO], "_maybe_set_eval_frame", self._switching)
        return compiled

    def _switching(self, switch: Callable[..., Any], *args: Any) -> Any:
        """A compiled function turns Dynamo on as its first act, and back as its last."""
        frame = sys._getframe(2)
        try:
            if frame is self._running:
                self._end("result" in frame.f_locals or sys.exc_info()[1] is None)
            elif self._is_on and self._running is None and _is_entering(frame, *args):
                self._begin(_callee_of(frame.f_locals.get("fn")), frame)
        finally:
            prior = switch(*args)  # Dynamo would compile any function that we called after this.
        return prior


def is_real_work() -> bool:
    """False while code is traced or captured, in a backward pass, and in a loader's worker."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or _symbolic_trace._is_fx_tracing_flag
        or torch._C._len_torch_dispatch_stack()
        or torch._C._current_graph_task_id() != -1
        or torch.utils.data.get_worker_info()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


def _has_weights(module: Module) -> bool:
    """A quantized layer keeps them packed, in a child that is no parameter."""
    return any(each._parameters or "_packed_params" in each._modules for each in module.modules())


def _is_entering(frame: FrameType, callback: object) -> bool:
    return frame.f_code.co_name == "compile_wrapper" and callback is not frame.f_locals.get("prior")


def _callee_of(function: Any) -> object:
    """The module, if it is one of a module's methods that was compiled."""
    function = inspect.unwrap(function, stop=inspect.ismethod)
    return function.__self__ if inspect.ismethod(function) else function
