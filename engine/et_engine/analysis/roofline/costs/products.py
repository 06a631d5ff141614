"""Matrix products: two FLOPs for each multiply-add, and one for each element given a bias."""

import math
from dataclasses import replace
from functools import partial

from et_engine.analysis.roofline.costs.work import Model, OpCall, OpCost, broadcast, require
from et_engine.model.arguments import PACKED_F4

_ITEMSIZES = {5: 2, 6: 4, 7: 8, 15: 2, 23: 1, 24: 1, 25: 1, 26: 1}
"""By `c10::ScalarType`: half, float, double, bfloat16 and the 8-bit floats."""


def product(
    call: OpCall,
    left: int = 0,
    bias: int | None = None,
    *,
    transposed: bool = False,
    out_itemsize: int | None = None,
) -> OpCost:
    """`left @ right`, with the rules of `torch.matmul` for vectors and batches."""
    a, b = call.tensor(left), call.tensor(left + 1)
    require(a.shape and b.shape)
    b_shape = b.shape[::-1] if transposed else b.shape
    *a_batch, m, k = (1, *a.shape) if len(a.shape) == 1 else a.shape
    *b_batch, b_k, n = (*b_shape, 1) if len(b_shape) == 1 else b_shape
    require(k == b_k)
    outputs = math.prod(broadcast(tuple(a_batch), tuple(b_batch))) * m * n
    flops = outputs * (2 * k * _values_in(a.dtype) + (call.optional(bias) is not None))
    written = outputs * (out_itemsize or a.itemsize)
    return OpCost(flops, call.read(left, left + 1, bias) + written, a.dtype)


def _summed_over_batch(call: OpCall) -> OpCost:
    a, b = call.tensor(1), call.tensor(2)
    require(len(a.shape) == len(b.shape) == 3)
    work, outputs = product(call, 1), a.shape[-2] * b.shape[-1]
    nbytes = call.read(0, 1, 2) + outputs * a.itemsize
    return replace(work, flops=work.flops + outputs, nbytes=nbytes)


def _values_in(dtype: str) -> int:
    """The inner dimension of an FP4 product counts pairs of values."""
    return 2 if dtype == PACKED_F4 else 1


def _out_itemsize(call: OpCall, at: int) -> int | None:
    return None if call.value(at) is None else _ITEMSIZES.get(call.integer(at))


def _scaled(call: OpCall, bias: int = 4, out_dtype: int = 6) -> OpCost:
    return product(call, bias=bias, out_itemsize=_out_itemsize(call, out_dtype))


def _scaled_v2(call: OpCall) -> OpCost:
    _require_usual_contraction(call, 10)
    return _scaled(call, bias=8, out_dtype=9)


def _require_usual_contraction(call: OpCall, at: int) -> None:
    require(call.value(at) in (None, [], [1, 0], [-1, -2]))


def _grouped(call: OpCall, offsets: int, out_dtype: int, itemsize: int | None = None) -> OpCost:
    """A matrix is cut into groups at offsets that are not recorded, and is taken to be used whole.

    Beside a stack of matrices, its rows or columns are shared out, so each meets one of the stack.
    Two matrices are cut along the inner dimension, and every group has an output of its own.
    """
    a, b, bias = call.tensor(0), call.tensor(1), offsets + 1
    require(len(a.shape) in (2, 3) and len(b.shape) in (2, 3) and a.shape[-1] == b.shape[-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    outputs = cells = m * n
    if len(a.shape) == len(b.shape) == 3:
        outputs = cells = a.shape[0] * m * n
    elif len(a.shape) == len(b.shape):
        outputs *= call.tensor(offsets).count
    flops = 2 * cells * k * _values_in(a.dtype) + (outputs if call.optional(bias) else 0)
    written = outputs * (_out_itemsize(call, out_dtype) or itemsize or a.itemsize)
    return OpCost(flops, call.read(0, 1, bias) + written, a.dtype)


def _grouped_v2(call: OpCall) -> OpCost:
    _require_usual_contraction(call, 11)
    return _grouped(call, offsets=8, out_dtype=10, itemsize=2)


_biased = partial(product, left=1, bias=0)
_linear = partial(product, bias=2, transposed=True)

MODELS: dict[str, Model] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot"), product),
    **dict.fromkeys(("addmm", "addmm_", "_addmm_activation", "addmv", "addmv_"), _biased),
    **dict.fromkeys(("baddbmm", "baddbmm_"), _biased),
    **dict.fromkeys(("addbmm", "addbmm_"), _summed_over_batch),
    "_int_mm": partial(product, out_itemsize=4),
    "_scaled_mm": _scaled,
    "_scaled_mm_v2": _scaled_v2,
    "_grouped_mm": partial(_grouped, offsets=2, out_dtype=4),
    "_scaled_grouped_mm": partial(_grouped, offsets=4, out_dtype=7, itemsize=2),
    "_scaled_grouped_mm_v2": _grouped_v2,
}
WRAPPERS: dict[str, Model] = {
    "matmul": product,
    "linear": _linear,
    "vllm::rocm_unquantized_gemm": _linear,
}
