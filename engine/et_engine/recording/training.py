"""Find where the steps of a program that does not know of us begin and end."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.nn.modules.module import (
    register_module_forward_pre_hook,
    register_module_parameter_registration_hook,
)
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from .compiled import outside_compiled_code
from .hooked import HookedRecorder
from .inference import Inference
from .patches import wrap
from .signals import Termination

_not_compiled = _disable_dynamo  # Or `torch.compile` would trace the recorder, and warn.


class TrainingRecorder(HookedRecorder):
    """Records training, or what `--step-on` names. Until then, `inference` may use its hooks."""

    def __init__(self, stop: bool, silence: str | None, **options: Any) -> None:
        super().__init__(stop, silence, **options)
        self.inference: Inference | None = None
        self._has_modules = self._has_compiled = False
        self._optimizer: int | None = None
        self._next_forward = ExitStack()

    def watch(self, step_on: str, termination: Termination) -> None:
        self._install(termination)
        self._hooks.callback(self._next_forward.close)
        if step_on == "exit":
            self._enter()
        elif step_on == "forward":
            warnings.filterwarnings("ignore", "Using `torch.compile.* there are global hooks")
            self._search = register_module_forward_pre_hook(self._module_called)
            self._hooks.callback(self._search.remove)
        elif step_on != "inference":
            self._hooks.callback(
                register_module_parameter_registration_hook(self._saw_module).remove
            )
            self._hooks.callback(register_optimizer_step_post_hook(self._optimizer_stepped).remove)
            wrap(self._hooks, Optimizer, "__init__", self._making_optimizer)

    def join_at(self, step: int, termination: Termination) -> None:
        """Begin in a program that has taken `step` steps. The caller calls `pace_stepped`."""
        self._install(termination)
        self._hooks.callback(self._next_forward.close)
        self._step = step
        with self._guard():
            self._keep_history()
            self._others.find_running()
        self._enter(at_a_boundary=False)

    def _begin(self, at_a_boundary: bool = True) -> None:
        self._announce("training")
        if self._is_announced("inference"):
            self._output.allow_replacing()
        super()._begin(at_a_boundary)

    def _end_inference(self) -> None:
        """A program that has an optimizer trains, and what came before was evaluation."""
        inference, self.inference = self.inference, None
        if inference and inference.withdraw():
            self._output.allow_replacing()

    def _give_way(self) -> None:
        if self.inference and self.inference.recorder:
            self.inference.recorder._give_way()
        super()._give_way()

    def _terminated(self, is_fatal: bool) -> None:
        if self.inference and self.inference.recorder:
            self.inference.recorder._terminated(is_fatal)
        super()._terminated(is_fatal)

    def _annotated(self) -> None:
        if self.inference and self.inference.recorder:
            self.inference.recorder._annotated()
        super()._annotated()

    def _saw_module(self, *_: object) -> None:
        self._has_modules = True

    def _making_optimizer(self, make: Callable[..., None], *args: Any, **keywords: Any) -> None:
        """The first step begins with the next forward pass, or now if there is no module."""
        make(*args, **keywords)
        self._end_inference()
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
        elif self._is_ending:  # The step ends when its annotations close, as it does from now on.
            self._next_forward.close()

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
        self._end_inference()
        self._optimizer = self._optimizer or id(optimizer)
        if self._optimizer != id(optimizer):
            return
        self.pace_stepped()

    def pace_stepped(self) -> None:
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
        is_first = self._thread is None
        super()._reached()
        if is_first and self._is_ending and self._optimizer and not self._has_compiled:
            self._at_next_forward(self._step_ended)  # The floor is not known yet.

    @_not_compiled
    def _step_ended(self) -> None:
        self._is_ending = False
        self._next_forward.close()
        outside_compiled_code(super()._step_ended)


def _is_training() -> bool:
    return torch.is_grad_enabled() and not _in_backward()


def _in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
