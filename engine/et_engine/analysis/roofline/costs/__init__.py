"""The FLOPs and bytes of one call of an op, from its name and its inputs."""

from typing import NamedTuple

from et_engine.analysis.roofline.costs import (
    attention,
    convolutions,
    elementwise,
    normalisation,
    products,
)
from et_engine.analysis.roofline.costs.work import Model, OpCall, OpCost, Unknown
from et_engine.model.arguments import Argument

__all__ = ["MATRIX_FAMILIES", "OPS", "OpCost", "work_of"]

MATRIX_FAMILIES = frozenset({"product", "convolution", "attention"})
"""Those that can run on tensor or matrix cores."""
_MOST = 1 << 62  # Shapes that give more are damaged, and would overflow a column.


class OpModel(NamedTuple):
    family: str
    model: Model
    is_wrapper: bool
    """It only chooses and calls other ops, as `linear` calls `addmm`."""


OPS = {
    name if "::" in name else f"aten::{name}": OpModel(family, model, is_wrapper)
    for family, module in {
        "product": products,
        "convolution": convolutions,
        "attention": attention,
        "normalisation": normalisation,
        "elementwise": elementwise,
    }.items()
    for is_wrapper, models in ((False, module.MODELS), (True, module.WRAPPERS))
    for name, model in models.items()
}


def work_of(name: str, inputs: list[Argument]) -> OpCost | None:
    """None if the op has no model, or if the trace lacks an argument that the model needs."""
    if name not in OPS:
        return None
    try:
        work = OPS[name].model(OpCall(inputs))
    except Unknown:
        return None
    return work if 0 <= work.flops < _MOST and 0 <= work.nbytes < _MOST else None
