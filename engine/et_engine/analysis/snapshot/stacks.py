"""A snapshot's stacks: the line, the op and the phase of training that each stands for."""

import re
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from et_engine.analysis.memory.purposes import BUILDS_MODEL, TrainingPhase
from et_engine.arrays.types import Ints
from et_engine.model.frames import is_user_code, location
from et_engine.model.snapshot import AUTOGRAD_ENGINE, WORKSPACE

NO_STACK = "(no stack)"

_SIGNS = {
    TrainingPhase.LIBRARY: re.escape(WORKSPACE),
    TrainingPhase.NEW_STATE: r"torch/optim/.*: _init_group$",
    TrainingPhase.BACKWARD: rf"^{AUTOGRAD_ENGINE}$|torch/autograd/function\.py.*: apply(_boxed)?$"
    r"|torch/utils/checkpoint\.py.*: (backward|unpack_hook)$|: _engine_run_backward$",
    TrainingPhase.OPTIMIZER: r"torch/optim/optimizer\.py.*: (wrapper|_use_grad)$"
    r"|torch/optim/.*: step$",
    TrainingPhase.FORWARD: r": (_call_impl|forward)$",
    TrainingPhase.BUILDING: BUILDS_MODEL.pattern,
}
"""The frames that tell a phase. Of several in one stack, the first in this list counts."""
_CUSTOM_FUNCTION = re.compile(r"torch/autograd/function\.py")


class SnapshotStacks:
    """By number; 0 has no frames. Each runs from the outermost frame in."""

    def __init__(self, names: list[str], frames: Ints, ends: Ints) -> None:
        self.names = names
        flat = [names[code] for code in frames.tolist()]
        self.whole = [flat[start:end] for start, end in pairwise([0, *ends.tolist()])]
        self._is_users = cache(is_user_code)

    @cached_property
    def sites(self) -> pl.DataFrame:
        """For each stack, its `op` and its `source`: the innermost line of the user's code."""
        rows = []
        for stack in self.whole:
            python = [name for name in stack if "): " in name]
            source = next(filter(self._is_users, reversed(python)), python[-1] if python else None)
            native = stack[len(stack) - stack[::-1].index(python[-1]) :] if python else stack
            ops = [name for name in native if name != AUTOGRAD_ENGINE] or native
            rows.append((WORKSPACE if WORKSPACE in ops else next(iter(ops), None), source))
        return pl.DataFrame(rows, {"op": pl.String, "source": pl.String}, orient="row")

    @cached_property
    def brief(self) -> list[list[str]]:
        """Without PyTorch's own Python frames, unless a stack has no others."""
        is_kept = cache(lambda name: location(name) is None or self._is_users(name))
        return [[*filter(is_kept, stack)] or stack or [NO_STACK] for stack in self.whole]

    @cached_property
    def phases(self) -> Ints:
        order = [*_SIGNS, TrainingPhase.OTHER, TrainingPhase.UNSEEN]
        signs = [re.compile(sign) for sign in _SIGNS.values()]

        @cache
        def place(name: str) -> int:
            path = name.replace("\\", "/")
            return next((at for at, sign in enumerate(signs) if sign.search(path)), len(signs))

        def phase(stack: list[str]) -> int:
            # A custom function's `apply` runs forward too. Only its backward begins a stack.
            inner = [name for name in stack[1:] if not _CUSTOM_FUNCTION.search(name)]
            return order[min(map(place, stack[:1] + inner), default=-1)]

        return np.array([phase(stack) for stack in self.whole], np.int8)
