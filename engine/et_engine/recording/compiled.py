"""Name `torch.compile`'s frames, and stay out of their regions.

A region is a range that torch opens in C++. If it began under one profiler and ended under the
next, it would write to freed memory.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from traceback import walk_stack
from typing import Any

from .patches import wrap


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
    """Do it now, or else as the outermost compiled function that is running returns."""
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
