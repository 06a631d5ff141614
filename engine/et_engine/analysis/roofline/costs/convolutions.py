"""Convolutions, counted as direct ones whatever algorithm ran."""

import math
from functools import partial

from et_engine.analysis.roofline.costs.work import Model, OpCall, OpCost, require


def _forward(
    call: OpCall,
    *,
    stride: int = 3,
    padding: int = 4,
    dilation: int = 5,
    groups: int = 6,
    bias: int | None = 2,
    output_padding: int | None = None,
) -> OpCost:
    """The keywords are the arguments' positions. Only a transposed one has `output_padding`."""
    x, weight = call.tensor(0), call.tensor(1)
    window = weight.shape[2:]
    dims = len(window)
    require(dims and len(x.shape) - dims in (1, 2))
    sizes, batch = x.shape[-dims:], math.prod(x.shape[: -dims - 1])
    strides, pads, gaps = (call.integers(at, dims) for at in (stride, padding, dilation))
    require(min(strides) > 0)
    reach = [gap * (n - 1) + 1 - 2 * pad for gap, n, pad in zip(gaps, window, pads, strict=True)]
    if output_padding is None:
        out = [(n - r) // step + 1 for n, r, step in zip(sizes, reach, strides, strict=True)]
        channels, positions = weight.shape[0], math.prod(out)
    else:
        extra = call.integers(output_padding, dims)
        out = [(n - 1) * s + r + e for n, s, r, e in zip(sizes, strides, reach, extra, strict=True)]
        channels, positions = weight.shape[1] * call.integer(groups), math.prod(sizes)
    require(min(out) > 0)
    outputs = batch * channels * math.prod(out)
    flops = 2 * batch * positions * weight.count
    if call.optional(bias) is not None:
        flops += outputs
    words = [] if output_padding is None else ["transposed"]
    for word, values, usual in (("stride", strides, 1), ("pad", pads, 0), ("dilation", gaps, 1)):
        if set(values) != {usual}:
            words.append(
                f"{word} {'x'.join(map(str, values if len(set(values)) > 1 else values[:1]))}"
            )
    return OpCost(flops, call.read(0, 1, bias) + outputs * x.itemsize, x.dtype, ", ".join(words))


def _general(call: OpCall) -> OpCost:
    return _forward(call, groups=8, output_padding=7 if call.flag(6) else None)


def _backward(call: OpCall) -> OpCost:
    """The gradients of the input and of the weight each cost as much as the forward pass."""
    grad, x, weight = (call.tensor(at) for at in range(3))
    of_input, of_weight, of_bias = map(bool, call.integers(10, 3))
    require(len(grad.shape) == len(x.shape) == len(weight.shape) > 2)
    positions = math.prod((x if call.flag(7) else grad).shape[2:])
    flops = 2 * x.shape[0] * positions * weight.count * (of_input + of_weight)
    nbytes = (
        grad.nbytes
        + of_input * (weight.nbytes + x.like())
        + of_weight * (x.nbytes + weight.like())
        + of_bias * grad.like(grad.shape[1:2])
    )
    note = "" if of_input and of_weight else "no input grad" if of_weight else "no weight grad"
    return OpCost(flops + of_bias * grad.count, nbytes, x.dtype, note)


_padding_first = partial(_forward, padding=3, stride=4)
_transposed = partial(_forward, output_padding=5, groups=6, dilation=7)

MODELS: dict[str, Model] = {
    **dict.fromkeys(("convolution", "_convolution", "convolution_overrideable"), _general),
    **dict.fromkeys(("miopen_convolution", "mkldnn_convolution"), _padding_first),
    "cudnn_convolution": partial(_forward, padding=2, stride=3, dilation=4, bias=None),
    "cudnn_convolution_transpose": partial(
        _forward, padding=2, output_padding=3, stride=4, bias=None
    ),
    "convolution_backward": _backward,
}
WRAPPERS: dict[str, Model] = {
    **{f"conv{dims}d": _forward for dims in (1, 2, 3)},
    **{f"conv_transpose{dims}d": _transposed for dims in (1, 2, 3)},
}
