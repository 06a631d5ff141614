"""Wire calls together: which tensors share a buffer, and which outputs feed which inputs.

A recorded storage id stands for an address, which the allocator reuses. So each time an op returns
a storage that it was not given, that id starts a new life.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from et_engine.replay.indices import narrowed
from et_engine.replay.protocol import ITEM_SIZES, MESSAGES, Buffer, Call, Plan, Tensor, tensors_in

_KEEPS_VALUES = {f"aten::{op}" for op in ("to", "_to_copy", "clone", "contiguous", "reshape")}
_KEEPS_VALUES |= {f"aten::{op}" for op in ("flatten", "pin_memory", "repeat")}
_MOST_FAN = 4096  # Smaller values than this leads to would vanish in float16.


@dataclass
class _Life:
    """One allocation, as seen through one dtype."""

    buffer: int
    base: int | None = None
    """The slot of the output that made it, if a selected op did."""
    slots: dict[tuple[Any, ...], int] = field(default_factory=dict)


def wire(calls: list[Call], scratch: Mapping[int, set[int]]) -> Plan:
    """Fill in `buffer`, `slot` and `restride` of each tensor, and estimate the memory needed.

    `scratch` has, by node, the storages that were allocated within that op.
    """
    wiring = _Wiring()
    for at, call in enumerate(calls):
        wiring.add(at, call, scratch.get(call.node, ()))
    return Plan(calls, wiring.buffers, wiring.peak_bytes(len(calls)))


class _Wiring:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self._lives: dict[Any, dict[str, _Life]] = {}
        self._made_at: dict[int, int] = {}
        self._last_use: dict[int, int] = {}
        self._copy_of: dict[int, int] = {}
        self._slots = 0
        self._read_buffers: set[int] = set()
        self._most_work = 0

    def add(self, at: int, call: Call, scratch: Iterable[int]) -> None:
        inputs, outputs, will_run = tensors_in(call.args), tensors_in(call.outputs), call.will_run
        seen: dict[Any, int] = {}
        for tensor in inputs:
            life = self._life(at, tensor, tensor.storage or _look_alike(call, tensor, seen))
            self._read(tensor, life)
        given = {tensor.storage for tensor in inputs}
        for storage in (*(tensor.storage for tensor in outputs), *scratch):
            if storage not in given:
                self._lives.pop(storage, None)
        if not will_run:
            return
        for tensor in outputs:
            if tensor.storage is not None:
                self._write(at, tensor, is_new=tensor.storage not in given)
                if call.name in _KEEPS_VALUES and inputs and tensor.buffer != inputs[0].buffer:
                    self._copy_of[tensor.buffer] = inputs[0].buffer
        for tensor in inputs:
            self._read_buffers.add(tensor.buffer)
        for tensor in inputs + outputs:
            size = ITEM_SIZES[tensor.dtype]
            if (numel := math.prod(tensor.shape)) * size > self._most_work:
                self._most_work = max(self._most_work, min(numel, tensor.extent) * size)

    def _read(self, tensor: Tensor, life: _Life) -> None:
        tensor.slot = life.slots.get(_view(tensor)) if life.slots else None
        if tensor.slot is None and life.base is not None:
            tensor.slot = life.slots.get((tensor.offset, *tensor.shape))
        tensor.restride = tensor.slot is None and life.base is not None
        tensor.slot = life.base if tensor.restride else tensor.slot
        # Indices often reach their op through views and copies, so their origin must be valid.
        index: int | None = life.buffer
        while tensor.indices is not None and index is not None:
            self.buffers[index].indices = narrowed(self.buffers[index].indices, tensor.indices)
            index = self._copy_of.get(index)

    def _write(self, at: int, tensor: Tensor, is_new: bool) -> None:
        life = self._life(at, tensor, tensor.storage)
        tensor.slot = life.slots[_view(tensor)] = self._slots
        self._slots += 1
        if is_new and life.base is None:
            life.base, self._made_at[life.buffer] = tensor.slot, at
            if tensor.strides is None:  # Autograd saves an output under another tensor id.
                life.slots[tensor.offset, *tensor.shape] = tensor.slot

    def _life(self, at: int, tensor: Tensor, storage: Any) -> _Life:
        lives = self._lives.setdefault(storage, {})
        if (life := lives.get(tensor.dtype)) is None:
            life = lives[tensor.dtype] = _Life(len(self.buffers))
            fan = min(math.prod(tensor.shape[1:]) or 1, _MOST_FAN)
            self.buffers.append(Buffer(tensor.dtype, 0, tensor.place, fan))
        tensor.buffer, self._last_use[life.buffer] = life.buffer, at
        if (extent := tensor.extent) > self.buffers[life.buffer].length:
            self.buffers[life.buffer].length = extent
        return life

    def peak_bytes(self, calls: int) -> int:
        """The inputs, the most outputs alive at once, and room for one op's own work."""
        inputs = sum(
            self.buffers[index].nbytes for index in self._read_buffers - self._made_at.keys()
        )
        changes = [0] * (calls + 1)
        for index, made_at in self._made_at.items():
            changes[made_at] += self.buffers[index].nbytes
            changes[self._last_use[index] + 1] -= self.buffers[index].nbytes
        return inputs + max(accumulate(changes)) + 2 * self._most_work


def _view(tensor: Tensor) -> tuple[Any, ...]:
    """What tells the views of one storage apart. Without strides, only the tensor id does."""
    known = tensor.strides is not None and not tensor.inferred
    return tensor.offset, tuple(tensor.shape), tuple(tensor.layout) if known else tensor.identity


def _look_alike(call: Call, tensor: Tensor, seen: dict[Any, int]) -> tuple[Any, ...]:
    """Stands in for a storage id where none was recorded.

    Like tensors of different calls share a buffer, since one each would take many times the memory
    that the recording did. What an op may write is kept apart from what others only read, and
    so is each message, or an op would wait for a transfer that it has nothing to do with.
    """
    message = call.node if call.name in MESSAGES else None
    key = (tensor.extent, tensor.place, str(tensor.indices), call.name.endswith("_"), message)
    seen[key] = seen.get(key, 0) + 1
    return (*key, seen[key])
