"""Turn the dict of `torch.cuda.memory._snapshot()` into the columns of `model/snapshot.py`."""

import codecs
import gc
from collections.abc import Iterable
from itertools import repeat
from typing import Any, TypedDict

import msgspec
import numpy as np

from et_engine.arrays.types import Ints
from et_engine.base.limits import OverLimit
from et_engine.base.problems import Unreadable, damage, oddity
from et_engine.build.tree import BuiltPart
from et_engine.formats import plain_pickle
from et_engine.formats.content import Content
from et_engine.formats.output import PartWriter
from et_engine.formats.snapshot.stacks import StackTable
from et_engine.model.snapshot import (
    AllocatorAction,
    AllocatorEvents,
    BlockColumns,
    DeviceSnapshot,
    SegmentColumns,
    SnapshotHeader,
    column_key,
)

_MOST_ENTRIES = 50_000_000  # Events, segments and blocks.
_MOST_FRAMES = 2_000_000_000
_MOST_DEVICES = 1024
_MOST_BYTES = 1 << 48  # Of one block or segment: more than any device has.
_NEVER = (1 << 63) - 1
_ACTIONS = {action.name.lower(): action.value for action in AllocatorAction}
_WITH_STACK = (AllocatorAction.ALLOC, AllocatorAction.FREE_REQUESTED, AllocatorAction.OOM)

_MISSHAPEN = damage("bad-snapshot", "is not laid out as a PyTorch memory snapshot is.")
_BROKEN_JSON = damage("broken-snapshot", "is a memory snapshot that is cut off or damaged.")
_EMPTY = oddity(
    "empty-snapshot", "is a PyTorch memory snapshot of a process that used no GPU memory."
)


class _JsonEvent(TypedDict, total=False):
    action: str
    addr: int
    device_free: int
    size: int
    stream: int
    time_us: int
    pool_id: Any
    frames: msgspec.Raw


class _JsonSnapshot(TypedDict, total=False):
    segments: list[Any]
    device_traces: list[list[_JsonEvent]]
    allocator_settings: Any
    external_annotations: Any


def read(content: Content, out: PartWriter) -> BuiltPart:
    load = _load_pickle if content.head.startswith(b"\x80") else _load_json
    collecting = gc.isenabled()
    gc.disable()  # One pass over a large snapshot takes a second, and frees nothing.
    try:
        return _store(load(content.chunks), out)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise Unreadable(_MISSHAPEN) from None
    finally:
        if collecting:
            gc.enable()


def _load_pickle(chunks: Iterable[bytes]) -> Any:
    return plain_pickle.load_plain(chunks, walk=False)


def _load_json(chunks: Iterable[bytes]) -> _JsonSnapshot:
    text = bytearray()
    for chunk in chunks:
        text += chunk
        if len(text) > plain_pickle.MAX_BYTES:
            raise OverLimit(f"is a snapshot of more than {plain_pickle.MAX_BYTES >> 20:,} MiB.")
    if text.startswith(codecs.BOM_UTF8):
        del text[:3]
    try:
        return msgspec.json.decode(text, type=_JsonSnapshot)
    except (msgspec.ValidationError, RecursionError):
        raise Unreadable(_MISSHAPEN) from None
    except ValueError:
        raise Unreadable(_BROKEN_JSON) from None


def _store(snapshot: Any, out: PartWriter) -> BuiltPart:
    segments, traces = snapshot["segments"], snapshot.get("device_traces") or []
    entries = len(segments) + sum(len(each["blocks"]) for each in segments) + sum(map(len, traces))
    if entries > _MOST_ENTRIES:
        raise OverLimit(f"is a snapshot of more than {_MOST_ENTRIES:,} events and blocks.")
    on_device: dict[int, list[Any]] = {device: [] for device, each in enumerate(traces) if each}
    for segment in segments:
        on_device.setdefault(range(_MOST_DEVICES).index(segment.get("device", 0)), []).append(
            segment
        )
    if not on_device:
        raise Unreadable(_EMPTY)
    if len(on_device) > _MOST_DEVICES:
        raise OverLimit(f"is a snapshot of more than {_MOST_DEVICES:,} devices.")
    stacks, pools = StackTable(), {"default": 0}
    columns: dict[str, Ints] = {}
    for device, own in on_device.items():
        events = _events(traces[device] if device < len(traces) else [], stacks, pools)
        tables = DeviceSnapshot(events, _segments(own, pools), _blocks(own, stacks))
        for name, table in tables._asdict().items():
            if ((table.nbytes < 0) | (table.nbytes > _MOST_BYTES)).any():
                raise ValueError
            columns |= {column_key(device, name, k): v for k, v in table._asdict().items()}
    settings = snapshot.get("allocator_settings") or {}
    header = SnapshotHeader(
        devices=sorted(on_device),
        pools=list(pools),
        expandable_segments=settings.get("expandable_segments") is True
        or any(each.get("is_expandable") for each in segments),
        optimizer_steps=_optimizer_steps(snapshot.get("external_annotations") or []),
    )
    out.header = msgspec.to_builtins(header)
    of_stacks, names = stacks.columns()
    return out.without_tree(columns | of_stacks, names)


def _numbers(entries: list[Any], key: str) -> Ints:
    return np.fromiter(map(dict.get, entries, repeat(key), repeat(0)), np.int64, len(entries))


def _pool(pool_id: Any, pools: dict[str, int]) -> int:
    first, second = pool_id or (0, 0)
    return pools.setdefault(f"({first:d}, {second:d})", len(pools)) if first or second else 0


def _events(entries: list[Any], stacks: StackTable, pools: dict[str, int]) -> AllocatorEvents:
    count = len(entries)
    names: Iterable[Any] = map(dict.get, entries, repeat("action"))
    action = np.fromiter(map(_ACTIONS.get, names, repeat(0)), np.int8, count)
    address, pool = _numbers(entries, "addr"), np.zeros(count, np.int32)
    for row in np.flatnonzero(action >= AllocatorAction.SEGMENT_ALLOC).tolist():
        pool[row] = _pool(entries[row].get("pool_id"), pools)
        address[row] = entries[row].get("device_free", address[row])
    rows, stack = np.flatnonzero(np.isin(action, _WITH_STACK)), np.zeros(count, np.int32)
    frames = [entries[row].get("frames") or () for row in rows.tolist()]
    if sum(len(each) for each in frames if type(each) is not msgspec.Raw) > _MOST_FRAMES:
        raise OverLimit(f"is a snapshot of more than {_MOST_FRAMES:,} frames.")
    stack[rows] = np.fromiter(map(stacks.number, frames), np.int32, len(rows))
    nbytes, stream, time_us = (_numbers(entries, key) for key in ("size", "stream", "time_us"))
    return AllocatorEvents(action, address, nbytes, stream, pool, time_us, stack)


def _segments(segments: list[Any], pools: dict[str, int]) -> SegmentColumns:
    return SegmentColumns(
        address=_numbers(segments, "address"),
        nbytes=np.array([each["total_size"] for each in segments], np.int64),
        stream=_numbers(segments, "stream"),
        pool=np.array([_pool(each.get("segment_pool_id"), pools) for each in segments], np.int32),
        is_expandable=_numbers(segments, "is_expandable"),
    )


def _blocks(segments: list[Any], stacks: StackTable) -> BlockColumns:
    rows = []
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            size = int(block["size"])
            if block["state"] != "inactive":
                # Until 2023 a block had a history, whose first entry is its present use.
                use = (block.get("history") or [block])[0]
                requested = int(block.get("requested_size", use.get("real_size", size)))
                is_awaiting_free = block["state"] != "active_allocated"
                stack = stacks.number(use.get("frames"))
                rows.append(
                    (block.get("address", address), requested, size, is_awaiting_free, stack)
                )
            address += size
    return BlockColumns(*np.array(rows, np.int64).reshape(-1, len(BlockColumns._fields)).T)


def _optimizer_steps(annotations: list[Any]) -> list[tuple[str, int, int]]:
    found: list[tuple[str, int, int]] = []
    for each in annotations:
        name = each.get("name", "")
        if name.startswith("Optimizer.step#"):
            time_us = int(np.int64(each["time_us"]))
            is_open = found and found[-1][2] == _NEVER
            if each["stage"] == "START" and not is_open:
                found.append((name[:200], time_us, _NEVER))
            elif each["stage"] == "END" and is_open:
                found[-1] = (*found[-1][:2], time_us)
    return found
