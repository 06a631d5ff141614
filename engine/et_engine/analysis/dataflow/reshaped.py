"""Put the timed ops' own shapes on a dataflow that was followed through an ET of other shapes.

Which tensor is which holds from step to step. How large it is does not.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from et_engine.analysis.dataflow.memory import BufferUse, TrackedBuffer
from et_engine.model.arguments import Argument


class Size(NamedTuple):
    """Of a buffer; None where it is unknown."""

    shape: list[int] | None
    nbytes: int | None


def own_shapes(
    uses: list[BufferUse], buffers: list[TrackedBuffer], inputs: Mapping[int, list[Argument]]
) -> tuple[list[BufferUse], list[Size]]:
    """`inputs` has, by turn, the Kineto inputs of each op whose shapes are not the ET's."""
    if not inputs:
        return uses, [Size(list(each.largest.shape), each.nbytes) for each in buffers]
    shapes = [_shape(use, inputs[use.turn]) if use.turn in inputs else None for use in uses]
    doubted = {use.buffer for use in uses if use.turn in inputs}
    seen: dict[int, list[tuple[int, ...]]] = defaultdict(list)
    for use, shape in zip(uses, shapes, strict=True):
        largest = buffers[use.buffer].largest
        if use.label == largest.label and (shape is not None or use.turn not in inputs):
            seen[use.buffer].append(largest.shape if shape is None else shape)
    sizes = [
        _size(each, seen[number]) if number in doubted else Size([*each.largest.shape], each.nbytes)
        for number, each in enumerate(buffers)
    ]

    def relabelled(use: BufferUse, shape: tuple[int, ...] | None) -> BufferUse:
        is_whole = use.label == buffers[use.buffer].largest.label
        dims = sizes[use.buffer].shape if shape is None and is_whole else shape
        text = "?" if dims is None else ",".join(map(str, dims))
        return replace(use, label=f"{use.label.partition('[')[0]}[{text}]")

    pairs = zip(uses, shapes, strict=True)
    return [relabelled(use, shape) if use.turn in inputs else use for use, shape in pairs], sizes


def _shape(use: BufferUse, inputs: list[Argument]) -> tuple[int, ...] | None:
    is_known = use.position is not None and use.position < len(inputs)
    return inputs[use.position or 0].shape if is_known else None


def _size(buffer: TrackedBuffer, shapes: list[tuple[int, ...]]) -> Size:
    """From the timed shapes of the uses that, in the ET, had the buffer's largest view."""
    if not shapes:
        return Size(None, None)
    view, shape = buffer.largest, max(shapes, key=math.prod)
    fills_it = view.numel * view.itemsize == buffer.nbytes
    return Size(list(shape), math.prod(shape) * view.itemsize if fills_it else None)
