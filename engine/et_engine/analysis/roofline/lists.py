"""Find the type of the tensors that `cat` was given, which a timed event does not record."""

import re
from contextlib import suppress

import numpy as np

from et_engine.analysis.roofline.costs.work import OpCall, Shape, Unknown
from et_engine.arrays.types import Ints
from et_engine.model.arguments import DTYPES, Argument, event_arguments
from et_engine.model.schema import Kind
from et_engine.model.side_tables import op_inputs
from et_engine.model.trace import RankTrace

_OF_THE_RESULT = ("aten::narrow", "aten::copy_")
"""The ops that `cat` calls with its result, or a part of it, as their first argument."""
_KERNEL = re.compile(r"CatArrayBatchedCopy\w*<(?:[^<,]*OpaqueType<(\d+)u?>|([\w: ]+),)")
_MOST_BENEATH = _MOST_AFTER = 16


def list_types(trace: RankTrace, ids: Ints) -> dict[int, str]:
    """For each `cat` among these ops, the C++ type that an op or a kernel beneath it shows.

    Failing that, the ops that use its result do.
    """
    col, found, telling = trace.col, {}, {}
    if "aten::cat" not in trace.names:
        return {}
    cats = ids[col.name[ids] == trace.names.index("aten::cat")].tolist()
    for node in cats:
        for below in range(node + 1, node + min(int(col.size[node]), _MOST_BENEATH)):
            name = trace.name(below)
            if name in _OF_THE_RESULT and col.parent[below] == node:
                telling[node] = below
                break
            if col.kind[below] == Kind.KERNEL and (kernel := _KERNEL.search(name)):
                found[node] = kernel[2] or f"bits{8 * int(kernel[1])}"
                break
    inputs = op_inputs(trace, np.array(list(telling.values()), np.int64))
    found |= {
        node: str(own.types[0]) for node, own in zip(telling, inputs, strict=True) if own.types
    }
    found |= _by_users(trace, [node for node in cats if node not in found])
    return {node: kind for node, kind in found.items() if kind in DTYPES}


def _by_users(trace: RankTrace, cats: list[int]) -> dict[int, str]:
    """The type of the next ops' inputs that have the result's shape, if they all have one."""
    col, found = trace.col, {}
    for node, inputs in zip(cats, op_inputs(trace, np.array(cats, np.int64)), strict=True):
        if (shape := _result_shape(event_arguments(inputs))) is None:
            continue
        first = node + int(col.size[node])
        after = np.arange(first, min(first + 8 * _MOST_AFTER, len(trace)))
        after = after[(col.kind[after] == Kind.OP) & (col.track[after] == col.track[node])]
        kinds = {
            str(kind)
            for user in op_inputs(trace, after[:_MOST_AFTER])
            for kind, own in zip(user.types or [], user.shapes or [], strict=False)
            if own == list(shape)
        }
        if len(kinds) == 1:
            found[node] = kinds.pop()
    return found


def _result_shape(inputs: list[Argument]) -> Shape | None:
    parts = [part.shape for part in inputs[0].items if part.shape != (0,)] if inputs else []
    shapes = [shape for shape in parts if shape]
    if shapes and len(shapes) == len(parts) and len(set(map(len, shapes))) == 1:
        with suppress(Unknown):
            dim = OpCall(inputs).integer(1) % len(shapes[0])
            return (*shapes[0][:dim], sum(shape[dim] for shape in shapes), *shapes[0][dim + 1 :])
    return None
