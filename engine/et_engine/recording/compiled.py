"""Name `torch.compile`'s frames, and keep the recorder out of them and of their regions."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from traceback import walk_stack
from types import CodeType
from typing import Any

import torch

from .patches import wrap


def never_compile_recorder() -> None:
    """Have Dynamo run this package's functions as they are, and compile those that they call.

    A program can keep a wrapper of ours: `torch.compile(model)` binds `model.__call__` for good.
    """
    ours = [each for name, each in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    with suppress(AttributeError):  # A torch without this can still be recorded.
        dynamo = torch._C._dynamo.eval_frame
        skip = dynamo._FrameExecStrategy(dynamo._FrameAction.SKIP, dynamo._FrameAction.DEFAULT)
        for module in ours:
            for code in _code_in(module, module.__name__):
                dynamo.set_code_exec_strategy(code, skip)


def _code_in(thing: object, module: str) -> Iterator[CodeType]:
    """Of a module, class, property, function or code object, all that `module` defines in it."""
    if isinstance(thing, CodeType):
        yield thing
        parts = list(thing.co_consts)
    elif isinstance(thing, property):
        parts = [thing.fget]
    elif inspect.isfunction(thing) and thing.__module__ == module:
        parts = [inspect.unwrap(thing).__code__]
    elif thing is sys.modules[module] or (inspect.isclass(thing) and thing.__module__ == module):
        parts = list(vars(thing).values())
    else:
        parts = []
    for part in parts:
        yield from _code_in(part, module)


def frame_sources() -> dict[str, str]:
    """The function of each frame that Dynamo lately compiled, which only stacks would record."""
    utils = sys.modules.get("torch._dynamo.utils")
    return {
        str(each.compile_id).rpartition("/")[0]: (
            f"{Path(each.co_filename).name}({each.co_firstlineno}): {each.co_name}"
        ).replace('"', "'")  # Kineto turns a backslash into a slash, so nothing can be escaped.
        for each in (utils.get_compilation_metrics() if utils else ())
        if getattr(each, "compile_id", None) and getattr(each, "co_filename", None)
    }


def outside_compiled_code(action: Callable[[], None]) -> None:
    """Do it now, or else as the outermost compiled function that is running returns.

    A region is a range that torch opens in C++. If it began under one profiler and ended under the
    next, it would write to freed memory.
    """
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    calls = [
        frame
        for frame, _ in walk_stack(sys._getframe())
        if frame.f_code.co_name == "compile_wrapper" and dynamo and frame.f_globals is vars(dynamo)
    ]
    if not calls:
        action()
        return
    hooks = ExitStack()

    def restoring(restore: Callable[..., Any], *args: Any) -> Any:
        try:
            if sys._getframe(2) is calls[-1]:  # Its last act is to restore the frame evaluator.
                hooks.close()
                action()
        finally:
            prior = restore(*args)
        return prior

    wrap(hooks, dynamo, "_maybe_set_eval_frame", restoring)
