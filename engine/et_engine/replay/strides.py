"""Old ETs record no strides, but a view's were passed to the `as_strided` that made it."""

from bisect import bisect_left, insort
from operator import itemgetter

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.model.et_values import LazyNode
from et_engine.model.trace import RankTrace
from et_engine.model.whole_numbers import integers
from et_engine.replay.protocol import Call, tensors_in

_MAKER = "aten::as_strided"
_LOOK_BACK = 5000  # ET ids before the selection in which a view may have been made.
_made_at = itemgetter(0)


def view_makers(trace: RankTrace, ops: Ints) -> Ints:
    """The ids of the calls of `as_strided` whose views these ops may read, ascending."""
    col = trace.col
    readers = col.source_id[ops[col.et_event[ops] != NONE]]
    if not len(readers) or _MAKER not in trace.names:
        return ops[:0]
    ids = np.flatnonzero(col.name == trace.names.index(_MAKER))
    made_at = col.source_id[ids]
    return ids.compress((made_at > readers.min() - _LOOK_BACK) & (made_at < readers.max()))


class ViewStrides:
    def __init__(self) -> None:
        self._made: dict[tuple[int | None, ...], list[tuple[int, tuple[int, ...]]]] = {}
        """By tensor id, storage id, offset and shape: when it was made, and with what strides."""

    def add(self, source_id: int, maker: LazyNode) -> None:
        operands, values = maker.outputs()
        if len(values) != 1 or operands.strides[0] or not isinstance(values[0], list):
            return
        _, arguments = maker.inputs()
        ids, shape = integers(values[0][:3]), integers(operands.shapes[0])
        strides = integers(arguments[2]) if len(arguments) > 2 else None
        if ids and shape and strides and len(strides) == len(shape):
            insort(self._made.setdefault(ids + shape, []), (source_id, strides), key=_made_at)

    def fill_in(self, trace: RankTrace, calls: list[Call]) -> None:
        """Give each input that has no strides those that its view was last made with."""
        for call in calls if self._made else ():
            for tensor in tensors_in(call.args):
                key = (tensor.identity, tensor.storage, tensor.offset, *tensor.shape)
                if tensor.strides is not None or not (made := self._made.get(key)):
                    continue
                earlier = bisect_left(made, trace.col.source_id.item(call.node), key=_made_at)
                if earlier and min(strides := made[earlier - 1][1]) >= 0:
                    tensor.strides, tensor.inferred = list(strides), True
