"""Work out arguments that Kineto left out, from the op's other arguments or the ops within it.

Kineto drops the shapes of lists of over 30 tensors, and before torch 2.1 every plain value.
"""

from contextlib import suppress
from copy import copy
from typing import Any

from et_engine.model.trace import RankTrace
from et_engine.replay.arguments import UNKNOWN_DTYPE, calls_at, inner_ops
from et_engine.replay.protocol import DTYPE_CODES, Call, Lost, Tensor, tensors_in

_LOST_LIST = Lost("TensorList")
_CODES = {dtype: code for code, dtype in DTYPE_CODES.items()}


def complete(trace: RankTrace, calls: list[Call]) -> None:
    """Fill in what can be, and mark those calls as approximate."""
    for call in calls:
        if call.overload is None and any(isinstance(arg, Lost) for arg in call.args):
            # Arguments that fit no rule will not fit the op either, and that gets reported.
            with suppress(LookupError, AttributeError):
                _fill(call, _guesses(trace, call))
    _infer_list_dtypes(trace, calls)


def _fill(call: Call, guesses: dict[int, Any]) -> None:
    for at, value in guesses.items():
        if at < len(call.args) and isinstance(call.args[at], Lost):
            call.args[at] = value
            call.reason = call.reason or "approximate: unrecorded arguments were worked out"


def _guesses(trace: RankTrace, call: Call) -> dict[int, Any]:
    """By position, what an argument most likely was."""
    name, args = call.name.removeprefix("aten::"), call.args
    if name.startswith("_foreach_") and _LOST_LIST in args:
        return _foreach_lists(trace, call)
    match name:
        case "layer_norm" | "native_layer_norm":
            return {1: _normalised(args[0], args[2])}
        case "native_layer_norm_backward":
            return {2: _normalised(args[1], args[5]), 7: [True, *map(_is_tensor, args[5:7])]}
        case "softmax" | "log_softmax" | "_softmax" | "_log_softmax":
            return {1: -1}
        case "_softmax_backward_data" | "_log_softmax_backward_data":
            return {2: -1, 3: _CODES[args[0].dtype]}
        case "clamp" | "clamp_" if all(isinstance(arg, Lost) for arg in args[1:]):
            return {1: 0}
        case "to" if len(args) in (5, 6):  # The longer form names a device before the type.
            copies = [inner for inner in _within(trace, call) if inner.name == "aten::copy_"]
            return {len(args) - 4: _CODES[(copies[0] if copies else call).args[0].dtype]}
    return {}


def _foreach_lists(trace: RankTrace, call: Call) -> dict[int, Any]:
    """The slow path calls the plain op on each item. The fast one may ask for each one's type."""
    children = calls_at(trace, trace.children(call.node))
    items = [child for child in children if child.name == call.name.replace("_foreach_", "")]
    items = items or [child for child in children if child.name == "aten::result_type"]
    guesses: dict[int, Any] = {}
    for at, arg in enumerate(call.args if items else ()):
        if arg == _LOST_LIST:  # All of its lists have the shapes of the first.
            guesses[at] = [copy(item.args[0]) for item in items]
        elif isinstance(arg, Lost) and arg.type in ("ScalarList", "") and at == len(guesses):
            guesses[at] = [0.5] * len(items)
    return guesses


def _infer_list_dtypes(trace: RankTrace, calls: list[Call]) -> None:
    """Take the type of a listed tensor from one of its shape within the op, or else before it."""
    if not any(t.dtype == UNKNOWN_DTYPE for call in calls for t in tensors_in(call.args)):
        return
    by_shape: dict[tuple[int, ...], str] = {}

    def learn(call: Call) -> None:
        known = (tensor for tensor in tensors_in(call.args) if tensor.dtype != UNKNOWN_DTYPE)
        # A wrapped Python number says nothing about the tensors that have no dimensions.
        by_shape.update((tuple(t.shape), t.dtype) for t in known if t.shape or t is call.args[0])

    for call in calls:
        unknown = [tensor for tensor in tensors_in(call.args) if tensor.dtype == UNKNOWN_DTYPE]
        for inner in _within(trace, call) if unknown else ():
            learn(inner)
        learn(call)
        for tensor in unknown:
            tensor.dtype = by_shape.get(tuple(tensor.shape), "float32")
        if unknown and call.status == "ran":
            call.reason = "approximate: the type of some of its tensors was not recorded"


def _within(trace: RankTrace, call: Call) -> list[Call]:
    return calls_at(trace, inner_ops(trace, call.node))


def _normalised(input: Tensor, weight: Any) -> list[int]:
    return list(weight.shape) if _is_tensor(weight) else input.shape[-1:]


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)
