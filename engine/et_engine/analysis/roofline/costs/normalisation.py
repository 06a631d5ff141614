"""Norms and softmax: a fixed number of FLOPs for each element, and one pass over memory."""

from functools import partial

from et_engine.analysis.roofline.costs.work import Model, OpCall, OpCost


def _one_pass(call: OpCall, per_element: int) -> OpCost:
    x = call.tensor(0)
    return OpCost(per_element * x.count, call.read() + x.like(), x.dtype)


def _batch_norm(call: OpCall) -> OpCost:
    """Out of training the statistics are given, which leaves a scale and a shift."""
    return _norm(call) if call.flag(5) else _frozen(call)


def _frozen(call: OpCall) -> OpCost:
    work = _one_pass(call, 2)
    return OpCost(work.flops, work.nbytes, work.dtype, "eval")


def _softmax(call: OpCall) -> OpCost:
    x = call.tensor(0)
    written = 4 * x.count if call.value(2) is True else x.like()  # `half_to_float`
    return OpCost(5 * x.count, x.nbytes + written, x.dtype)


_norm = partial(_one_pass, per_element=5)
_rms = partial(_one_pass, per_element=4)
_LIBRARIES = ("native", "cudnn", "miopen")

MODELS: dict[str, Model] = {
    **dict.fromkeys(("native_layer_norm", "native_group_norm", "_batch_norm_with_update"), _norm),
    **{f"{library}_batch_norm": _batch_norm for library in _LIBRARIES},
    "_native_batch_norm_legit_no_training": _frozen,
    **dict.fromkeys(
        (
            *(f"{library}_batch_norm_backward" for library in _LIBRARIES),
            "native_layer_norm_backward",
            "native_group_norm_backward",
        ),
        partial(_one_pass, per_element=9),
    ),
    "_fused_rms_norm": _rms,
    "_fused_rms_norm_backward": partial(_one_pass, per_element=7),
    **dict.fromkeys(("_softmax", "_log_softmax"), _softmax),
    **dict.fromkeys(
        ("_softmax_backward_data", "_log_softmax_backward_data"), partial(_one_pass, per_element=4)
    ),
}
WRAPPERS: dict[str, Model] = {
    **dict.fromkeys(("layer_norm", "group_norm", "instance_norm"), _norm),
    "batch_norm": _batch_norm,
    "rms_norm": _rms,
}
