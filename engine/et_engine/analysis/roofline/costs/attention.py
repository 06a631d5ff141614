"""Fused attention. Only its matrix products count, and the scores never reach memory."""

import math
from functools import partial

from et_engine.analysis.roofline.costs.work import Model, OpCall, OpCost, require


def _attention(
    call: OpCall,
    *,
    causal: int,
    mask: int | None = None,
    backward: bool = False,
    heads_last: bool = False,
    unmodelled: tuple[int, ...] = (),
) -> OpCost:
    """The numbers are positions. With any of `unmodelled` given, the shapes do not fix the work."""
    q, k, v = (call.tensor(at + backward) for at in range(3))
    require(min(len(q.shape), len(k.shape), len(v.shape)) >= 2 + 2 * heads_last)
    require(all(not call.optional(at) and call.value(at) in (None, -1) for at in unmodelled))
    queries, keys = (each.shape[-3 if heads_last else -2] for each in (q, k))
    is_causal = call.flag(causal)
    require(queries == keys or not is_causal)  # Backends differ on which corner the mask keeps.
    rows, width, value_width = math.prod(q.shape[:-1]), q.shape[-1], v.shape[-1]
    out = q.like((rows, value_width))
    nbytes = q.nbytes + k.nbytes + v.nbytes + call.read(mask) + out
    widths = width + value_width
    if backward:  # The scores again, then the gradients of the values, scores, queries and keys.
        widths = 3 * width + 2 * value_width
        nbytes += call.read(0) + q.like() + k.like() + v.like()
    flops = rows * keys * widths * (1 if is_causal else 2)
    return OpCost(flops, nbytes, q.dtype, "causal" if is_causal else "")


_backward = partial(_attention, backward=True)
_SDPA = "_scaled_dot_product"

MODELS: dict[str, Model] = {
    f"{_SDPA}_flash_attention": partial(_attention, causal=4),
    f"{_SDPA}_flash_attention_backward": partial(_backward, causal=11),
    f"{_SDPA}_flash_attention_for_cpu": partial(_attention, causal=4, mask=5),
    f"{_SDPA}_flash_attention_for_cpu_backward": partial(_backward, causal=7, mask=8),
    f"{_SDPA}_efficient_attention": partial(_attention, causal=6, mask=3),
    f"{_SDPA}_efficient_attention_backward": partial(_backward, causal=11, mask=4),
    f"{_SDPA}_cudnn_attention": partial(_attention, causal=6, mask=3),
    f"{_SDPA}_cudnn_attention_backward": partial(_backward, causal=14, mask=8),
    # These also take packed sequences and sliding windows.
    "_flash_attention_forward": partial(
        _attention, causal=8, heads_last=True, unmodelled=(3, 11, 12, 13)
    ),
    "_flash_attention_backward": partial(
        _backward, causal=11, heads_last=True, unmodelled=(6, 15, 16)
    ),
    "_efficient_attention_forward": partial(
        _attention, causal=9, mask=3, heads_last=True, unmodelled=(4, 12, 13)
    ),
    "_efficient_attention_backward": partial(
        _backward, causal=14, mask=4, heads_last=True, unmodelled=(6, 18)
    ),
}
WRAPPERS: dict[str, Model] = {
    "scaled_dot_product_attention": partial(_attention, causal=5, mask=3),
}
