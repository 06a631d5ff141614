"""What the text of an NVTX range says.

`emit_nvtx` writes `aten::mm, seq = 7, op_id = 31, sizes = [[2, 3], [3, 4]], input_op_ids = [...]`,
and leaves out each part that an op lacks or that its version of torch did not know.
"""

import re
from typing import Any, NamedTuple

from et_engine.arrays.types import NONE
from et_engine.model.entries import list_in

WRAPPER = "autograd::engine::evaluate_function: "
SIZES = ", sizes = ["

_FIELDS = re.compile(r" = (?:(?<=, seq = )|(?<=, op_id = )|(?<=, sizes = ))[^\0]*")
_FIELD_NAMES = (", seq", ", op_id", ", sizes")
_NUMBERS = re.compile(r", (seq|op_id) = (\d{1,18})")
_SHAPES = re.compile(r", sizes = (\[[\d\[\], ]*\])")
_BACKWARD = re.compile(r"(torch::)?autograd::.*|(?!aten::)\S*Backward\d*")
_ALWAYS_AN_OP = re.compile(r"(aten|prims?|c10d|autograd|torch::autograd)::|detach_?$")
_OP_OF_TORCH = re.compile(
    r"[a-z_]\w*::[\w.:]+$|triton_|record_param_comms$|TorchDynamo |Torch-Compiled |CompiledFunction"
)


class RangeFields(NamedTuple):
    sequence: int = NONE
    op_id: int = NONE
    shapes: list[Any] | None = None
    is_backward: bool = False


def heads(texts: str) -> list[str]:
    """Of texts with a NUL between them, each up to its first field's name: `aten::mm, seq`."""
    return _FIELDS.sub("\1", texts).split("\0")


def name_of(head: str) -> tuple[str, bool, bool]:
    """A range's name, whether it is an op, and whether it has a sequence number.

    `emit_nvtx` also writes the ranges of `record_function`, which stay annotations.
    """
    name, comma, field = head.removesuffix("\1").rpartition(", ")
    if not (head.endswith("\1") and comma + field in _FIELD_NAMES):
        return head, bool(_ALWAYS_AN_OP.match(head)), False
    is_op = field == "seq" or _ALWAYS_AN_OP.match(name) or _OP_OF_TORCH.match(name)
    return name, bool(is_op), field == "seq"


def fields_of(text: str) -> RangeFields:
    numbers = {key: int(digits) for key, digits in _NUMBERS.findall(text)}
    shapes = _SHAPES.search(text)
    return RangeFields(
        numbers.get("seq", NONE),
        numbers.get("op_id", NONE),
        list_in(shapes[1].encode()) if shapes else None,
        bool(_BACKWARD.fullmatch(text.partition(", seq = ")[0])),
    )
