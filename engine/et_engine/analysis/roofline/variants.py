"""Sort ops into variants: calls of one op on the same shapes, which do the same work."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from et_engine.analysis.roofline.costs import OPS, OpCost, work_of
from et_engine.analysis.roofline.lists import list_types
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.arguments import Argument, event_arguments, signatures
from et_engine.model.details import InputKey
from et_engine.model.side_tables import of_et_nodes, of_events, op_inputs
from et_engine.model.trace import RankTrace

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


def _keys(trace: RankTrace, ids: Ints) -> list[Hashable]:
    """Keys that are equal only for calls of one variant. Only a cost model reads scalars."""
    keys = of_events(trace, ids, lambda file, at: file.input_keys(at))
    rows = np.flatnonzero(trace.col.et_event[ids] != NONE)
    rows = rows[~_are_complete([keys[row] for row in rows.tolist()])]
    nodes = of_et_nodes(trace, ids[rows], lambda file, at: file.input_keys(at))
    for row, key in zip(rows.tolist(), nodes, strict=True):
        keys[row] = key
    names = trace.col.name[ids].tolist()
    modelled = {name for name in set(names) if trace.names[name] in OPS}
    listed = list_types(trace, ids)
    return [
        (name, key.shapes, key.rest if name in modelled else b"", listed.get(own)) if key else own
        for own, name, key in zip(ids.tolist(), names, keys, strict=True)
    ]


def _are_complete(keys: list[InputKey | None]) -> Mask:
    """Which have their own shapes and scalars, and so are described as if there were no ET."""
    return np.array([bool(key and key.has_scalars) for key in keys], np.bool_)


def _inputs(trace: RankTrace, ids: Ints) -> Iterator[list[Argument]]:
    for batch in np.split(ids, range(_BATCH, len(ids), _BATCH)):
        own = _are_complete(of_events(trace, batch, lambda file, at: file.input_keys(at)))
        stated, others = iter(op_inputs(trace, batch[own])), signatures(trace, batch[~own])
        listed = list_types(trace, batch)
        for node, is_own in zip(batch.tolist(), own.tolist(), strict=True):
            if is_own:
                yield event_arguments(next(stated), listed.get(node, ""))
            else:
                yield next(others).inputs
