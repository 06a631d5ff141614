"""Tell the passes of a plain `generate()` apart by their shapes. docs/steps.md gives the rules."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.model.serving import DECODE, DRAFT, PREFILL, VERIFY, Iteration

if TYPE_CHECKING:
    from et_engine.model.trace import RankTrace

EMBEDDING = "aten::embedding"
ATTENTION = "aten::scaled_dot_product_attention"

_MOST_IN_ONE_ITERATION = 2  # An encoder's pass and its decoder's first.


class _ForwardPass(NamedTuple):
    step: int
    model: tuple[int, ...]
    """The shape of its embedding and the number of its layers."""
    sequences: int
    length: int
    """The tokens of each sequence that it computes."""
    keys: int
    """Those and the cached ones. 0 if unknown."""

    @property
    def cached(self) -> int:
        return max(0, self.keys - self.length)


def generated(trace: RankTrace, embeddings: Ints, attentions: Ints) -> dict[int, list[Iteration]]:
    """Each step's passes, from the ids of these ops. Empty if no text is generated."""
    passes = _forward_passes(trace, embeddings, attentions)
    target = _verifying_model(passes)
    if target is None and not _decodes(passes):
        return {}
    found = defaultdict(list)
    for each in passes:
        tokens = each.sequences * each.length
        found[each.step].append(Iteration("generate", _phase(each, target), each.sequences, tokens))
    if target is not None:
        return found
    return {n: own[:1] if len(own) <= _MOST_IN_ONE_ITERATION else own for n, own in found.items()}


def _phase(forward: _ForwardPass, target: tuple[int, ...] | None) -> str:
    if target not in (None, forward.model):
        return DRAFT
    if forward.length == 1:
        return DECODE
    return VERIFY if target and forward.cached else PREFILL


def _decodes(passes: list[_ForwardPass]) -> bool:
    """Whether a single token follows a prompt, or has one key more than the pass before had."""
    return any(
        after.length == 1 and (before.length > 1 or after.keys == before.keys + 1)
        for before, after in pairwise(passes)
    )


def _verifying_model(passes: list[_ForwardPass]) -> tuple[int, ...] | None:
    """The model that checks drafted tokens, if any does.

    It adds several tokens to its cache at once, as a prompt read in chunks does too. But it does
    so after another model's single tokens, or after dropping some that it had cached.
    """
    pairs = [(a, b) for a, b in pairwise(passes) if b.length > 1 and b.cached]
    for before, after in pairs:
        if before.model != after.model and before.length == 1 and before.keys <= after.keys:
            return after.model
    for before, after in pairs:
        is_cut_back = before.cached < after.cached < before.keys != after.keys
        if before.model == after.model and is_cut_back:
            return after.model
    return None


def _forward_passes(trace: RankTrace, embeddings: Ints, attentions: Ints) -> list[_ForwardPass]:
    """A pass begins with a step's first embedding, or with the first after an attention."""
    step, before = trace.col.step[embeddings], np.searchsorted(attentions, embeddings)
    is_first = (np.diff(before, prepend=-1) > 0) | (np.diff(step, prepend=-1) != 0)
    embeddings, step, before = embeddings[is_first], step[is_first], before[is_first]
    layers = np.diff(before, append=len(attentions))
    of_attention = iter(_shapes(trace, attentions[before[layers > 0]]))
    found = []
    for number, count, (table, tokens) in zip(
        step.tolist(), layers.tolist(), _shapes(trace, embeddings), strict=True
    ):
        keys = next(of_attention)[1] if count else []
        if len(tokens) == 2:
            length = keys[-2] if len(keys) > 1 else 0
            found.append(_ForwardPass(number, (*table, count), tokens[0], tokens[1], length))
    return found


def _shapes(trace: RankTrace, ids: Ints) -> list[list[list[int]]]:
    """The shapes of the first two inputs of each call."""
    if not len(ids):
        return []
    if trace.has_times:  # A linked ET describes other calls, perhaps of another length.
        events = trace.col.event[ids]
        inputs = trace.table.event_details.read(lambda file, at: file.inputs(at), events)
        found = [each.shapes for each in inputs]
    else:
        nodes = trace.et_nodes(ids)
        found = [[value.shape for value in node.inputs] if node else [] for node in nodes]
    return [[*map(_sizes, own[:2]), [], []][:2] for own in found]


def _sizes(shape: object) -> list[int]:
    """Empty unless it is one tensor's shape."""
    if isinstance(shape, list | tuple) and all(type(n) is int and 0 < n < 2**31 for n in shape):
        return list(shape)
    return []
