"""What a trace shows of the settings that its ops ran under."""

import re

from et_engine.model.schema import Kind
from et_engine.replay.plan import Draft
from et_engine.replay.protocol import Recorded, tensors_in

_PRODUCT = re.compile(r"aten::(_?add|badd)?(b?mm|matmul|linear|einsum|tensordot)(_|_activation)?$")
_BY_CUDNN = re.compile(r"aten::\w*(conv(\d|olution|_)|rnn|lstm|gru)")
# CUTLASS names a tensor-core kernel's input type unless it is TF32.
_TF32_KERNEL = re.compile(r"tf32|xf32|tensorop_s1688(?!\w*(f16|fp16))", re.IGNORECASE)


def how_recorded(drafts: list[Draft]) -> Recorded:
    return Recorded(drafts[0].on_gpu, _used_tf32(drafts, _PRODUCT), _used_tf32(drafts, _BY_CUDNN))


def _used_tf32(drafts: list[Draft], ops: re.Pattern[str]) -> bool | None:
    """Told by the names of the kernels that these ops launched on float32. None without any."""
    kernels: set[str] = set()
    for draft in drafts:
        trace = draft.share.trace
        for call in (call for call in draft.calls if ops.match(call.name)):
            if any((t.recorded_dtype or t.dtype) == "float32" for t in tensors_in(call.args)):
                below = slice(call.node, call.node + int(trace.col.size[call.node]))
                codes = trace.col.name[below][trace.col.kind[below] == Kind.KERNEL]
                kernels.update(trace.names[code] for code in codes.tolist())
    return any(map(_TF32_KERNEL.search, kernels)) if kernels else None
