"""Ops whose arguments changed after torch 2.4. The trace and this torch may be of either side."""

from __future__ import annotations

from dataclasses import replace

from et_engine.replay.protocol import Call, Tensor
from et_engine.replay.worker.policy import overloads

_SCALED_MM_IN_2_4 = ("bias", "out_dtype", "scale_a", "scale_b", "scale_result", "use_fast_accum")
_SCALED_MM = ("scale_a", "scale_b", "bias", "scale_result", "out_dtype", "use_fast_accum")
_ENABLE_GQA = 7
"""Its place among attention's arguments, since 2.5."""


def adapted(call: Call) -> Call:
    """The call with the arguments that this torch takes."""
    if call.name == "aten::_scaled_mm" and len(call.args) >= 8:
        # The fourth was `out_dtype`, and is now a scale that is never left out.
        order = _SCALED_MM if isinstance(call.args[3], Tensor) else _SCALED_MM_IN_2_4
        values = dict(zip(order, call.args[2:8], strict=True))
        middle = [values[name] for name in _parameters(call.name)[2:8]]
        # 2.4 also returned the largest magnitude.
        return replace(call, args=call.args[:2] + middle + call.args[8:], outputs=call.outputs[:1])
    if call.name == "aten::scaled_dot_product_attention":
        has_flag = "enable_gqa" in _parameters(call.name)
        if has_flag and len(call.args) == _ENABLE_GQA:
            return replace(call, args=[*call.args, False])
        if not has_flag and call.args[_ENABLE_GQA:] == [False]:
            return replace(call, args=call.args[:_ENABLE_GQA])
    return call


def _parameters(name: str) -> list[str]:
    return [argument.name for argument in overloads(name)[""]._schema.arguments]
