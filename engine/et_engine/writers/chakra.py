"""Write a workload as a Chakra `.et` file, with each attribute in the slot that ASTRA-sim reads."""

import base64
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from et_engine.analysis.ranks.collectives import Collective
from et_engine.analysis.ranks.collectives.kinds import PAIRED, UNKNOWN
from et_engine.arrays.types import NONE
from et_engine.base.privacy import may_hold_home, without_home
from et_engine.base.units import duration
from et_engine.formats.chakra.kinds import COMM_TYPES, NodeType
from et_engine.formats.chakra.messages import GlobalMetadata, Node, framed, set_attribute
from et_engine.formats.chakra.reader import IO_PARTS
from et_engine.model.et_values import Value
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.writers.et_plus import ROOT, basic_attrs
from et_engine.writers.files import Export, OutputFile
from et_engine.writers.header import exported, marked
from et_engine.writers.workload import Workload
from et_engine.writers.workload.cast import GROUPS_NODE

_SIMULATED = ("all_reduce", "all_gather", "all_to_all", "reduce_scatter", "broadcast")
_GROUPS_ID = 1
"""The lowest, so that ASTRA-sim issues it first. Nothing may depend on it: ASTRA-sim ends a
metadata node at once, and does not then look for the nodes that this has freed."""
_DIMENSIONS = 4
"""A trace does not say how its network was laid out, so a collective spans all of it."""
_TOLERANCE = 0.1
_BATCH = 4096


def write_chakra(work: Workload, file: OutputFile, export: Export) -> int:
    """Return how many nodes were written. What had to be changed is added to `work.notes`."""
    changes: Counter[str] = Counter()
    count = _write(file, export, work.header(export.keep_header), _nodes(work, changes))
    work.notes += [f"{text} ({times:,} in all)." for text, times in changes.items()]
    planned, recorded = work.lengths()
    if abs(planned - recorded) > _TOLERANCE * recorded:
        work.notes.append(
            f"Its longest path takes {duration(planned)} and the recording {duration(recorded)}:"
            " waits are inferred, and a thread other than the main one is idle between its ops."
        )
    return count


def copy_chakra(trace: RankTrace, scope: Scope, file: OutputFile, export: Export) -> int:
    """Write the nodes of a Chakra file again as they were, less dependencies outside the scope."""
    ids = scope.ids(trace)
    ids = ids[trace.col.et_event[ids] != NONE]
    kept = None if scope.is_whole else set(trace.col.source_id[ids].tolist())
    positions = np.sort(trace.col.et_event[ids])
    batches = (positions[first : first + _BATCH] for first in range(0, len(ids), _BATCH))
    entries = (entry for batch in batches for entry in trace.table.et_text.fields(batch))
    header = exported(trace.header(), export.keep_header)
    return _write(file, export, header, (_restored(entry, kept) for entry in entries))


def _write(file: OutputFile, export: Export, header: dict[str, Any], nodes: Iterable[Any]) -> int:
    metadata, count = GlobalMetadata(version=str(header.pop("version", ""))), 0
    for key, value in marked(header, "chakra").items():
        if type(value) is int and 0 <= value < 1 << 64:
            set_attribute(metadata, key, "uint64", value)
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            set_attribute(metadata, key, "string", text)
    file.write(framed(metadata))
    for node in nodes:
        file.write(framed(node) if export.keep_header else _framed_without_home(node))
        count += 1
    return count


def _framed_without_home(node: Any) -> bytes:
    if not may_hold_home(data := framed(node)):
        return data
    node.name = without_home(node.name)
    for side in (node.inputs, node.outputs):
        if side.values:
            side.values = without_home(side.values)
    for attr in node.attr:
        if attr.string_val:
            attr.string_val = without_home(attr.string_val)
        elif attr.string_list.values:
            attr.string_list.values[:] = list(map(without_home, attr.string_list.values))
    return framed(node)


def _nodes(work: Workload, changes: Counter[str]) -> Iterator[Any]:
    trace, col = work.trace, work.trace.col
    origin = min(col.start.item(task.node) for task in work.tasks)
    if work.groups:
        node = _marker(_GROUPS_ID, GROUPS_NODE, NodeType.METADATA, 1, origin)
        # ASTRA-sim cuts the JSON out of Python's quotes, and undoes no escapes.
        listed = json.dumps(list(work.groups.values())).replace("'", r"\u0027")
        _set_side(node.inputs, [Value("String", listed, [], None)])
        yield node
    for tid, root in enumerate(work.roots, 1):
        yield _marker(root, ROOT.format("thread"), NodeType.COMPUTE, tid, origin)
    for task, entry in work.entries():
        node = Node(id=task.id, name=trace.name(task.node), type=NodeType.COMPUTE)
        node.ctrl_deps.append(task.parent)
        node.data_deps.extend(sorted(task.after))
        node.duration_micros = (task.busy_ns + 500) // 1000
        _set_side(node.inputs, entry.inputs if entry else [])
        _set_side(node.outputs, entry.outputs if entry else [])
        for key, value in basic_attrs(work, task, entry).items():
            set_attribute(node, key, "string" if isinstance(value, str) else "int64", value)
        if task.collective:
            _set_communication(node, task.collective, work, changes)
        is_host = task.stream is None and node.type == NodeType.COMPUTE
        set_attribute(node, "is_cpu_op", "bool", is_host)
        if task.stream is not None:
            set_attribute(node, "cat", "string", trace.categories[col.category[task.node]])
            set_attribute(node, "stream", "int64", task.stream_number)
        _set_times(node, col.start.item(task.node), col.dur.item(task.node))
        yield node


def _marker(id: int, name: str, node_type: NodeType, tid: int, moment: int) -> Any:
    node = Node(id=id, name=name, type=node_type)
    set_attribute(node, "tid", "int64", tid)
    set_attribute(node, "is_cpu_op", "bool", True)
    _set_times(node, moment, 0)
    return node


def _set_times(node: Any, start: int, dur: int) -> None:
    node.start_time_micros = max(0, start // 1000)
    set_attribute(node, "start_ns", "int64", start)
    set_attribute(node, "inclusive_ns", "int64", dur)


def _set_side(side: Any, values: list[Value]) -> None:
    side.values = str([each.value for each in values])
    side.shapes = str([each.shape for each in values])
    side.types = str([each.type for each in values])


def _set_communication(node: Any, call: Collective, work: Workload, changes: Counter[str]) -> None:
    if reason := _why_not_simulated(call, work):
        changes[f"{reason}, so it became a compute node of its recorded duration"] += 1
        return
    kind, size = call.kind, call.input_bytes or 1
    if kind == "barrier":
        kind = "all_reduce"  # As NCCL itself runs it.
        changes["A barrier was written as an all_reduce"] += 1
    if kind in PAIRED:
        node.type = NodeType.SEND if kind == "send" else NodeType.RECEIVE
        ends = (work.trace.rank, call.peer) if kind == "send" else (call.peer, work.trace.rank)
        for key, value in zip(("comm_src", "comm_dst", "comm_tag"), (*ends, 0), strict=True):
            set_attribute(node, key, "int32", min(int(value or 0), (1 << 31) - 1))
    else:
        node.type = NodeType.COLLECTIVE
        set_attribute(node, "comm_type", "int64", COMM_TYPES.index(kind))
        set_attribute(node, "involved_dim", "bool_list", [True] * _DIMENSIONS)
    set_attribute(node, "comm_size", "int64", int(size))
    set_attribute(node, "comm_priority", "int32", 0)
    if call.group in work.groups:
        set_attribute(node, "pg_name", "string", work.written_name(call.group))
    elif kind not in PAIRED:
        changes["A collective's group was not recorded, so a simulator runs it on all ranks"] += 1
    if call.group_size:
        set_attribute(node, "pg_size", "int64", int(call.group_size))


def _why_not_simulated(call: Collective, work: Workload) -> str | None:
    """ASTRA-sim stops at a kind that it lacks, and waits for ever for a rank that never calls."""
    if call.kind == UNKNOWN or not (call.input_bytes or call.kind == "barrier"):
        return "A collective's kind or size was not recorded"
    if call.kind == "send_recv" or (call.kind in PAIRED and call.peer is None):
        return "The peer of a send or a receive was not recorded"
    if call.kind in PAIRED:
        return None
    if call.kind not in (*_SIMULATED, "barrier"):
        return f"ASTRA-sim does not simulate a {call.kind}"
    if call.group in (*work.groups, "0"):
        return None
    world = work.trace.metadata.world_size or work.trace.place.job_size
    listed = [len(group["ranks"]) for group in work.groups.values()]
    if any(0 < size < world for size in ([call.group_size] if call.group_size else listed)):
        return "A collective may be of some ranks only, and which was not recorded"
    return None


def _restored(entry: dict[str, Any], kept: set[int] | None) -> Any:
    node = Node(id=entry["id"], name=entry["name"], type=entry["node_type"])
    for key, listed in (("control_deps", node.ctrl_deps), ("data_deps", node.data_deps)):
        listed.extend(each for each in entry[key] if kept is None or each in kept)
    node.start_time_micros = entry.get("start_time_micros", 0)
    node.duration_micros = entry["duration_micros"]
    for key in ("inputs", "outputs"):
        if side := entry.get(key):
            texts = side.get("as_written") or [str(side[part]) for part in IO_PARTS]
            for part, text in zip(IO_PARTS, texts, strict=True):
                setattr(getattr(node, key), part, text)
    for attr in entry["attrs"]:
        slot = attr["type"]
        set_attribute(
            node, attr["name"], slot, _from_json(slot, attr["value"]), attr.get("doc", "")
        )
    return node


def _from_json(slot: str, value: Any) -> Any:
    """JSON holds bytes as base64, and a number that is not finite as null."""
    if isinstance(value, list):
        return [_from_json(slot, item) for item in value]
    if slot.startswith("bytes"):
        return base64.b64decode(value)
    return math.nan if value is None else value
