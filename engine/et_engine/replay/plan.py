"""From the selected ops of one rank to what a worker is sent."""

import copy
from bisect import bisect_left
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base import units
from et_engine.model.schema import GPU_WORK, among
from et_engine.model.trace import RankTrace
from et_engine.replay.arguments import calls_at, storages_made_within
from et_engine.replay.comms_metadata import rebuild_collectives
from et_engine.replay.dataflow import wire
from et_engine.replay.guesses import complete
from et_engine.replay.indices import mark_indices
from et_engine.replay.placement import place
from et_engine.replay.protocol import (
    CASTABLE,
    MESSAGES,
    NOT_ATEN,
    Call,
    Plan,
    Settings,
    Tensor,
    tensors_in,
)
from et_engine.replay.saved_integers import Saved, use_saved_integers
from et_engine.replay.selection import RankSelection, ops_of
from et_engine.replay.tracing import skip_traced

_STRIDES_LOOK_BACK = 5000  # ET ids before the selection in which a view may have been made.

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
    calls = calls_at(trace, ops)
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
    _infer_strides(trace, calls)
    tensors = (tensor for call in calls for tensor in tensors_in([call.args, call.outputs]))
    on_gpu = launched_gpu_work(trace) or any(tensor.place == "device" for tensor in tensors)
    result = Draft(share, ops, calls, _scratch(trace, calls), on_gpu)
    for call in calls:
        mark_indices(call)
    folders = (file.parent / f"{file.name.split('.json')[0]}_resources" for file in files)
    result.saved = use_saved_integers(trace, calls, [each for each in folders if each.is_dir()])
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


def _scratch(trace: RankTrace, calls: list[Call]) -> dict[int, set[int]]:
    """Autograd keeps some of these, and a backward op then reads what no selected op returned."""
    # What lies beneath a message only overlaps it.
    ids = np.array([call.node for call in calls if call.name not in MESSAGES], np.int64)
    return storages_made_within(trace, ids[trace.col.et_event[ids] != NONE])


def _infer_strides(trace: RankTrace, calls: list[Call]) -> None:
    """Old ETs record no strides, but a view's were passed to the `as_strided` that made it."""
    col = trace.col
    lacking = [
        (col.source_id.item(call.node), tensor)
        for call in calls
        for tensor in tensors_in(call.args)
        if tensor.strides is None and tensor.storage is not None and tensor.shape
    ]
    if not lacking or "aten::as_strided" not in trace.names:
        return
    ids = np.flatnonzero(col.name == trace.names.index("aten::as_strided"))
    readers = [source_id for source_id, _ in lacking]
    made_at = col.source_id[ids]
    ids = ids[(made_at > min(readers) - _STRIDES_LOOK_BACK) & (made_at < max(readers))]
    views: dict[tuple[object, ...], list[tuple[int, list[int]]]] = {}
    for view in calls_at(trace, ids):
        for made in tensors_in(view.outputs):
            strides = view.args[2] if len(view.args) > 2 else None
            if isinstance(strides, list) and len(strides) == len(made.shape):
                views.setdefault(_whole_key(made), []).append(
                    (int(col.source_id[view.node]), strides)
                )
    for alike in views.values():
        alike.sort(key=itemgetter(0))
    for reader, tensor in lacking:
        alike = views.get(_whole_key(tensor), [])
        if earlier := bisect_left(alike, reader, key=itemgetter(0)):
            strides = alike[earlier - 1][1]
            if all(type(n) is int and n >= 0 for n in strides):
                tensor.strides, tensor.inferred = strides, True


def _whole_key(tensor: Tensor) -> tuple[object, ...]:
    return tensor.identity, tensor.storage, tensor.offset, *tensor.shape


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
