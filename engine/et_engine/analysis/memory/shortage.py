"""Why a request for memory failed, and what would help."""

from typing import NamedTuple

from et_engine.base.units import size

_MIB = 1 << 20
_USE_LESS = (
    "No allocator setting will help. Use less: a smaller batch with gradient accumulation, "
    "activation checkpointing, lower precision, or a sharded optimizer."
)
_OTHERS = "Look in nvidia-smi for other processes on this GPU; NCCL's buffers count too."
_EXPANDABLE = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
_STILL_SPLIT = (
    "Expandable segments are on already. Allocate what lasts before what does not, or use less."
)


class Shortage(NamedTuple):
    cause: str
    """`in_use`, `fragmented` or `held_elsewhere`."""
    reason: str
    advice: str


class AtFailure(NamedTuple):
    """Where a device's bytes were when a request failed."""

    requested_bytes: int
    allocated_bytes: int
    cached_bytes: int
    """Reserved and free, in the request's own pool and stream."""
    device_free_bytes: int | None = None
    other_pool_bytes: int = 0
    other_stream_bytes: int = 0
    awaiting_free_bytes: int = 0
    outside_bytes: int = 0
    """The least that something other than this allocator is known to hold."""


def explain(at: AtFailure, is_expandable: bool = False) -> Shortage:
    wanted, free = at.requested_bytes, at.device_free_bytes or 0
    if free >= _segment_for(wanted) + 20 * _MIB:  # The driver never hands out its last pages.
        return Shortage(
            "held_elsewhere",
            f"The device still had {size(free)} free, so a limit on this process held it back.",
            "Raise torch.cuda.set_per_process_memory_fraction, or the limit that a server sets.",
        )
    if at.cached_bytes and at.cached_bytes + free >= wanted:
        also = f", with {size(free)} free on the device" if free else ""
        return Shortage(
            "fragmented",
            f"Memory was fragmented: {size(at.cached_bytes)} was reserved and unused{also}, "
            "but no piece was large enough.",
            _STILL_SPLIT if is_expandable else _EXPANDABLE,
        )
    holders = (
        (
            at.other_pool_bytes,
            "lay unused in other pools, such as those of CUDA graphs",
            "Share one pool among the graphs (pool=torch.cuda.graph_pool_handle()), or capture "
            "fewer.",
        ),
        (
            at.other_stream_bytes,
            "lay unused in the caches of other streams",
            f"Allocate on fewer streams. {'' if is_expandable else _EXPANDABLE}".strip(),
        ),
        (
            at.awaiting_free_bytes,
            "was freed, but another stream still used it",
            "Wait for that stream in place of record_stream; for NCCL, set "
            "TORCH_NCCL_AVOID_RECORD_STREAMS=1.",
        ),
        (at.outside_bytes, "or more was outside PyTorch's allocator", _OTHERS),
    )
    unused = at.cached_bytes + free + sum(holder[0] for holder in holders)
    most, where, advice = max(holders)
    if most and unused >= wanted:
        return Shortage(
            "held_elsewhere", f"Memory was held elsewhere: {size(most)} {where}.", advice
        )
    reason = f"Memory was in use: {size(at.allocated_bytes)} was allocated, and "
    if at.device_free_bytes is None:
        return Shortage("in_use", f"{reason}only {size(unused)} reserved besides.", _USE_LESS)
    within_reach = size(at.allocated_bytes + unused)
    return Shortage(
        "in_use",
        f"{reason}only {size(unused)} was left.",
        f"{_USE_LESS} If the GPU has much more than {within_reach}, see nvidia-smi for who has it.",
    )


def _segment_for(nbytes: int) -> int:
    """What the caching allocator asks of the device for a request."""
    if nbytes <= _MIB:
        return 2 * _MIB
    return 20 * _MIB if nbytes < 10 * _MIB else -(-nbytes // (2 * _MIB)) * 2 * _MIB
