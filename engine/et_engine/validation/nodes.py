"""Checks on the nodes of an Execution Trace or a Chakra file, one by one."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from et_engine.analysis.dataflow.effects import arguments_in, is_triton
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import batched
from et_engine.formats.chakra.kinds import NodeType
from et_engine.formats.et.nodes import et_node, lists_of
from et_engine.model.collective_names import PARAMS
from et_engine.model.details import Excerpt
from et_engine.model.et_values import EtNode
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace
from et_engine.validation.files import Version
from et_engine.validation.ledger import Check, Ledger
from et_engine.workers.tasks import executor_for, map_in_order

_BATCH = 1024
_NODES_A_SECOND = 200_000
_MOST_WORKERS = 4  # More would wait for the checks.
_SCHEMA = re.compile(r"([\w:]+)(\.\w+)?\(.*\) -> .+", re.DOTALL)
_GROUP = "Tuple[String,String]"
_NOT_TRAFFIC = ("wait", "init")
_TRAFFIC_ATTRS = {"dtype": str, "pg_name": str} | dict.fromkeys(
    ("in_msg_nelems", "out_msg_nelems", "pg_size"), int
)
_CHAKRA_ATTRS = {
    NodeType.COLLECTIVE: ("comm_type", "comm_size"),
    NodeType.SEND: ("comm_dst", "comm_size"),
    NodeType.RECEIVE: ("comm_src", "comm_size"),
}


class _Fault(NamedTuple):
    text: str
    fails: bool = True


class _StatedAttr(msgspec.Struct, gc=False):
    name: str
    value: msgspec.Raw


class _NodeValues(msgspec.Struct, gc=False):
    values: list[msgspec.Raw]
    shapes: list[msgspec.Raw]
    types: list[msgspec.Raw]


class _NodeSketch(msgspec.Struct, gc=False):
    """As much of a node as `_op_faults` looks at. Older schemas do not fit, and go the long way."""

    name: str
    inputs: _NodeValues
    outputs: _NodeValues
    attrs: list[_StatedAttr]

    def key(self) -> Hashable:
        lists = (*astuple(self.inputs), *astuple(self.outputs))
        schemas = [bytes(attr.value) for attr in self.attrs if attr.name == "op_schema"]
        return self.name, *map(len, lists), *schemas


def check_nodes(trace: RankTrace, ids: Ints, version: Version, ledger: Ledger, within: str) -> None:
    """`trace` is one file, alone."""
    col = trace.col
    ids = ids[(col.et_event[ids] != NONE) & (col.kind[ids] > Kind.STREAM)]
    ids = ids[col.et_event[ids].argsort()]  # In the file's order, each piece is unpacked once.
    batches = batched(ids, _BATCH) if len(ids) else []
    excerpts = [Excerpt(trace.table.et_details, col.et_event[batch]) for batch in batches]
    sound: dict[Hashable, list[Check]] = {}
    seconds = [len(batch) / _NODES_A_SECOND for batch in batches]
    with executor_for(seconds, most=_MOST_WORKERS) as executor:
        for batch, alike in zip(batches, map_in_order(_alike, excerpts, executor), strict=True):
            rest = []
            for key, rows in alike.items():
                if key in sound:
                    ledger.seen.update(dict.fromkeys(sound[key], len(rows)))
                else:
                    rest += [(row, key) for row in rows]
            rest.sort(key=itemgetter(0))
            own = batch[[row for row, _ in rest]]
            entries = trace.table.et_text.fields(col.et_event[own])
            for (_, key), kind, fields in zip(rest, col.kind[own], entries, strict=True):
                node = et_node(fields)
                checks = _checks(trace.kind, kind, node, fields, version)
                found = {check: [*faults] for check, faults in checks}
                _note(ledger, found, f"at node {node.id}, {node.name[:60]!r}{within}")
                if key and trace.kind != "chakra" and found in ({}, {Check.OPS: []}):
                    sound[key] = list(found)  # Most nodes repeat an earlier one.


def _alike(nodes: Excerpt) -> dict[Hashable, list[int]]:
    """The places of the nodes that have each key. Those with no sketch are under None."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for row, sketch in enumerate(nodes.read(lambda file, at: file.text.decode(at, _NodeSketch))):
        groups[sketch and sketch.key()].append(row)
    return groups


def _note(ledger: Ledger, found: dict[Check, list[_Fault]], where: str) -> None:
    ledger.seen.update(found.keys())
    for check, faults in found.items():
        for fault, fails in faults:
            ledger.count(check, fault, where, fails=fails)


def _checks(
    kind_of_file: str, kind: int, node: EtNode, fields: dict[str, Any], version: Version
) -> Iterator[tuple[Check, Iterator[_Fault]]]:
    if kind_of_file == "chakra":
        # Chakra's converter gives the type to the op that asked for a collective as well.
        if fields["node_type"] in _CHAKRA_ATTRS and not node.attrs.get("is_cpu_op"):
            yield Check.COLLECTIVES, _chakra_faults(node, NodeType(fields["node_type"]))
        return
    if kind == Kind.OP:
        yield Check.OPS, _op_faults(node, fields)
    if node.name == PARAMS:
        yield Check.COLLECTIVES, _collective_faults(node, version)
    elif kind == Kind.OP and is_triton(node.name, node.attrs):
        yield Check.TRITON, _triton_faults(node)


def _op_faults(node: EtNode, fields: dict[str, Any]) -> Iterator[_Fault]:
    if not node.name:
        yield _Fault("An op has no name")
    for side in ("input", "output"):
        lists = lists_of(fields, side)
        if not len(lists["values"]) == len(lists["shapes"]) == len(lists["types"]):
            yield _Fault(f"An op's {side}s have unequal numbers of values, shapes and types")
    if not node.schema:
        if node.name.startswith("aten::"):
            yield _Fault("An ATen op has no schema, which replay needs", fails=False)
    elif (declared := _declared(node.schema)) is None:
        yield _Fault("An op's schema cannot be parsed")
    elif node.name and declared[0] != node.name:
        yield _Fault("An op has the schema of another op")
    elif declared[1] not in (None, len(node.inputs)):
        yield _Fault("An op has more or fewer inputs than its schema has arguments")


@functools.lru_cache(maxsize=4096)
def _declared(schema: str) -> tuple[str, int | None] | None:
    """The op's name, and how many arguments it takes if that is fixed."""
    if not (found := _SCHEMA.fullmatch(schema)):
        return None
    arguments = [text for text in arguments_in(schema) if text != "*"]
    return found[1], None if "..." in arguments else len(arguments)


def _collective_faults(node: EtNode, version: Version) -> Iterator[_Fault]:
    types = [value.type for value in node.inputs]
    if version >= (1, 1, 0):
        name = node.attrs.get("collective_name")
        wanted = {"collective_name": str} | ({} if name in _NOT_TRAFFIC else _TRAFFIC_ATTRS)
        for key, kind in wanted.items():
            value = node.attrs.get(key)
            if not isinstance(value, kind) or value == "" or (type(value) is int and value < 0):
                yield _Fault(f"A {PARAMS} has no usable {key}")
        return
    if "String" not in types:
        yield _Fault(f"A {PARAMS} does not name its collective")
    if _GROUP not in types and version >= (1, 0, 3):
        yield _Fault(f"A {PARAMS} lacks its process group's name and description")
    elif _GROUP not in types and version == (1, 0, 2):
        text = f"A {PARAMS} has an address for its process group, which PARAM's replay refuses"
        yield _Fault(text, fails=False)


def _triton_faults(node: EtNode) -> Iterator[_Fault]:
    if "kernel_file" not in node.attrs:
        yield _Fault("A Triton kernel was recorded before ETs named its file", fails=False)
    elif not node.attrs["kernel_file"]:
        yield _Fault("A Triton kernel names no kernel_file")
    if not any("Tensor(" in value.type for value in node.inputs):
        yield _Fault("A Triton kernel has no tensor among its arguments")


def _chakra_faults(node: EtNode, node_type: NodeType) -> Iterator[_Fault]:
    for key in _CHAKRA_ATTRS[node_type]:
        if type(node.attrs.get(key)) is not int:
            yield _Fault(f"A communication node has no {key}, which a simulator needs")
