"""Sort ops into variants: calls of one op on the same shapes, which do the same work."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from et_engine.analysis.roofline.costs import OPS, OpCost, work_of
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.arguments import Argument, kineto_inputs, signatures
from et_engine.model.trace import RankTrace

_ABSENT = msgspec.Raw()
_BATCH = 1 << 15  # Each decoded entry keeps its whole piece of text alive.


@dataclass(frozen=True)
class Variant:
    op: str
    shapes: str
    """Its tensors, then the settings that change its work. Empty if none were recorded."""
    work: OpCost | None

    @property
    def name(self) -> str:
        return f"{self.op} {self.shapes}".rstrip()


class _Args(msgspec.Struct, gc=False):
    dims: msgspec.Raw = msgspec.field(name="Input Dims", default=_ABSENT)
    old_dims: msgspec.Raw = msgspec.field(name="Input dims", default=_ABSENT)
    types: msgspec.Raw = msgspec.field(name="Input type", default=_ABSENT)
    strides: msgspec.Raw = msgspec.field(name="Input Strides", default=_ABSENT)
    values: msgspec.Raw = msgspec.field(name="Concrete Inputs", default=_ABSENT)


class _Event(msgspec.Struct, gc=False):
    args: _Args


class _Inputs(msgspec.Struct, gc=False):
    values: list[msgspec.Raw] = []
    types: list[str] = []
    shapes: msgspec.Raw = _ABSENT
    strides: msgspec.Raw = _ABSENT


class _Node(msgspec.Struct, gc=False):
    inputs: _Inputs | list[msgspec.Raw] = []
    input_types: list[str] = []
    input_shapes: msgspec.Raw = _ABSENT


def variants(trace: RankTrace, ids: Ints) -> tuple[Ints, list[Variant]]:
    """For each op an index into the list of variants, whose (op, shapes) are all different.

    Calls are first told apart by their undecoded text, so each model runs once for each variant.
    """
    seen: dict[Hashable, int] = {}
    example = np.empty(len(ids), np.int64)
    for first in range(0, len(ids), _BATCH):
        batch = ids[first : first + _BATCH]
        pairs = zip(_keys(trace, batch), batch.tolist(), strict=True)
        example[first : first + _BATCH] = [seen.setdefault(key, node) for key, node in pairs]
    examples, codes = np.unique(example, return_inverse=True)
    found: dict[Variant, int] = {}
    merged = [
        found.setdefault(variant_of(trace.name(node), inputs), len(found))
        for node, inputs in zip(examples, _inputs(trace, examples), strict=True)
    ]
    return np.array(merged, np.int64)[codes], list(_told_apart(list(found)))


def variant_of(op: str, inputs: list[Argument]) -> Variant:
    work = work_of(op, inputs)
    words = [str(each) for each in inputs if each.is_tensor or each.items]
    return Variant(op, " ".join(words + ([work.note] if work and work.note else [])), work)


def _told_apart(found: list[Variant]) -> Iterator[Variant]:
    """Number those that read alike and differ in work, as when one input was expanded."""
    times: Counter[tuple[str, str]] = Counter()
    for each in found:
        times[each.op, each.shapes] += 1
        number = times[each.op, each.shapes]
        yield each if number == 1 else Variant(each.op, f"{each.shapes} #{number}", each.work)


def _keys(trace: RankTrace, ids: Ints) -> Iterator[Hashable]:
    """Keys that are equal only for calls of one variant."""
    col, table = trace.col, trace.table
    events = table.kineto_text.decode(col.event[ids], _Event)
    in_et = (col.et_event[ids] != NONE) & ~_are_complete(events)
    nodes = table.et_text.decode(np.where(in_et, col.et_event[ids], NONE), _Node)
    rows = zip(ids.tolist(), col.name[ids].tolist(), in_et.tolist(), events, nodes, strict=True)
    for own, name, is_et, event, node in rows:
        has_model = trace.names[name] in OPS
        if is_et:
            yield (name, *_et_key(node, has_model)) if node else own
        elif event:
            args = event.args
            rest = (args.strides, b"|", args.values) if has_model else ()
            yield name, b"".join((args.dims, args.old_dims, args.types, *rest))
        else:
            yield name, b""


def _are_complete(events: list[_Event | None]) -> Mask:
    """Which have their own shapes and scalars, and so are described as if there were no ET."""
    return np.array([bool(event and event.args.values) for event in events], np.bool_)


def _inputs(trace: RankTrace, ids: Ints) -> Iterator[list[Argument]]:
    for batch in np.split(ids, range(_BATCH, len(ids), _BATCH)):
        own = _are_complete(trace.table.kineto_text.decode(trace.col.event[batch], _Event))
        stated, others = iter(trace.kineto_args(batch[own])), signatures(trace, batch[~own])
        for is_own in own.tolist():
            yield kineto_inputs(next(stated)) if is_own else next(others).inputs


def _et_key(node: _Node, has_model: bool) -> tuple[Any, ...]:
    inputs = node.inputs
    if not isinstance(inputs, _Inputs):
        inputs = _Inputs(inputs, node.input_types, node.input_shapes)
    key = (bytes(inputs.shapes), *inputs.types)
    if not has_model:
        return key
    pairs = zip(inputs.values, inputs.types, strict=False)
    plain = (bytes(value) for value, kind in pairs if "Tensor" not in kind)  # Tensors hold ids.
    return *key, bytes(inputs.strides), *plain
