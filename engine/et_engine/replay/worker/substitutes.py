"""Portable stand-ins for ops that only one vendor's device has, tried when the op itself fails.

Each takes the original's arguments by name, and returns None for an output that it has no
counterpart of. Exported scripts hold a copy of these, so each uses only `torch` and `aten`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

SUBSTITUTES: dict[str, tuple[Callable[..., Any], str]] = {}
"""By op name: the function, and what to tell the user."""


def _replaces(*names: str, by: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        SUBSTITUTES.update({f"aten::{name}": (function, by) for name in names})
        return function

    return register


@_replaces(
    "cudnn_convolution", "miopen_convolution", "miopen_depthwise_convolution", by="convolution"
)
def convolution(self: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any) -> Any:
    return aten.convolution(
        self, weight, bias, a["stride"], a["padding"], a["dilation"], False, [0], a["groups"]
    )


@_replaces("cudnn_convolution_transpose", "miopen_convolution_transpose", by="convolution")
def transposed_convolution(
    self: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any
) -> Any:
    window = a["stride"], a["padding"], a["dilation"]
    return aten.convolution(self, weight, bias, *window, True, a["output_padding"], a["groups"])


@_replaces("cudnn_batch_norm", "miopen_batch_norm", by="native_batch_norm")
def batch_norm(**a: Any) -> Any:
    return *aten.native_batch_norm(*a.values()), None


@_replaces(
    "cudnn_batch_norm_backward", "miopen_batch_norm_backward", by="native_batch_norm_backward"
)
def batch_norm_backward(input: Tensor, grad_output: Tensor, weight: Tensor, **a: Any) -> Any:
    statistics = a["running_mean"], a["running_var"], a["save_mean"], a["save_var"]
    return aten.native_batch_norm_backward(
        grad_output, input, weight, *statistics, True, a["epsilon"], [True] * 3
    )


@_replaces(
    *(f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")),
    by="the CPU's flash attention, without dropout",
)
def attention(query: Tensor, key: Tensor, value: Tensor, **a: Any) -> Any:
    output, _ = aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, 0.0, a["is_causal"], attn_mask=a.get("attn_bias"), scale=a.get("scale")
    )
    return output, *[None] * 8


@_replaces(
    *(f"_scaled_dot_product_{kind}_attention_backward" for kind in ("flash", "efficient", "cudnn")),
    by="the CPU's flash attention, without dropout",
)
def attention_backward(query: Tensor, key: Tensor, value: Tensor, out: Tensor, **a: Any) -> Any:
    grad = a["grad_out"] if "grad_out" in a else a["grad_out_"]
    # The vendors pad the log-sum-exp, or give it a fourth dimension.
    logsumexp = a["logsumexp"].flatten(2)[..., : query.shape[2]]
    inputs = grad, query, key, value, out, logsumexp, 0.0, a["is_causal"]
    return *aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *inputs, attn_mask=a.get("attn_bias"), scale=a.get("scale")
    ), None


@_replaces("_flash_attention_forward", by="scaled_dot_product_attention")
def flash_attention(query: Tensor, key: Tensor, value: Tensor, is_causal: bool, **_: Any) -> Any:
    if query.dim() != 4:
        raise NotImplementedError("sequences of varying length have no portable form")
    groups = query.shape[2] // key.shape[2]
    if groups > 1:  # torch 2.4 has no `enable_gqa`.
        key, value = key.repeat_interleave(groups, 2), value.repeat_interleave(groups, 2)
    heads_first = (tensor.transpose(1, 2) for tensor in (query, key, value))
    output = aten.scaled_dot_product_attention(*heads_first, is_causal=is_causal)
    return output.transpose(1, 2), *[None] * 4


@_replaces("_softmax", by="a cast and softmax")
def softmax(self: Tensor, dim: int, half_to_float: bool) -> Any:
    return aten._softmax(self.float() if half_to_float else self, dim, False)


@_replaces("_log_softmax", by="a cast and log_softmax")
def log_softmax(self: Tensor, dim: int, half_to_float: bool) -> Any:
    return aten._log_softmax(self.float() if half_to_float else self, dim, False)


@_replaces("_softmax_backward_data", by="the same op and a cast")
def softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Any:
    return aten._softmax_backward_data(grad_output, output, dim, output.dtype).to(input_dtype)


@_replaces("_log_softmax_backward_data", by="the same op and a cast")
def log_softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Any:
    return aten._log_softmax_backward_data(grad_output, output, dim, output.dtype).to(input_dtype)


@_replaces("native_layer_norm_backward", by="the same op, with statistics of the weight's type")
def layer_norm_backward(**a: Any) -> Any:
    dtype = a["input" if a["weight"] is None else "weight"].dtype
    a.update(mean=a["mean"].to(dtype), rstd=a["rstd"].to(dtype))
    return aten.native_layer_norm_backward(*a.values())


@_replaces("native_batch_norm_backward", by="the same op, with statistics of the weight's type")
def native_batch_norm_backward(**a: Any) -> Any:
    dtype = a["input" if a["weight"] is None else "weight"].dtype
    for name in ("running_mean", "running_var", "save_mean", "save_invstd"):
        a[name] = None if a[name] is None else a[name].to(dtype)
    return aten.native_batch_norm_backward(*a.values())


@_replaces("_fused_rms_norm_backward", by="elementwise ops")
def rms_norm_backward(grad_out: Tensor, input: Tensor, rstd: Tensor, **a: Any) -> Any:
    inner = tuple(range(-len(a["normalized_shape"]), 0))
    normal = input * rstd
    scaled = grad_out if a["weight"] is None else grad_out * a["weight"]
    grad = (scaled - normal * (scaled * normal).mean(inner, keepdim=True)) * rstd
    grad_weight = (grad_out * normal).sum_to_size(a["normalized_shape"])
    return grad.to(input.dtype), grad_weight.to(input.dtype)


@_replaces("_fused_dropout", by="native_dropout")
def dropout(self: Tensor, p: float, **_: Any) -> Any:
    return aten.native_dropout(self, 1 - p, True)


@_replaces("pin_memory", "_pin_memory", by="a plain copy")
def pin_memory(self: Tensor, **_: Any) -> Any:
    return self.clone()


@_replaces("detach_", by="detach, since its made-up input is a view")
def detach(self: Tensor) -> Any:
    return self.detach()


@_replaces("record_stream", by="a no-op, since a replay uses one stream")
def record_stream(**_: Any) -> None:
    return None
