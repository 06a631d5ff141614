"""A snapshot's failed requests, each with the state in which it failed."""

from typing import NamedTuple

import polars as pl

from et_engine.analysis.memory.shortage import AtFailure, Shortage, explain
from et_engine.analysis.snapshot.history import DeviceHistory
from et_engine.analysis.snapshot.segments import segment_map


class FailedRequest(NamedTuple):
    moment: int
    op: str | None
    source: str | None
    state: AtFailure
    largest_free_bytes: int
    shortage: Shortage


def failed_request(history: DeviceHistory, row: int) -> FailedRequest:
    """That of one of `history.failures`."""
    events, blocks, moment = history.events, history.blocks, row + 1
    held = segment_map(history, moment)
    in_pool = pl.col("pool") == history.header.pools[events.pool[row]]
    on_stream = pl.col("stream") == events.stream.item(row)
    cached, other_streams, other_pools = (
        int(held.segments.filter(where)["free_bytes"].sum())
        for where in (in_pool & on_stream, in_pool & ~on_stream, ~in_pool)
    )
    live = history.live_at(moment)
    awaiting = int(blocks["held"][live[blocks["released"][live] < moment]].sum())
    free = events.address.item(row)
    state = AtFailure(
        requested_bytes=events.nbytes.item(row),
        allocated_bytes=int(held.segments["used_bytes"].sum()) - awaiting,
        cached_bytes=cached,
        device_free_bytes=free,
        other_pool_bytes=other_pools,
        other_stream_bytes=other_streams,
        awaiting_free_bytes=awaiting,
        # What the allocator had at another time, and could not get now, someone else had taken.
        outside_bytes=max(0, int(history.reserved.max()) - history.reserved.item(moment) - free),
    )
    op, source = history.stacks.sites.row(events.stack.item(row))
    shortage = explain(state, history.header.expandable_segments)
    return FailedRequest(moment, op, source, state, held.largest_free_bytes, shortage)
