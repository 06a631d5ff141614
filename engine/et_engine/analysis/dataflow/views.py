"""The tensors among an op's arguments."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct

from et_engine.analysis.dataflow.regions import region_of
from et_engine.model.arguments import dtype_of, split_types
from et_engine.model.et_values import Operands, Side, as_list
from et_engine.model.whole_numbers import integers

_MOST = 1 << 56  # More than any id or size, and few enough to count in bytes.


class Declared(Struct, frozen=True, gc=False, cache_hash=True):
    """What a tensor's type, shape and strides say of it."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None


class ViewLayout:
    """How a tensor lies in its storage. Like tensors share one, so it holds all that follows."""

    def __init__(self, declared: Declared, offset: int, numel: int, itemsize: int) -> None:
        self.dtype, self.shape, self.strides = declared.dtype, declared.shape, declared.strides
        self.numel, self.itemsize = numel, itemsize
        self.key = declared, offset, numel, itemsize
        self.span = self.dtype, offset, numel
        """What a reshaped view has in common with it."""
        self.label = f"{self.dtype}[{','.join(map(str, self.shape))}]"
        self.region = region_of(offset, numel, itemsize, self.shape, self.strides)
        self.may_be_number = not self.shape and self.dtype in ("f64", "i64")


class TensorView(Struct, frozen=True, gc=False):
    """A tensor as an ET records it. Both ids stand for addresses, which get reused."""

    tensor_id: int
    storage: tuple[int, str]
    """The storage id and the device."""
    layout: ViewLayout
    is_number_like: bool = False
    """The 2 in `x * 2` is recorded as a tensor that no op made."""

    @property
    def key(self) -> tuple[object, ...]:
        """Tells apart the views of one storage."""
        return self.tensor_id, self.layout.key


def views_in(side: Side) -> list[tuple[int, TensorView]]:
    """Each tensor that has memory, with the position of the argument that holds it."""
    operands, values = side
    found = []
    for position, path, declared in _tensor_places(operands):
        value = values[position]
        try:
            for index in path:
                value = value[index]
            if type(value) is list and (view := _view(declared, *value)):
                found.append((position, view))
        except (TypeError, LookupError):  # The value is not what its type says.
            continue
    return found


@lru_cache(maxsize=8192)
def _tensor_places(operands: Operands) -> list[tuple[int, tuple[int, ...], Declared]]:
    """Each tensor's position among the arguments, and its indices within a list."""
    arguments = zip(operands.types, operands.shapes, operands.strides, strict=True)
    return [
        (position, path, declared)
        for position, (kind, shape, strides) in enumerate(arguments)
        if "Tensor(" in kind
        for path, declared in _within(kind, shape, strides, ())
    ]


def _within(
    kind: str, shape: Any, strides: Any, path: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], Declared]]:
    if not isinstance(shape, list):
        return
    if not kind.startswith("Tensor("):
        items = zip(split_types(kind), shape, as_list(strides) + [None] * len(shape), strict=False)
        for index, item in enumerate(items):
            yield from _within(*item, (*path, index))
    elif (dims := _counts(shape)) is not None:
        steps = _counts(strides)
        steps = steps if steps is not None and len(steps) == len(dims) else None
        yield path, _declared(dtype_of(kind[7:-1]), dims, steps)


@lru_cache(maxsize=1024)  # An op's inputs are mostly the outputs of one just before it.
def _view(declared: Declared, *value: Any) -> TensorView | None:
    fields = _counts(list(value[:5]))
    if fields is None or len(fields) < 5:
        return None
    tensor_id, storage, offset, numel, itemsize = fields
    if not (storage and numel and 0 < itemsize <= 64):
        return None
    device = str(value[5]) if len(value) > 5 else ""
    layout = _layout(declared, offset, numel, itemsize)
    is_number_like = layout.may_be_number and device == "cpu"
    return TensorView(tensor_id, (storage, device), layout, is_number_like)


_declared = lru_cache(maxsize=8192)(Declared)  # The same object is the quickest to compare.
_layout = lru_cache(maxsize=8192)(ViewLayout)


def _counts(values: Any) -> tuple[int, ...] | None:
    found = integers(values)
    return None if found and (min(found) < 0 or max(found) >= _MOST) else found
