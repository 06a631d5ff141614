"""Record a program that does not know of us, by finding where its steps begin and end."""

from __future__ import annotations

import atexit
import multiprocessing.util
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.nn.modules.module import (
    register_module_forward_pre_hook,
    register_module_parameter_registration_hook,
)
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from .compiled import outside_compiled_code
from .patches import wrap
from .recorder import Recorder

_not_compiled = _disable_dynamo  # Or `torch.compile` would trace the recorder, and warn.


def arm(step_on: str, stop: bool, silence: str | None, **options: Any) -> None:
    """Wait for the first step. A process that takes none, such as a launcher, is left alone.

    `silence` is a folder to delete once a line has been printed, for `et-tui record` to see.
    """
    if step_on == "exit":
        options.update(steps=None, replace=True)
    _Automatic(stop, silence, **options).watch(step_on)


class _Automatic(Recorder):
    """A recorder that is entered, stepped and left by hooks."""

    def __init__(self, stop: bool, silence: str | None, **options: Any) -> None:
        super().__init__(**options)
        self._stops_program, self._silence = stop, silence
        self._has_begun = self._has_modules = self._has_compiled = self._is_ending = False
        self._optimizer: int | None = None
        self._next_forward = ExitStack()
        self._floor = 0  # Annotations that stay open around the whole loop.
        self._lowest = 0  # The least depth since the last step's end was reached.
        self._thread: int | None = None

    def watch(self, step_on: str) -> None:
        self._install()
        self._hooks.callback(self._next_forward.close)
        if step_on == "exit":
            self._enter()
        elif step_on == "forward":
            warnings.filterwarnings("ignore", "Using `torch.compile.* there are global hooks")
            self._search = register_module_forward_pre_hook(self._module_called)
            self._hooks.callback(self._search.remove)
        else:
            self._hooks.callback(
                register_module_parameter_registration_hook(self._saw_module).remove
            )
            self._hooks.callback(register_optimizer_step_post_hook(self._optimizer_stepped).remove)
            wrap(self._hooks, Optimizer, "__init__", self._making_optimizer)

    def _enter(self, at_a_boundary: bool = True) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        with self._guard():
            atexit.register(self.__exit__)
            if multiprocessing.parent_process():  # One that was forked ends without `atexit`.
                multiprocessing.util.Finalize(None, self.__exit__, exitpriority=0)
            self._begin(at_a_boundary)

    def _report(self, why: str) -> None:
        super()._report(why)
        if self._silence:
            with suppress(OSError):
                Path(self._silence).rmdir()

    def _saw_module(self, *_: object) -> None:
        self._has_modules = True

    def _making_optimizer(self, make: Callable[..., None], *args: Any, **keywords: Any) -> None:
        """The first step begins with the next forward pass, or now if there is no module."""
        make(*args, **keywords)
        if not self._has_modules:
            self._enter()
        elif not self._has_begun:
            with self._guard():
                self._termination.install()  # Training may go on in a thread that cannot.
            self._at_next_forward(self._enter)
            import_module("torch._dynamo.callback").on_compile_start(self._compiling)

    def _compiling(self, *_: object) -> None:
        """Code that was compiled with our wrapper in it would be compiled again without."""
        self._has_compiled = True
        if not self._has_begun:
            self._next_forward.close()
            if _is_training():
                self._enter()

    def _at_next_forward(self, action: Callable[[], None]) -> None:
        """Torch's own hook for all modules makes `torch.compile` warn."""

        def calling(call: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
            if not torch.compiler.is_compiling() and _is_training():
                self._next_forward.close()
                action()
            return call(*args, **keywords)

        self._next_forward.close()
        wrap(self._next_forward, torch.nn.Module, "__call__", calling)

    @_not_compiled
    def _optimizer_stepped(self, optimizer: object, *_: object) -> None:
        """Of several optimizers, the first that steps sets the pace."""
        self._optimizer = self._optimizer or id(optimizer)
        if self._optimizer != id(optimizer):
            return
        if _in_backward():  # Autograd would undo a profiler's start or stop on its way out.
            self._at_next_forward(self._reached)
        else:
            self._reached()

    @_not_compiled
    def _module_called(self, module: torch.nn.Module, _: object) -> None:
        """The model is the first module with parameters to be called."""
        if next(module.parameters(), None) is not None:
            self._search.remove()
            self._hooks.callback(module.register_forward_hook(lambda *_: self._reached()).remove)
            self._enter()

    @_not_compiled
    def _reached(self) -> None:
        """Put off the end of a step until the annotations that were opened within it have closed.

        The optimizer's hook runs inside at least one. A step that ended there would cut it in two.
        """
        is_first = self._thread is None
        if not is_first:
            self._floor = max(self._floor, self._lowest)  # It got no lower in a whole step.
        if self._is_ending:
            self._missed_step()
        self._thread, self._lowest = threading.get_ident(), self._annotations.depth
        self._is_ending = True
        self._annotated()
        if is_first and self._is_ending and self._optimizer and not self._has_compiled:
            self._at_next_forward(self._step_ended)  # The floor is not known yet.

    def _missed_step(self) -> None:
        """Two steps now lie under one mark, so what has been recorded of them is no use."""
        with self._guard():
            if not self._is_elsewhere():
                self._stop()
                self._step += 1

    def _annotated(self) -> None:
        if self._thread != threading.get_ident():
            return
        self._lowest = min(self._lowest, self._annotations.depth)
        if self._is_ending and self._annotations.depth <= self._floor:
            self._step_ended()

    @_not_compiled
    def _step_ended(self) -> None:
        self._is_ending = False
        self._next_forward.close()
        outside_compiled_code(self._take_step)

    def _take_step(self) -> None:
        self._enter(at_a_boundary=False)
        self.step()
        if self.done and self._stops_program and not self._output.is_cut_short:
            sys.exit(0)


def _is_training() -> bool:
    return torch.is_grad_enabled() and not _in_backward()


def _in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
