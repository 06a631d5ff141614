"""Matrix products: two FLOPs for each multiply-add, and one for each element given a bias."""

import math
from dataclasses import replace
from functools import partial

from et_engine.analysis.roofline.costs.work import Model, OpCall, OpCost, broadcast, require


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
    flops = outputs * (2 * k + (call.optional(bias) is not None))
    written = outputs * (out_itemsize or a.itemsize)
    return OpCost(flops, call.read(left, left + 1, bias) + written, a.dtype)


def _summed_over_batch(call: OpCall) -> OpCost:
    a, b = call.tensor(1), call.tensor(2)
    require(len(a.shape) == len(b.shape) == 3)
    work, outputs = product(call, 1), a.shape[-2] * b.shape[-1]
    nbytes = call.read(0, 1, 2) + outputs * a.itemsize
    return replace(work, flops=work.flops + outputs, nbytes=nbytes)


def _scaled(call: OpCall) -> OpCost:
    """The output's type is an argument, as a `c10::ScalarType`: 5 half, 6 float, 15 bfloat16."""
    itemsize = {5: 2, 6: 4, 15: 2}.get(call.integer(6)) if call.value(6) is not None else None
    return product(call, bias=4, out_itemsize=itemsize)


_biased = partial(product, left=1, bias=0)
_linear = partial(product, bias=2, transposed=True)

MODELS: dict[str, Model] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot"), product),
    **dict.fromkeys(("addmm", "addmm_", "_addmm_activation", "addmv", "addmv_"), _biased),
    **dict.fromkeys(("baddbmm", "baddbmm_"), _biased),
    **dict.fromkeys(("addbmm", "addbmm_"), _summed_over_batch),
    "_int_mm": partial(product, out_itemsize=4),
    "_scaled_mm": _scaled,
}
WRAPPERS: dict[str, Model] = {
    "matmul": product,
    "linear": _linear,
    "vllm::rocm_unquantized_gemm": _linear,
}
