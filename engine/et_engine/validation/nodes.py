"""Checks on the nodes of an Execution Trace or a Chakra file, one by one."""

import functools
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from et_engine.analysis.dataflow.effects import arguments_in, is_triton
from et_engine.arrays.types import NONE, Ints
from et_engine.formats.chakra.kinds import NodeType
from et_engine.formats.et.nodes import et_node, lists_of
from et_engine.model.collective_names import PARAMS
from et_engine.model.et_values import EtNode
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace
from et_engine.validation.files import Version
from et_engine.validation.ledger import Check, Ledger

_BATCH = 1024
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
    col, text = trace.col, trace.table.et_text
    ids = ids[(col.et_event[ids] != NONE) & (col.kind[ids] > Kind.STREAM)]
    ids = ids[col.et_event[ids].argsort()]  # In the file's order, each piece is unpacked once.
    sound: dict[Hashable, list[Check]] = {}
    for first in range(0, len(ids), _BATCH):
        batch = ids[first : first + _BATCH]
        positions = col.et_event[batch].tolist()
        outlines = text.decode(positions, _NodeSketch)
        rest = []
        for kind, position, outline in zip(col.kind[batch], positions, outlines, strict=True):
            key = outline and outline.key()
            if key in sound:
                ledger.seen.update(sound[key])
            else:
                rest.append((position, kind, key))
        entries = text.fields([position for position, _, _ in rest])
        for (_, kind, key), fields in zip(rest, entries, strict=True):
            node = et_node(fields)
            found = {c: [*faults] for c, faults in _checks(trace.kind, kind, node, fields, version)}
            ledger.seen.update(found.keys())
            for check, (fault, fails) in ((c, each) for c in found for each in found[c]):
                where = f"at node {node.id}, {node.name[:60]!r}{within}"
                ledger.count(check, fault, where, fails=fails)
            if key and trace.kind != "chakra" and found in ({}, {Check.OPS: []}):
                sound[key] = list(found)  # Most nodes repeat an earlier one, and need no decoding.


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
