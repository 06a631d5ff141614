"""A snapshot's stacks: the line, the op and the phase of training that each stands for."""

import re
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from et_engine.analysis.memory.purposes import BUILDS_MODEL, TrainingPhase
from et_engine.arrays.types import Ints
from et_engine.model.frames import Author, author, location, own_frame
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

    @cached_property
    def sites(self) -> pl.DataFrame:
        """For each stack, its `op` and its `source`: the innermost line of the user's code."""
        rows = []
        for stack in self.whole:
            python = [name for name in stack if "): " in name]
            source = own_frame(python[::-1]) or (python[-1] if python else None)
            native = stack[len(stack) - stack[::-1].index(python[-1]) :] if python else stack
            ops = [name for name in native if name != AUTOGRAD_ENGINE] or native
            rows.append((WORKSPACE if WORKSPACE in ops else next(iter(ops), None), source))
        return pl.DataFrame(rows, {"op": pl.String, "source": pl.String}, orient="row")

    @cached_property
    def brief(self) -> list[list[str]]:
        """Of the Python frames, the user's and the innermost of a library that those called.

        A stack with none of the user's keeps its libraries, and one with neither keeps all.
        """
        is_native = cache(lambda name: location(name) is None)

        def kept(stack: list[str]) -> list[str]:
            authors = [*map(author, stack)]
            least = max([Author.LIBRARY, *authors])
            last = max((at for at, by in enumerate(authors) if by >= Author.LIBRARY), default=-1)
            return [
                name
                for at, name in enumerate(stack)
                if at == last or authors[at] >= least or is_native(name)
            ]

        return [kept(stack) or stack or [NO_STACK] for stack in self.whole]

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
