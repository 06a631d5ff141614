"""The figures of one device of a snapshot, under the keys that `memory --json` gives them."""

from typing import Any

from et_engine.analysis.snapshot.failures import FailedRequest, failed_request
from et_engine.analysis.snapshot.history import DeviceHistory
from et_engine.analysis.snapshot.segments import segment_map
from et_engine.model.snapshot import AllocatorAction

MOST_FAILURES = 20
"""A search for the largest batch fails again and again, so only the last are explained."""


def failed_requests(history: DeviceHistory) -> list[FailedRequest]:
    return [failed_request(history, row) for row in history.failures[-MOST_FAILURES:].tolist()]


def figures(history: DeviceHistory) -> dict[str, Any]:
    """What does not depend on the moment that is looked at."""
    blocks, end = history.end_blocks, segment_map(history, history.count)
    is_live, has_history = blocks.is_awaiting_free == 0, history.has_history
    counts = {action.name.lower(): len(history.rows_of(action)) for action in AllocatorAction}
    return {
        "device": history.device,
        "peak_bytes": history.allocated.item(history.peak) if has_history else None,
        "peak_index": history.peak - 1 if has_history and history.peak else None,
        "peak_ns": history.elapsed_ns(history.peak) if has_history else None,
        "start_bytes": history.allocated.item(0) if has_history else None,
        "end_bytes": int(blocks.nbytes[is_live].sum()),
        "end_block_bytes": int(blocks.held[is_live].sum()),
        "awaiting_free_bytes": int(blocks.nbytes[~is_live].sum()),
        "reserved_bytes": history.reserved.item(-1),
        "start_reserved_bytes": history.reserved.item(0) if has_history else None,
        "peak_reserved_bytes": int(history.reserved.max()) if has_history else None,
        "largest_free_bytes": end.largest_free_bytes,
        "segments": len(history.segments.address),
        "private_pool_segments": int((history.segments.pool != 0).sum()),
        "live_blocks": int(is_live.sum()),
        "live_blocks_without_frames": int((is_live & (blocks.stack == 0)).sum()),
        "free_blocks": int(end.segments["free_blocks"].sum()),
        "actions": {name: count for name, count in counts.items() if count},
        "failed_bytes": history.events.nbytes[history.failures].tolist(),
    }
