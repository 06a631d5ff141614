"""Which ops may run. A trace is data from a stranger, so all that is not allowed is refused."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from et_engine.replay.protocol import NOT_ATEN

_REFUSED = re.compile(
    r"aten::(from_file|_print|_backward|get_gradients|_cufft_.*|_test_.*|_foobar|_assert_.*"
    r"|_functional_assert_.*|_fw_primal|_make_dual|retain_grad|requires_grad_|set_data)"
)
STRING_ARGUMENTS = frozenset(
    {"approximate", "rounding_mode", "reduce", "equation", "padding", "mode", "norm", "ord", "p"}
    | {"interpolation", "pad_mode", "padding_side", "UPLO", "side", "indexing", "activation"}
)
"""The only arguments that are given text from a trace. Each picks among an op's own variants."""

# A user's module may import parts of torch that register ops. Those are not the user's ops.
_TORCH_NAMESPACES = re.compile(
    r"(aten|prims?|debugprims|debug_mode_ops|rngprims|_?inductor.*|_?c10d.*|_dtensor|symm_mem|fsdp"
    r"|profiler|export|onnx.*|streams|triton|dynamo.*|_test|flex_lib|cplib)::"
)
_custom: set[str] = set()


class Refused(Exception):
    """An op that will not be run, and why."""


def import_custom_ops(modules: Sequence[str]) -> list[str]:
    """Import modules that the user named, allow the ops that they register, and list those."""
    wanted = [module for module in modules if module not in sys.modules]
    if wanted:
        before = set(torch._C._dispatch_get_all_op_names())
        sys.path.append(str(Path.cwd()))  # Last, so that it shadows nothing.
        for module in wanted:
            importlib.import_module(module)
        added = set(torch._C._dispatch_get_all_op_names()) - before
        _custom.update(name.split(".")[0] for name in added if not _TORCH_NAMESPACES.match(name))
    return sorted(_custom)


@cache
def overloads(name: str) -> dict[str, Any]:
    """The overloads of an allowed op, by overload name."""
    if not name.startswith("aten::") and name not in _custom:
        raise Refused(NOT_ATEN)
    if not re.fullmatch(r"\w+::\w+", name, re.ASCII):
        raise Refused("not the name of an op")
    if _REFUSED.fullmatch(name):
        raise Refused("not on the allow-list of tensor ops")
    namespace, base = name.split("::")
    found = {}
    for schema in torch._C._jit_get_schemas_for_operator(name):
        overload = schema.overload_name
        # torch.ops also reaches TorchScript's built-ins, one of which writes files. The
        # dispatcher knows none of those.
        if torch._C._dispatch_has_kernel(f"{name}.{overload}" if overload else name):
            packet = getattr(getattr(torch.ops, namespace), base)
            found[overload] = getattr(packet, overload or "default")
    if not found:
        raise Refused(f"not a tensor op in torch {torch.__version__}")
    return found
