"""Write a workload as Chakra's ET+: an Execution Trace with times and device events."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from et_engine.model.et_values import EtNode, Value
from et_engine.model.schema import ANNOTATIONS
from et_engine.writers.chrome import microseconds
from et_engine.writers.files import Export, OutputFile
from et_engine.writers.header import marked
from et_engine.writers.workload import Workload
from et_engine.writers.workload.cast import GROUPS_NODE
from et_engine.writers.workload.graph import PROCESS_ID
from et_engine.writers.workload.inputs import byte_buffer
from et_engine.writers.workload.task import WorkloadNode

ROOT = "[pytorch|profiler|execution_trace|{}]"
ANNOTATION_SCOPE = 7
BASIC_ATTRS = {"rf_id": 0, "fw_parent": 0, "seq_id": -1, "scope": 0, "tid": 0, "fw_tid": 0}
"""The numbers that every node has, with their defaults."""

_FURTHER_ATTRS = (
    *("kernel_backend", "kernel_file", "tensor_range", "collective_name", "dtype"),
    *("in_msg_nelems", "out_msg_nelems", "in_split_size", "out_split_size", "global_rank_start"),
    *("global_rank_stride", "pg_name", "pg_desc", "pg_size", "src_rank", "dst_rank"),
)
# Nodes are written in the newer layout, and Chakra's converter refuses these versions.
_NEAREST_SCHEMA = {
    "1.0.0": "1.0.2-chakra.0.0.4",
    "1.0.1": "1.0.2-chakra.0.0.4",
    "1.0.4-chakra.0.0.4": "1.0.3-chakra.0.0.4",
}


def write_et_plus(work: Workload, file: OutputFile, export: Export) -> int:
    """Return how many nodes were written."""
    header = work.header(export.keep_header)
    header["schema"] = _NEAREST_SCHEMA.get(header["schema"], header["schema"])
    groups = [
        group | {"pg_size": len(group["ranks"]) or group.get("group_size")}
        for group in work.groups.values()
    ]
    header["distributedInfo"] = {"rank": work.trace.rank, "pg_config": groups}
    count = 0
    file.write(export.json(marked(header, "et_plus"))[:-1] + b',"nodes":[')
    for count, node in enumerate(_nodes(work), 1):
        file.write((b",\n" if count > 1 else b"\n") + export.json(node))
    file.write(b"\n]}\n")
    return count


def basic_attrs(work: Workload, task: WorkloadNode, entry: EtNode | None) -> dict[str, Any]:
    """`BASIC_ATTRS` and `op_schema` as recorded, with the workload's own thread number."""
    recorded = entry.attrs if entry else {}
    attrs: dict[str, Any] = dict(BASIC_ATTRS)
    if work.trace.kind_of(task.node) in ANNOTATIONS:
        attrs["scope"] = ANNOTATION_SCOPE
    attrs |= {key: value for key in attrs if _is_int64(value := recorded.get(key))}
    return attrs | {"tid": task.tid, "op_schema": entry.schema if entry else ""}


def _is_int64(value: Any) -> bool:
    return type(value) is int and abs(value) < 1 << 63


def _nodes(work: Workload) -> Iterator[dict[str, Any]]:
    plain = BASIC_ATTRS | {"scope": ANNOTATION_SCOPE, "op_schema": ""}
    yield _node(PROCESS_ID, ROOT.format("process"), PROCESS_ID, plain)
    for tid, root in enumerate(work.roots, 1):
        yield _node(root, ROOT.format("thread"), PROCESS_ID, plain | {"tid": tid})
    trace, col = work.trace, work.trace.col
    if work.groups:
        listed = Value("String", json.dumps(list(work.groups.values())), [], None)
        node = _node(work.groups_id, GROUPS_NODE, work.roots[0], plain | {"tid": 1}, [listed])
        yield node | _times(min(col.start.item(task.node) for task in work.tasks), 0, 0)
    for task, entry in work.entries():
        attrs = basic_attrs(work, task, entry)
        attrs |= {key: entry.attrs[key] for key in _FURTHER_ATTRS if entry and key in entry.attrs}
        added = _times(col.start.item(task.node), col.dur.item(task.node), task.self_ns)
        added["inter_thread_dep"] = task.after_thread
        if task.after_device:
            added["sync_dep"] = sorted(set(task.after_device))
        if task.device_wait_ns:
            added["sync_wait_dur"] = microseconds(task.device_wait_ns)
        if task.stream is not None:
            category = trace.categories[col.category[task.node]]
            added |= {"cat": category, "ph": "X", "stream": task.stream_number}
        sides = (entry.inputs, entry.outputs) if entry else ()
        if call := task.collective:
            peer = "dst_rank" if call.kind == "send" else "src_rank"
            facts = {"collective_name": call.kind, peer: call.peer}
            attrs = {key: value for key, value in facts.items() if value is not None} | attrs
            if call.group:
                added["pg_name"] = work.written_name(call.group)
            # Chakra's converter fails on an attribute `comm_size`. It adds up a kernel's inputs.
            if call.input_bytes:
                added["comm_size"] = call.input_bytes
                if task.stream is not None:
                    sides = [byte_buffer(call.input_bytes)], []
        if "pg_name" in attrs:
            attrs["pg_name"] = work.written_name(str(attrs["pg_name"]))
        yield _node(task.id, trace.name(task.node), task.parent, attrs, *sides) | added


def _times(start: int, dur: int, own: int) -> dict[str, Any]:
    keys = ("ts", "inclusive_dur", "exclusive_dur")
    return dict(zip(keys, map(microseconds, (start, dur, own)), strict=True))


def _node(
    id: int,
    name: str,
    parent: int,
    attrs: dict[str, Any],
    inputs: Sequence[Value] = (),
    outputs: Sequence[Value] = (),
) -> dict[str, Any]:
    listed = [{"name": k, "type": _attr_type(k, v), "value": v} for k, v in attrs.items()]
    sides = {"inputs": _side(inputs), "outputs": _side(outputs)}
    return {"id": id, "name": name, "ctrl_deps": parent, **sides, "attrs": listed}


def _attr_type(name: str, value: Any) -> str:
    if not isinstance(value, int):
        return "string"
    return "int64" if name == "seq_id" or value < 0 else "uint64"


def _side(values: Sequence[Value]) -> dict[str, list[Any]]:
    side = {
        "values": [each.value for each in values],
        "shapes": [each.shape for each in values],
        "types": [each.type for each in values],
    }
    if any(each.strides is not None for each in values):
        side["strides"] = [[] if each.strides is None else each.strides for each in values]
    return side
