"""Write a workload as Chakra's ET+: an Execution Trace with times and device events."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.json import encode

from et_engine.analysis.ranks.collectives import Collective
from et_engine.arrays.types import NONE
from et_engine.model.et_values import Operands, Side, Value, schema_in
from et_engine.model.schema import ANNOTATIONS, among
from et_engine.writers.chrome import all_microseconds, microseconds
from et_engine.writers.files import Export, OutputFile
from et_engine.writers.header import marked
from et_engine.writers.workload import Workload
from et_engine.writers.workload.cast import GROUPS_NODE
from et_engine.writers.workload.inputs import NO_SIDE, byte_buffer, side_of
from et_engine.writers.workload.tasks import PROCESS_ID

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


class _WrittenSide(Struct, gc=False):
    values: list[Any]
    shapes: Raw
    types: Raw
    strides: Raw | UnsetType


class _WrittenAttr(Struct, gc=False):
    name: str
    type: str
    value: Any


class _WrittenNode(Struct, gc=False):
    """A field that is unset is left out."""

    id: int
    name: str
    ctrl_deps: int
    inputs: _WrittenSide | Raw
    outputs: _WrittenSide | Raw
    attrs: list[_WrittenAttr] | Raw
    ts: Raw | UnsetType = UNSET
    inclusive_dur: Raw | UnsetType = UNSET
    exclusive_dur: Raw | UnsetType = UNSET
    inter_thread_dep: int | UnsetType | None = UNSET
    sync_dep: list[int] | UnsetType = UNSET
    sync_wait_dur: Raw | UnsetType = UNSET
    cat: str | UnsetType = UNSET
    ph: str | UnsetType = UNSET
    stream: int | UnsetType = UNSET
    pg_name: str | UnsetType = UNSET
    comm_size: int | UnsetType = UNSET


def write_et_plus(work: Workload, file: OutputFile, export: Export) -> int:
    """Return how many nodes were written."""
    header = work.header(export.keep_header)
    header["schema"] = _NEAREST_SCHEMA.get(header["schema"], header["schema"])
    groups = [
        group | {"pg_size": len(group["ranks"]) or group.get("group_size")}
        for group in work.groups.values()
    ]
    header["distributedInfo"] = {"rank": work.trace.rank, "pg_config": groups}
    file.write(export.json(marked(header, "et_plus"))[:-1] + b',"nodes":[\n')
    markers = list(_markers(work))
    file.write(b",\n".join(export.json_texts(markers)))
    for rows in work.batches():
        file.write(b",\n".join([b"", *export.json_texts(_nodes(work, rows))]))
    file.write(b"\n]}\n")
    return len(markers) + len(work.tasks)


def default_scopes(work: Workload, rows: slice) -> list[int]:
    """The `scope` of each task, unless its ET node has one."""
    is_annotation = among(work.trace.col.kind[work.tasks.node[rows]], ANNOTATIONS)
    scopes: list[int] = np.where(is_annotation, ANNOTATION_SCOPE, 0).tolist()
    return scopes


def basic_attrs(scope: int, tid: int, recorded: dict[str, Any]) -> dict[str, Any]:
    """`BASIC_ATTRS` and `op_schema` as recorded, with the workload's own thread number."""
    attrs: dict[str, Any] = {**BASIC_ATTRS, "scope": scope}
    for key in BASIC_ATTRS:
        if type(value := recorded.get(key)) is int and abs(value) < 1 << 63:
            attrs[key] = value
    attrs["tid"], attrs["op_schema"] = tid, schema_in(recorded)
    return attrs


def _markers(work: Workload) -> Iterator[_WrittenNode]:
    def marker(id: int, name: str, parent: int, tid: int, inputs: Side = NO_SIDE) -> _WrittenNode:
        attrs = _bare_attrs(ANNOTATION_SCOPE, tid)
        return _WrittenNode(id, name, parent, _side(inputs), _side(NO_SIDE), attrs)

    yield marker(PROCESS_ID, ROOT.format("process"), PROCESS_ID, 0)
    for tid, root in enumerate(work.roots, 1):
        yield marker(root, ROOT.format("thread"), PROCESS_ID, tid)
    if work.groups:
        listed = side_of([Value("String", json.dumps(list(work.groups.values())), [], None)])
        node = marker(work.groups_id, GROUPS_NODE, work.roots[0], 1, listed)
        node.ts = microseconds(work.origin_ns)
        node.inclusive_dur = node.exclusive_dur = microseconds(0)
        yield node


def _nodes(work: Workload, rows: slice) -> list[_WrittenNode]:
    """All are made from the columns at once. Then those with more to them are filled in."""
    trace, tasks, col = work.trace, work.tasks, work.trace.col
    ids, scopes, tids = tasks.node[rows], default_scopes(work, rows), tasks.tid[rows].tolist()
    no_sides = [Raw(encode(_side(NO_SIDE)))] * len(ids)
    columns = (
        tasks.id[rows].tolist(),
        [trace.names[code] for code in col.name[ids].tolist()],
        tasks.parent[rows].tolist(),
        *(no_sides, no_sides, map(_bare_attrs, scopes, tids)),
        *map(all_microseconds, (col.start[ids], col.dur[ids], tasks.self_ns[rows])),
        [None if each == NONE else each for each in tasks.after_thread[rows].tolist()],
    )
    nodes = list(map(_WrittenNode, *columns))
    _add_device_facts(nodes, work, rows)
    entries, calls = work.entries(rows), work.collectives(rows)
    for at in entries.keys() | calls.keys():
        node, recorded = nodes[at], {}
        if entry := entries.get(at):
            recorded = entry.attrs()
            node.inputs, node.outputs = _side(entry.inputs()), _side(entry.outputs())
        attrs = basic_attrs(scopes[at], tids[at], recorded)
        attrs |= {key: recorded[key] for key in _FURTHER_ATTRS if key in recorded}
        if call := calls.get(at):
            attrs = _add_collective(node, call, work) | attrs
        if "pg_name" in attrs:
            attrs["pg_name"] = work.written_name(str(attrs["pg_name"]))
        node.attrs = _listed(attrs)
    return nodes


def _add_device_facts(nodes: list[_WrittenNode], work: Workload, rows: slice) -> None:
    """Where a device event ran, and what each node waited for on a device."""
    trace, wait_ns = work.trace, work.tasks.device_wait_ns[rows]
    for at, earlier in zip(
        *(each.tolist() for each in work.after_device.of_rows(rows)), strict=True
    ):
        nodes[at].sync_dep = [*(nodes[at].sync_dep or ()), earlier]
    for at in np.flatnonzero(wait_ns).tolist():
        nodes[at].sync_wait_dur = microseconds(wait_ns.item(at))
    places = np.flatnonzero(work.tasks.on_device[rows])
    ids = work.tasks.node[rows][places]
    columns = places, trace.col.category[ids], work.stream_numbers[trace.col.track[ids]]
    for at, category, stream in zip(*(each.tolist() for each in columns), strict=True):
        nodes[at].cat, nodes[at].ph, nodes[at].stream = trace.categories[category], "X", stream


def _add_collective(node: _WrittenNode, call: Collective, work: Workload) -> dict[str, Any]:
    """Return what it adds to the attributes."""
    if call.group:
        node.pg_name = work.written_name(call.group)
    # Chakra's converter fails on an attribute `comm_size`. It adds up a kernel's inputs.
    if call.input_bytes:
        node.comm_size = call.input_bytes
        if node.stream is not UNSET:
            node.inputs, node.outputs = _side(byte_buffer(call.input_bytes)), _side(NO_SIDE)
    peer = "dst_rank" if call.kind == "send" else "src_rank"
    facts = {"collective_name": call.kind, peer: call.peer}
    return {key: value for key, value in facts.items() if value is not None}


@lru_cache(maxsize=4096)
def _bare_attrs(scope: int, tid: int) -> Raw:
    return Raw(encode(_listed(basic_attrs(scope, tid, {}))))


def _listed(attrs: dict[str, Any]) -> list[_WrittenAttr]:
    return list(map(_WrittenAttr, attrs, map(_attr_type, attrs, attrs.values()), attrs.values()))


def _attr_type(name: str, value: Any) -> str:
    if not isinstance(value, int):
        return "string"
    return "int64" if name == "seq_id" or value < 0 else "uint64"


def _side(side: Side) -> _WrittenSide:
    operands, values = side
    return _WrittenSide(values, *_encoded(operands))


@lru_cache(maxsize=8192)
def _encoded(operands: Operands) -> tuple[Raw, Raw, Raw | UnsetType]:
    strides: Raw | UnsetType = UNSET
    if any(each is not None for each in operands.strides):
        strides = Raw(encode([[] if each is None else each for each in operands.strides]))
    return Raw(encode(operands.shapes)), Raw(encode(operands.types)), strides
