"""The ranges and contents of integer inputs, which the ET's observer saves if asked to.

An ET can have either or both. `et-tui record --indices` asks only for contents, since the observer
stops at a uint64 tensor when it takes ranges.
"""

import math
from pathlib import Path

import numpy as np

from et_engine.model.trace import RankTrace
from et_engine.replay.arguments import recorded_ranges, tensors_by_position
from et_engine.replay.indices import is_integral, narrowed
from et_engine.replay.protocol import ITEM_SIZES, Call, Indices, Tensor, tensors_in

Saved = dict[tuple[int, int], list[float]]
"""The recorded contents of inputs, by node and place among the call's tensors."""

_SAVED_WRONGLY = "approximate: torch saved the wrong part of a sliced input, so "
_ONLY_RANGE = _SAVED_WRONGLY + "only its range is kept"
_MADE_UP = _SAVED_WRONGLY + "its values are made up"


def use_saved_integers(trace: RankTrace, calls: list[Call], folders: list[Path]) -> Saved:
    """Narrow each input to its recorded range, and read its contents if `folders` have them."""
    saved: Saved = {}
    calls = [call for call in calls if any(map(is_integral, tensors_in(call.args)))]
    for call, entry in zip(calls, trace.et_nodes([call.node for call in calls]), strict=True):
        if entry is None or type(entry.id) is not int:
            continue
        ranges = recorded_ranges(call, entry)
        for tensor, low, high in ranges:
            if is_integral(tensor):
                tensor.indices = narrowed(tensor.indices, Indices(low, high + 1))
        for at, (position, tensor) in enumerate(tensors_by_position(call, entry).items()):
            for folder in folders if is_integral(tensor) else ():
                file = folder / f"nid_{entry.id}_tid_{position}.dat"
                size = math.prod(tensor.shape) * ITEM_SIZES[tensor.dtype]
                if not file.is_file() or file.stat().st_size != size:
                    continue
                if (contents := _contents(file, tensor)) is None:
                    has_range = any(tensor is ranged for ranged, _, _ in ranges)
                    call.reason = call.reason or (_ONLY_RANGE if has_range else _MADE_UP)
                else:
                    saved[call.node, at] = contents
    return saved


def _contents(file: Path, tensor: Tensor) -> list[float] | None:
    """The tensor's values in order, or None if the file lacks some.

    The observer writes as many elements as the tensor has, straight from its storage whatever its
    strides, and takes its offset for one in bytes. A GPU's tensor is first copied to the host,
    which packs it but keeps the order of its dimensions.
    """
    stored = np.fromfile(file, tensor.dtype)
    shape, strides = tensor.shape, tensor.layout
    if tensor.place == "device":
        spread = [stride for size, stride in zip(shape, strides, strict=True) if size > 1]
        if len(spread) > 1 and 0 in spread:  # Then that order is not settled by its strides.
            return None
        order = sorted(range(len(shape)), key=lambda dim: -strides[dim])
        values = stored.reshape([shape[dim] for dim in order]).transpose(np.argsort(order))
    elif tensor.offset or tensor.extent > len(stored):
        return None
    else:
        steps = [s * stored.itemsize if n > 1 else 0 for n, s in zip(shape, strides, strict=True)]
        values = np.ndarray(shape, stored.dtype, stored, strides=steps)
    contents: list[float] = values.ravel().tolist()
    return contents
