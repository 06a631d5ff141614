"""What a cost model is given, and what it returns."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from et_engine.model.arguments import Argument

Shape = tuple[int, ...]


class Unknown(Exception):
    """The trace lacks an argument that the model needs, or has one that cannot be right."""


@dataclass(frozen=True)
class OpCost:
    """The least that one call must do: every input read once, and every output written once."""

    flops: int
    nbytes: int
    dtype: str
    """What the arithmetic is done in."""
    note: str = ""
    """The settings that change the work and are not shapes, such as `causal`."""


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: Shape
    itemsize: int
    nbytes: int
    """What reading it takes: a dimension made by `expand` is stored only once."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def like(self, shape: Iterable[int] | None = None) -> int:
        """The bytes of a new tensor of this type, by default also of this shape."""
        return math.prod(self.shape if shape is None else shape) * self.itemsize


class OpCall:
    """An op's arguments by position. Asking for one that was not recorded raises `Unknown`."""

    def __init__(self, inputs: list[Argument]) -> None:
        self._inputs = inputs

    def __len__(self) -> int:
        return len(self._inputs)

    def tensor(self, at: int) -> Operand:
        if (found := self.optional(at)) is None:
            raise Unknown
        return found

    def optional(self, at: int | None) -> Operand | None:
        """The tensor at this position; None if something else is there, or nothing."""
        given = at is not None and at < len(self) and self._inputs[at]
        return _tensor(given) if given and given.is_tensor else None

    def tensors(self, at: int) -> list[Operand]:
        if at >= len(self) or not self._inputs[at].items:
            raise Unknown
        return [_tensor(item) for item in self._inputs[at].items]

    def value(self, at: int) -> Any:
        """A plain argument. Kineto writes each as a string, much as Python would print it."""
        value = self._inputs[at].value if at < len(self) else None
        if not isinstance(value, str):
            return value
        try:
            return json.loads(value.lower())
        except (ValueError, RecursionError):
            raise Unknown from None

    def integer(self, at: int) -> int:
        if not isinstance(value := self.value(at), int):
            raise Unknown
        return value

    def flag(self, at: int) -> bool:
        return bool(self.integer(at))

    def integers(self, at: int, count: int | None = None) -> list[int]:
        """A list of integers or flags. With `count`, a single one stands for that many."""
        value = self.value(at)
        values = value if isinstance(value, list) else [value]
        values = values * count if count and len(values) == 1 else values
        if count not in (None, len(values)) or not all(isinstance(item, int) for item in values):
            raise Unknown
        return values

    def read(self, *positions: int | None) -> int:
        """The bytes of the tensors at these positions, by default of all."""
        found = map(self.optional, positions or range(len(self)))
        return sum(tensor.nbytes for tensor in found if tensor)


Model = Callable[[OpCall], OpCost]


def require(condition: object) -> None:
    if not condition:
        raise Unknown


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    sizes = [set(column) - {1} or {1} for column in zip(*padded, strict=True)]
    require(all(len(size) == 1 for size in sizes))
    return tuple(size.pop() for size in sizes)


def _tensor(argument: Argument) -> Operand:
    shape, strides = argument.shape, argument.strides
    if shape is None or argument.dtype is None or argument.nbytes is None:
        raise Unknown
    require(all(size >= 0 for size in shape))
    itemsize = argument.nbytes // (math.prod(shape) or 1)
    stored = shape
    if strides is not None and len(strides) == len(shape):
        stored = tuple(n if step else min(n, 1) for n, step in zip(shape, strides, strict=True))
    return Operand(argument.dtype, shape, itemsize, math.prod(stored) * itemsize)
