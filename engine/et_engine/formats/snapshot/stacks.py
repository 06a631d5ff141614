"""Number a snapshot's stacks, and keep of each its Python frames and its op."""

import re
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from et_engine.arrays.types import Ints
from et_engine.model.snapshot import AUTOGRAD_ENGINE, WORKSPACE

_DEEPEST = 2000  # Frames. Those further out are dropped.
_LONGEST = 500  # Characters of a name.
_OP = re.compile(r"at::_ops::(\w+)::call\b")
_OVERLOAD = re.compile(
    r"_(?:dim_[A-Z].*|[A-Z].*|dim|memory_format|low|dtype(?:_layout)?|self|int)$"
)
_NODE = re.compile(r"torch::autograd::(?:generated::)?(\w+Backward\d*|AccumulateGrad)::apply\b")
_ENGINE = re.compile(r"torch::autograd::(?:python::Python)?Engine::(?:evaluate_function|thread_)")
_WORKSPACE = re.compile(r"at::cuda::.*(?:getCurrentCUDABlas\w*Handle|Workspace)")


class StackTable:
    """Stack 0 has no frames. The others run from the outermost frame in."""

    def __init__(self) -> None:
        self._stacks: dict[tuple[str, ...], int] = {(): 0}
        self._seen: dict[bytes, int] = {}
        self._labels: dict[tuple[str, int, str], str] = {}

    def number(self, frames: Any) -> int:
        """The number of a list of frames, or of its JSON text. A list must outlive this table."""
        if not frames:
            return 0
        # PyTorch makes one dict for each distinct frame, so their addresses tell stacks apart.
        is_text = type(frames) is msgspec.Raw
        key = bytes(frames) if is_text else np.fromiter(frames, object, len(frames)).tobytes()
        if (found := self._seen.get(key)) is None:
            stack = self._reduced(msgspec.json.decode(frames) or [] if is_text else frames)
            found = self._seen[key] = self._stacks.setdefault(stack, len(self._stacks))
        return found

    def columns(self) -> tuple[dict[str, Ints], list[str]]:
        """All the stacks' frames end to end, where each stack ends, and the frames' names."""
        names: dict[str, int] = {}
        codes = [names.setdefault(name, len(names)) for name in chain.from_iterable(self._stacks)]
        ends = np.cumsum([len(stack) for stack in self._stacks])
        return {"frames": np.array(codes, np.int32), "stack_ends": ends}, list(names)

    def _reduced(self, frames: list[dict[str, Any]]) -> tuple[str, ...]:
        kept: list[str] = []
        for frame in reversed(frames[:_DEEPEST]):
            key = frame["filename"], frame["line"], frame["name"]
            if (label := self._labels.get(key)) is None:
                label = self._labels[key] = _label(*key)
            is_inner_op = label.startswith("aten::") and kept and kept[-1].startswith("aten::")
            is_repeat = label in (AUTOGRAD_ENGINE, WORKSPACE) and label in kept
            if label and not is_inner_op and not is_repeat:
                kept.append(label)
        return tuple(kept)


def _label(file: str, line: int, name: str) -> str:
    """A Python frame as traces name it, an op, or nothing for any other C++ frame."""
    if file.endswith((".py", ".ipynb")) or (file.startswith("<") and line):
        text = f"{file[-_LONGEST:]}({line:d}): " + name[:_LONGEST]
        return text.encode(errors="replace").decode()
    name = name[:_LONGEST]
    if op := _OP.match(name):
        return "aten::" + _OVERLOAD.sub("", op[1])
    if node := _NODE.match(name):
        return node[1]
    if _ENGINE.match(name):
        return AUTOGRAD_ENGINE
    return WORKSPACE if _WORKSPACE.match(name) else ""
