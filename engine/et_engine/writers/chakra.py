"""Write a workload as a Chakra `.et` file, with each attribute in the slot that ASTRA-sim reads."""

import base64
import json
import math
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from et_engine.analysis.ranks.collectives import Collective
from et_engine.analysis.ranks.collectives.kinds import PAIRED, UNKNOWN
from et_engine.arrays.types import NONE, Ints
from et_engine.base.privacy import may_hold_home, without_home
from et_engine.base.units import duration
from et_engine.formats.chakra import wire
from et_engine.formats.chakra.kinds import COMM_TYPES, NodeType
from et_engine.formats.chakra.messages import (
    Attribute,
    GlobalMetadata,
    IOInfo,
    Node,
    framed,
    set_attribute,
)
from et_engine.formats.chakra.reader import IO_PARTS
from et_engine.model.et_values import Operands, Side
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.writers.et_plus import ROOT, basic_attrs, default_scopes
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
    file.write(_metadata(work.header(export.keep_header)))
    markers = [_framed(node, export) for node in _markers(work)]
    file.write(b"".join(markers))
    encoder = _TaskEncoder(work, export, changes)
    for rows in work.batches():
        file.write(b"".join(wire.framed(encoder.nodes(rows))))
    work.notes += [f"{text} ({times:,} in all)." for text, times in changes.items()]
    planned, recorded = work.lengths()
    if abs(planned - recorded) > _TOLERANCE * recorded:
        work.notes.append(
            f"Its longest path takes {duration(planned)} and the recording {duration(recorded)}:"
            " waits are inferred, and a thread other than the main one is idle between its ops."
        )
    return len(markers) + len(work.tasks)


def copy_chakra(trace: RankTrace, scope: Scope, file: OutputFile, export: Export) -> int:
    """Write the nodes of a Chakra file again as they were, less dependencies outside the scope."""
    ids = scope.ids(trace)
    ids = ids[trace.col.et_event[ids] != NONE]
    kept = None if scope.is_whole else set(trace.col.source_id[ids].tolist())
    positions = np.sort(trace.col.et_event[ids])
    batches = (positions[first : first + _BATCH] for first in range(0, len(ids), _BATCH))
    entries = (entry for batch in batches for entry in trace.table.et_text.fields(batch))
    file.write(_metadata(exported(trace.header(), export.keep_header)))
    for entry in entries:
        file.write(_framed(_restored(entry, kept), export))
    return len(ids)


def _metadata(header: dict[str, Any]) -> bytes:
    metadata = GlobalMetadata(version=str(header.pop("version", "")))
    for key, value in marked(header, "chakra").items():
        if type(value) is int and 0 <= value < 1 << 64:
            set_attribute(metadata, key, "uint64", value)
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            set_attribute(metadata, key, "string", text)
    return framed(metadata)


def _framed(node: Any, export: Export) -> bytes:
    data = framed(node)
    if export.keep_header or not may_hold_home(data):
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


def _markers(work: Workload) -> Iterator[Any]:
    origin = work.origin_ns
    if work.groups:
        node = _marker(_GROUPS_ID, GROUPS_NODE, NodeType.METADATA, 1, origin)
        # ASTRA-sim cuts the JSON out of Python's quotes, and undoes no escapes.
        listed = json.dumps(list(work.groups.values())).replace("'", r"\u0027")
        node.inputs.MergeFrom(IOInfo(values=str([listed]), shapes="[[]]", types="['String']"))
        yield node
    for tid, root in enumerate(work.roots, 1):
        yield _marker(root, ROOT.format("thread"), NodeType.COMPUTE, tid, origin)


def _marker(id: int, name: str, node_type: NodeType, tid: int, moment: int) -> Any:
    node = Node(id=id, name=name, type=node_type, start_time_micros=max(0, moment // 1000))
    set_attribute(node, "tid", "int64", tid)
    set_attribute(node, "is_cpu_op", "bool", True)
    set_attribute(node, "start_ns", "int64", moment)
    set_attribute(node, "inclusive_ns", "int64", 0)
    return node


class _TaskEncoder:
    """Encodes tasks a field at a time. What repeats from node to node is encoded once."""

    def __init__(self, work: Workload, export: Export, changes: Counter[str]) -> None:
        self._work, self._export, self._changes = work, export, changes
        self._name = cache(lambda code: _fields(name=export.text(work.trace.names[code])))
        self._attribute = lru_cache(maxsize=8192)(self._encode_attribute)
        self._bare_attrs = cache(lambda scope, tid: self._attrs(basic_attrs(scope, tid, {})))
        self._place = cache(self._encode_place)

    def nodes(self, rows: slice) -> wire.Column:
        work, tasks, col = self._work, self._work.tasks, self._work.trace.col
        ids = tasks.node[rows]
        types = [_fields(type=NodeType.COMPUTE)] * len(ids)
        communication = [b""] * len(ids)
        is_host = ~tasks.on_device[rows]
        for at, call in work.collectives(rows).items():
            _set_communication(node := Node(type=NodeType.COMPUTE), call, work, self._changes)
            types[at], communication[at] = _fields(type=node.type), _fields(attr=node.attr)
            is_host[at] &= node.type == NodeType.COMPUTE
        streams = np.where(tasks.on_device[rows], col.track[ids], NONE)
        places = is_host, streams, col.category[ids]
        return wire.joined(
            wire.numbers(Node, "id", tasks.id[rows]),
            map(self._name, col.name[ids].tolist()),
            types,
            wire.lists(Node, "ctrl_deps", np.arange(len(ids)), tasks.parent[rows], len(ids)),
            wire.lists(Node, "data_deps", *work.after.of_rows(rows), len(ids)),
            wire.numbers(Node, "start_time_micros", np.maximum(0, col.start[ids] // 1000)),
            wire.numbers(Node, "duration_micros", (tasks.busy_ns(rows) + 500) // 1000),
            *self._as_recorded(rows),
            communication,
            map(self._place, *(column.tolist() for column in places)),
            _int64_attributes("start_ns", col.start[ids]),
            _int64_attributes("inclusive_ns", col.dur[ids]),
        )

    def _as_recorded(self, rows: slice) -> tuple[wire.Column, wire.Column]:
        """The inputs and outputs, and the attributes that every node has."""
        scopes, tids = default_scopes(self._work, rows), self._work.tasks.tid[rows].tolist()
        empty = IOInfo(values="[]", shapes="[]", types="[]")
        sides = [_fields(inputs=empty, outputs=empty)] * len(tids)
        attrs = list(map(self._bare_attrs, scopes, tids))
        entries = self._work.entries(rows)
        both = wire.joined(
            self._sides("inputs", [entry.inputs() for entry in entries.values()]),
            self._sides("outputs", [entry.outputs() for entry in entries.values()]),
        )
        for (at, entry), encoded in zip(entries.items(), both, strict=True):
            sides[at] = encoded
            attrs[at] = self._attrs(basic_attrs(scopes[at], tids[at], entry.attrs()))
        return sides, attrs

    def _sides(self, field: str, sides: list[Side]) -> wire.Column:
        texts = [self._export.text(str(values)).encode() for _, values in sides]
        rest = [_shapes_and_types(operands) for operands, _ in sides]
        return wire.delimited(
            Node, field, wire.joined(wire.delimited(IOInfo, "values", texts), rest)
        )

    def _attrs(self, attrs: dict[str, Any]) -> bytes:
        return b"".join(map(self._attribute, attrs, attrs.values()))

    def _encode_attribute(self, name: str, value: str | int) -> bytes:
        if isinstance(value, str):
            return _fields(attr=[{"name": name, "string_val": self._export.text(value)}])
        return _fields(attr=[{"name": name, "int64_val": value}])

    def _encode_place(self, is_host: bool, stream: int, category: int) -> bytes:
        """`stream` is a device event's track, or NONE."""
        encoded = _fields(attr=[{"name": "is_cpu_op", "bool_val": is_host}])
        if stream == NONE:
            return encoded
        number = self._work.stream_numbers.item(stream)
        return encoded + self._attrs(
            {"cat": self._work.trace.categories[category], "stream": number}
        )


def _fields(**fields: Any) -> bytes:
    encoded: bytes = Node(**fields).SerializeToString()
    return encoded


@lru_cache(maxsize=8192)
def _shapes_and_types(operands: Operands) -> bytes:
    side = IOInfo(shapes=str(operands.shapes), types=str(operands.types))
    encoded: bytes = side.SerializeToString()
    return encoded


def _int64_attributes(name: str, values: Ints) -> wire.Column:
    named = repeat(Attribute(name=name).SerializeToString())
    return wire.delimited(
        Node, "attr", wire.joined(named, wire.numbers(Attribute, "int64_val", values))
    )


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
