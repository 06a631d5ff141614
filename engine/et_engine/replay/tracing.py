"""The ops that `torch.compile` called while it compiled. On fake tensors, they computed nothing."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.model.nodes import named
from et_engine.model.trace import RankTrace
from et_engine.replay.arguments import inner_ops
from et_engine.replay.protocol import Call
from et_engine.replay.selection import beneath, contain

TRACED = "torch.compile called it while compiling, so it is not the model's work"

_COMPILING = re.compile(
    r"\(dynamo_timed\)$|^(dynamo|entire_frame_compile|backend_compile|_compile\.compile_inner)$"
    r"|_dynamo/convert_frame\.py\(\d+\): _compile$"
)


class _Seen(NamedTuple):
    """A tensor as the ET has it. One with symbolic sizes has neither a shape nor a storage."""

    storage: int
    elements: int
    is_meta: bool
    is_symbolic: bool


def skip_traced(trace: RankTrace, calls: list[Call]) -> None:
    """Kineto has a span for each compilation. An ET has none, but shows the fake tensors."""
    nodes = np.array([call.node for call in calls], np.int64)

    def find() -> tuple[Ints, Ints]:
        ids = np.arange(len(trace))
        is_mode = named(trace, ids, lambda name: name == "PythonDispatchMode")
        return ids[named(trace, ids, _COMPILING.search)], ids[is_mode]

    spans, modes = trace.cached("compilations and dispatch modes", find)
    traced = set(nodes[beneath(trace, nodes, spans)].tolist())
    suspects = set(nodes[contain(trace, nodes, modes)].tolist()) - traced
    traced |= _on_fake_tensors(trace, suspects)
    for call in calls:
        if call.node in traced:
            call.status, call.reason, call.args, call.outputs = "skipped", TRACED, [], []


def _on_fake_tensors(trace: RankTrace, nodes: set[int]) -> set[int]:
    """A fake tensor claims a real device, but has the storage id of all meta tensors: null's.

    So has a wrapper such as a DTensor, whose op is told apart by the real tensors within it.
    """
    tensors = {node: list(_tensors_within(trace, node)) for node in nodes}
    null = {t.storage for each in tensors.values() for t in each if t.is_meta}
    return {
        node
        for node, each in tensors.items()
        if any(t.is_symbolic or (t.storage in null and t.elements) for t in each)
        and all(t.storage in null or t.elements <= 1 for t in each)  # Numbers stay real.
    }


def _tensors_within(trace: RankTrace, node: int) -> Iterator[_Seen]:
    for entry in filter(None, trace.et_nodes([node, *inner_ops(trace, node).tolist()])):
        for value in (*entry.inputs, *entry.outputs):
            is_tensor = value.type.startswith("Tensor(") and "nullptr" not in value.type
            match value.value:
                case [_, int(storage), _, int(elements), _, device] if is_tensor:
                    yield _Seen(storage, elements, device == "meta", not (storage or value.shape))
