"""From the selected ops of one rank to what a worker is sent."""

import copy
from dataclasses import dataclass, field
from pathlib import Path

from et_engine.arrays.types import Ints
from et_engine.base import units
from et_engine.model.schema import GPU_WORK, among
from et_engine.model.trace import RankTrace
from et_engine.replay.comms_metadata import rebuild_collectives
from et_engine.replay.dataflow import wire
from et_engine.replay.guesses import complete
from et_engine.replay.indices import mark_indices
from et_engine.replay.placement import place
from et_engine.replay.protocol import (
    CASTABLE,
    NOT_ATEN,
    Call,
    Plan,
    Settings,
    Tensor,
    tensors_in,
)
from et_engine.replay.reading import read_ops
from et_engine.replay.saved_integers import Saved, use_saved_integers
from et_engine.replay.selection import RankSelection, ops_of
from et_engine.replay.tracing import skip_traced

_LOG_SUM_EXP = {
    "aten::_scaled_dot_product_flash_attention_for_cpu_backward": 5,
    "aten::_scaled_dot_product_flash_attention_backward": 5,
    "aten::_scaled_dot_product_cudnn_attention_backward": 5,
    "aten::_scaled_dot_product_efficient_attention_backward": 6,
}


@dataclass
class Draft:
    """One rank's calls with their arguments complete, not yet wired together."""

    share: RankSelection
    ops: Ints
    """The selected ops, with those that `Settings.mode` leaves out."""
    calls: list[Call]
    scratch: dict[int, set[int]]
    """By node, the storages that were allocated within that op."""
    on_gpu: bool
    saved: Saved = field(default_factory=dict)


def draft(
    share: RankSelection, settings: Settings, custom_ops: list[str], files: list[Path]
) -> Draft:
    """Decode the ops. `files` are the rank's, beside which torch may have saved integer inputs."""
    trace = share.trace
    ops = ops_of(share, custom_ops)
    recorded = read_ops(trace, ops)
    calls = recorded.calls
    rebuild_collectives(trace, calls)
    if settings.mode != "both":
        calls = [c for c in calls if c.name.startswith("c10d::") == (settings.mode == "comm")]
    for call in calls:
        if call.name.startswith("triton_"):
            call.status, call.reason = "skipped", "a Triton kernel: code is never run from a trace"
        elif not call.name.startswith(("aten::", "c10d::")) and call.name not in custom_ops:
            call.status = "skipped"
            call.reason = NOT_ATEN
    skip_traced(trace, calls)
    complete(trace, calls)
    recorded.views.fill_in(trace, calls)
    tensors = (tensor for call in calls for tensor in tensors_in([call.args, call.outputs]))
    on_gpu = launched_gpu_work(trace) or any(tensor.place == "device" for tensor in tensors)
    result = Draft(share, ops, calls, recorded.scratch, on_gpu)
    for call in calls:
        mark_indices(call)
    beside = (file.parent / f"{file.name.split('.json')[0]}_resources" for file in files)
    folders = [each for each in beside if each.is_dir()]
    saving = [call for call in calls if folders or call.node in recorded.with_ranges]
    result.saved = use_saved_integers(trace, saving, folders)
    for call in calls:
        place(trace, call, on_gpu)
        if settings.dtype:
            _cast(call, settings.dtype)
    return result


def plan(draft: Draft, first: int = 0, stop: int | None = None) -> Plan:
    """Wire up the draft's calls, or a run of them."""
    calls = draft.calls[first:stop]
    is_part = len(calls) < len(draft.calls)
    result = wire(copy.deepcopy(calls) if is_part else calls, draft.scratch)
    for call in result.calls if draft.saved else ():
        for position, tensor in enumerate(tensors_in(call.args)):
            if (data := draft.saved.get((call.node, position))) is not None:
                _give_contents(result, tensor, data)
    return result


def parts(draft: Draft, limit: int, first: int = 0, stop: int | None = None) -> list[Plan]:
    """Consecutive plans that each fit in `limit` bytes. An op that cannot is skipped."""
    stop = len(draft.calls) if stop is None else stop
    whole = plan(draft, first, stop)
    if whole.peak_bytes <= limit:
        return [whole]
    if stop - first == 1:
        whole.calls[0].status = "skipped"
        whole.calls[0].reason = f"it alone needs about {units.size(whole.peak_bytes)} of memory"
        whole.peak_bytes = 0
        return [whole]
    middle = (first + stop) // 2
    return parts(draft, limit, first, middle) + parts(draft, limit, middle, stop)


def launched_gpu_work(trace: RankTrace) -> bool:
    return trace.cached("GPU work", lambda: bool(among(trace.col.kind, GPU_WORK).any()))


def _cast(call: Call, dtype: str) -> None:
    # Attention keeps its log-sum-exp in float32 or better, whatever the type of the rest.
    statistics = [arg for at, arg in enumerate(call.args) if at == _LOG_SUM_EXP.get(call.name)]
    for tensor in tensors_in([call.args, call.outputs]):
        is_number = not tensor.shape and tensor.dtype == "float64"
        is_kept = dtype != "float64" and any(tensor is kept for kept in statistics)
        if tensor.dtype in CASTABLE and not is_number and not is_kept:
            tensor.recorded_dtype, tensor.dtype = tensor.dtype, dtype


def _give_contents(plan: Plan, tensor: Tensor, data: list[float]) -> None:
    """Put an input on a buffer of its own, which holds what was recorded."""
    buffer = copy.copy(plan.buffers[tensor.buffer])
    buffer.length, buffer.data = len(data), data
    plan.buffers.append(buffer)
    tensor.buffer, tensor.slot, tensor.restride = len(plan.buffers) - 1, None, False
    tensor.strides, tensor.offset, tensor.indices = None, 0, None
