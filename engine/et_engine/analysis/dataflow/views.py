"""The tensors among an op's arguments."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from et_engine.model.arguments import dtype_of, split_types
from et_engine.model.et_values import Value
from et_engine.model.whole_numbers import integers

_MOST = 1 << 56  # More than any id or size, and few enough to count in bytes.


class TensorView(NamedTuple):
    """A tensor as an ET records it. Both ids stand for addresses, which get reused."""

    tensor_id: int
    storage: tuple[int, str]
    """The storage id and the device."""
    dtype: str
    offset: int
    numel: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None

    @property
    def label(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def views_in(values: list[Value]) -> list[tuple[int, TensorView]]:
    """Each tensor that has memory, with the position of the argument that holds it."""
    return [
        (position, view)
        for position, value in enumerate(values)
        if "Tensor(" in value.type
        for view in _views(value.type, value.value, value.shape, value.strides)
    ]


def _views(kind: str, value: Any, shape: Any, strides: Any) -> Iterator[TensorView]:
    if not isinstance(value, list) or not isinstance(shape, list):
        return
    if not kind.startswith("Tensor("):
        nested = strides if isinstance(strides, list) else []
        items = zip(split_types(kind), value, shape, nested + [None] * len(value), strict=False)
        for item in items:
            yield from _views(*item)
        return
    fields, dims, steps = _counts(value[:5]), _counts(shape), _counts(strides)
    if fields is None or len(fields) < 5 or dims is None:
        return
    tensor_id, storage, offset, numel, itemsize = fields
    if storage and numel and 0 < itemsize <= 64:
        device = str(value[5]) if len(value) > 5 else ""
        steps = steps if steps is not None and len(steps) == len(dims) else None
        layout = offset, numel, itemsize, dims, steps
        yield TensorView(tensor_id, (storage, device), dtype_of(kind[7:-1]), *layout)


def _counts(values: Any) -> tuple[int, ...] | None:
    found = integers(values)
    return None if found and not 0 <= min(found) <= max(found) < _MOST else found
