"""Elementwise ops, reductions and copies: one FLOP for each element, or none if it only moves."""

import math
from functools import partial

from et_engine.analysis.roofline.costs.work import (
    Model,
    OpCall,
    OpCost,
    Operand,
    broadcast,
    require,
)

_UNARY = """abs neg reciprocal sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tanh erf sigmoid
    relu gelu silu mish elu leaky_relu hardtanh hardswish hardsigmoid softplus floor ceil round
    sign sgn bitwise_not nan_to_num"""
_BINARY = """add sub rsub mul pow remainder fmod floor_divide maximum minimum clamp_min clamp_max
    bitwise_and bitwise_or bitwise_xor masked_fill"""
_GRADIENTS = """threshold gelu silu sigmoid tanh leaky_relu hardtanh hardswish softplus
    native_dropout"""
_TERNARY = "addcmul addcdiv lerp where clamp"
_TESTS = "eq ne lt le gt ge logical_and logical_or"


def _pointwise(
    call: OpCall, operands: int, *, in_place: bool = False, result: str = "promoted"
) -> OpCost:
    """Tensors past the first `operands` arguments are `out=`, so they are not read."""
    tensors = [tensor for at in range(operands) if (tensor := call.optional(at))]
    require(tensors)
    count = math.prod(broadcast(*(tensor.shape for tensor in tensors)))
    lead = tensors[0] if in_place else max(tensors, key=_promotion)
    itemsize = 1 if result == "bool" and not in_place else lead.itemsize
    if result == "float" and not _is_float(lead):
        itemsize = 4
    return OpCost(count, call.read(*range(operands)) + count * itemsize, lead.dtype)


def _is_float(tensor: Operand) -> bool:
    return tensor.dtype.startswith(("f", "bf", "c"))


def _promotion(tensor: Operand) -> tuple[bool, bool, bool, int]:
    """The operand with the greatest key gives the result its type."""
    return _is_float(tensor), tensor.dtype != "bool", bool(tensor.shape), tensor.itemsize


def _reduction(call: OpCall) -> OpCost:
    x = call.tensor(0)
    over_all = len(call) <= 2 or not x.shape
    dims = set() if over_all else {dim % len(x.shape) for dim in call.integers(1)}
    kept = [size for dim, size in enumerate(x.shape) if dims and dim not in dims]
    return OpCost(x.count, x.nbytes + x.like(kept), x.dtype)


def _dropout(call: OpCall) -> OpCost:
    x = call.tensor(0)
    return OpCost(x.count, x.nbytes + x.like() + x.count, x.dtype)  # The mask is a byte each.


def _copy(call: OpCall) -> OpCost:
    target = call.tensor(0)
    return OpCost(0, call.tensor(1).nbytes + target.like(), target.dtype)


def _fill(call: OpCall) -> OpCost:
    target = call.tensor(0)
    return OpCost(0, target.like(), target.dtype)


def _cat(call: OpCall) -> OpCost:
    parts = call.tensors(0)
    return OpCost(0, sum(part.nbytes + part.like() for part in parts), parts[0].dtype)


def _both_forms(names: str, operands: int, result: str = "promoted") -> dict[str, Model]:
    return {
        name + suffix: partial(_pointwise, operands=operands, in_place=bool(suffix), result=result)
        for name in names.split()
        for suffix in ("", "_")
    }


MODELS: dict[str, Model] = {
    **_both_forms(_UNARY, 1),
    **_both_forms(_BINARY, 2),
    **_both_forms("div", 2, "float"),
    **_both_forms(_TERNARY, 3),
    **_both_forms(_TESTS, 2, "bool"),
    **{f"{name}_backward": partial(_pointwise, operands=2) for name in _GRADIENTS.split()},
    **dict.fromkeys(("sum", "mean", "amax", "amin"), _reduction),
    "native_dropout": _dropout,
    "copy_": _copy,
    "fill_": _fill,
    "cat": _cat,
}
WRAPPERS: dict[str, Model] = {"zero_": _fill}
