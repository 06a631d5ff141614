"""Find a program's calls of `generate`, or else its loop over a model, and record those."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from traceback import walk_stack
from types import CodeType
from typing import Any

import torch
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from .hooked import HookedRecorder
from .passes import Passes, is_real_work
from .patches import wrap
from .serving import GenerateRecorder, LoopRecorder, ServingRecorder

_NAMES_OF_TRAINING = frozenset({"backward", "optim", "optimizer", "fit", "train", "Trainer"})


class Inference:
    """A call of `generate` displaces a plain loop, and `withdraw` both.

    `options` are those of `Recorder`, with a `skip` of None for the default.
    """

    def __init__(
        self, host: HookedRecorder, may_train: bool, tokens: int, options: dict[str, Any]
    ) -> None:
        self.recorder: ServingRecorder | None = None
        self._host, self._may_train, self._tokens, self._options = host, may_train, tokens, options
        self._hooks = ExitStack()
        self._passes = Passes(self._hooks, self._pass_began, self._pass_ended)
        self._classes: set[type] = set()
        self._in_call = threading.Lock()
        self._parts: set[int] = set()  # The modules of the one whose `generate` is running.
        self._is_own_pass = False
        for register in (
            register_module_module_registration_hook,
            register_module_parameter_registration_hook,
        ):
            self._hooks.callback(register(self._saw_module).remove)
        self._passes.watch()

    def withdraw(self) -> bool:
        """Take all hooks away. True if files were written, which the next recording replaces."""
        recorder, self.recorder = self.recorder, None
        self._hooks.close()
        if recorder:
            recorder.withdraw()
        return bool(recorder and recorder.paths)

    def _saw_module(self, module: object, *_: object) -> None:
        for kind in type(module).__mro__:
            if kind not in self._classes:
                self._classes.add(kind)
                if _works_until_it_returns(vars(kind).get("generate")):
                    wrap(self._hooks, kind, "generate", self._generating)
                    with self._host._guard():  # It may be called in a thread that cannot.
                        self._host._termination.install()

    def _generating(self, generate: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or not self._may_begin_call(*args[:1]):
            return generate(*args, **keywords)
        has_returned = False
        try:
            recorder = self._generate_recorder()
            self._passes.pause()
            try:
                if recorder.call_began():
                    self._parts = set(map(id, args[0].modules()))
                    self._passes.watch(threading.current_thread())
                result = generate(*args, **keywords)
                has_returned = True
            finally:
                self._passes.pause()
                recorder.call_ended(has_returned)
                if recorder.done:
                    self._hooks.close()
        finally:
            self._in_call.release()
        return result

    def _may_begin_call(self, model: object = None) -> bool:
        """A call within another, or beside it in a second thread, is part of that one."""
        if not isinstance(model, torch.nn.Module) or self._passes.is_inside:
            return False
        return is_real_work() and self._in_call.acquire(blocking=False)

    def _generate_recorder(self) -> GenerateRecorder:
        if isinstance(self.recorder, GenerateRecorder):
            return self.recorder
        options = self._with_skip(1)
        if self.recorder:
            self.recorder.withdraw()
            options["replace"] = options.get("replace", True) or bool(self.recorder.paths)
        recorder = GenerateRecorder(self._host, self._tokens, **options)
        self._adopt(recorder)
        return recorder

    def _pass_began(self, callee: object) -> None:
        if self.recorder is None:
            self._saw_module(callee)  # One that was unpickled has registered nothing.
            has_prefill = any(code.co_name == "generate" for code in _callers())
            self._adopt(LoopRecorder(self._host, **self._with_skip(0 if has_prefill else 2)))
        assert self.recorder is not None
        is_helper = isinstance(callee, torch.nn.Module) and not self._is_part(callee)
        self._is_own_pass = not (self._in_call.locked() and is_helper)
        if self._is_own_pass:
            self.recorder.pass_began(callee)

    def _is_part(self, module: torch.nn.Module) -> bool:
        """A draft model or a reward model is not, and so makes no step."""
        return id(getattr(module, "_orig_mod", module)) in self._parts

    def _pass_ended(self, has_returned: bool) -> None:
        recorder = self.recorder
        if recorder and self._is_own_pass:
            recorder.pass_ended(has_returned)
        if recorder and not recorder.is_recording:
            self._passes.pause()

    def _with_skip(self, default: int) -> dict[str, Any]:
        skip = self._options.get("skip")
        return {**self._options, "skip": default if skip is None else skip}

    def _adopt(self, recorder: ServingRecorder) -> None:
        self.recorder = recorder
        scripts = (code for code in _callers() if code.co_name == "<module>")
        if self._may_train and any(map(_speaks_of_training, scripts)):
            recorder.spare_program()


def _works_until_it_returns(method: object) -> bool:
    """Not so a generator or a coroutine, whose passes are recorded as a plain loop."""
    lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return inspect.isfunction(method) and not any(is_lazy(method) for is_lazy in lazy)


def _callers() -> Iterator[CodeType]:
    return (frame.f_code for frame, _ in walk_stack(sys._getframe()))


def _speaks_of_training(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return not _NAMES_OF_TRAINING.isdisjoint(code.co_names) or any(map(_speaks_of_training, inner))
