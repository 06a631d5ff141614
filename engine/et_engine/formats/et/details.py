"""Fill the side tables from the nodes of an Execution Trace."""

import string
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base.lazy import pl
from et_engine.formats.et.lazy_node import Attr, LazyEtNode
from et_engine.formats.et.nodes import et_node, values_of
from et_engine.formats.kineto.details import compiled_kernel, optional_text
from et_engine.model.arguments import MOST_BYTES
from et_engine.model.collective_names import PARAMS
from et_engine.model.details import (
    AutogradNumber,
    CallRecord,
    CollectiveRecord,
    CompiledKernel,
    Details,
    InputKey,
)
from et_engine.model.entries import list_in, value_in
from et_engine.model.et_values import EtNode, LazyNode, Value
from et_engine.model.whole_numbers import identifier, integer

_ABSENT = msgspec.Raw()
_BETWEEN = b"\0"  # No JSON text holds it.
_PIECES = 16
_TENSOR = r'(?-u)\[(?:\s*"?\d+(?:\.0)?"?,){5}\s*"[A-Za-z"]'
"""A tensor, up to its device. The last two numbers are the element count and size."""
_NOT_NUMBERS = b'[" \t\r\n' + string.ascii_letters.encode()


class _NodeInputs(msgspec.Struct, gc=False):
    values: list[msgspec.Raw] | None = None
    types: msgspec.Raw = _ABSENT
    shapes: msgspec.Raw = _ABSENT
    strides: msgspec.Raw = _ABSENT


class _WithInputs(msgspec.Struct, gc=False):
    inputs: _NodeInputs | list[msgspec.Raw] | None = None
    input_types: msgspec.Raw = _ABSENT
    input_shapes: msgspec.Raw = _ABSENT

    def key(self) -> InputKey:
        """Without the values of tensors, which are ids that differ from call to call."""
        inputs = self.inputs
        if not isinstance(inputs, _NodeInputs):
            inputs = _NodeInputs(inputs, self.input_types, self.input_shapes)
        types, values = bytes(inputs.types), inputs.values or ()
        scalars = [values[at] for at in _plain_places(types) if at < len(values)]
        rest = _BETWEEN.join((inputs.strides, *scalars))
        return InputKey(_BETWEEN.join((types, inputs.shapes)), rest, bool(values))


class _WithIds(_WithInputs, gc=False):
    rf_id: int = 0
    seq_id: int = NONE
    attrs: list[Attr] = []

    def number(self, name: str, default: int) -> int:
        for attr in self.attrs:
            if attr.name == name:
                return attr.value if isinstance(attr.value, int) else NONE
        return default


class _AttrText(msgspec.Struct, gc=False):
    name: str
    value: msgspec.Raw = msgspec.Raw(b"null")


class _WithListedAttrs(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Fits only a node that has no attribute among its own fields."""

    id: msgspec.Raw = _ABSENT
    name: msgspec.Raw = _ABSENT
    ctrl_deps: msgspec.Raw = _ABSENT
    inputs: msgspec.Raw = _ABSENT
    outputs: msgspec.Raw = _ABSENT
    attrs: list[_AttrText] = []


class EtDetails(Details):
    def et_nodes(self, at: Ints) -> list[EtNode | None]:
        return [et_node(entry) if entry else None for entry in self.text.fields(at)]

    def args(self, at: Ints, with_inputs: bool = True) -> list[dict[str, Any]]:
        """A node's attributes. Its inputs and outputs are not among them."""
        return [node.attrs if node else {} for node in self.et_nodes(at)]

    def arg_texts(self, at: Ints) -> list[dict[str, msgspec.Raw]]:
        nodes = self.text.decode(at, _WithListedAttrs)
        found = [{attr.name: attr.value for attr in node.attrs} if node else {} for node in nodes]
        unfit = [row for row in np.flatnonzero(at != NONE).tolist() if nodes[row] is None]
        for row, texts in zip(unfit, super().arg_texts(at[unfit]), strict=True):
            found[row] = texts
        return found

    def compiled_kernels(self, at: Ints) -> list[CompiledKernel]:
        return list(map(compiled_kernel, self.args(at)))

    def collectives(self, at: Ints) -> list[CollectiveRecord]:
        empty = CollectiveRecord()
        return [_collective(node) if node else empty for node in self.et_nodes(at)]

    def autograd_numbers(self, at: Ints) -> list[AutogradNumber]:
        return [
            AutogradNumber(identifier(attrs.get("seq_id")), bool(integer(attrs.get("fw_tid"))))
            for attrs in self.args(at)
        ]

    def input_keys(self, at: Ints) -> list[InputKey | None]:
        return [node.key() if node else None for node in self.text.decode(at, _WithInputs)]

    def calls(self, at: Ints) -> list[CallRecord]:
        return [
            CallRecord(
                node.number("rf_id", node.rf_id),
                NONE,
                node.number("seq_id", node.seq_id),
                key.shapes + _BETWEEN + key.rest if (key := node.key()).has_scalars else b"",
            )
            if node
            else CallRecord()
            for node in self.text.decode(at, _WithIds)
        ]

    def inputs_in(self, text: bytes) -> list[Value]:
        parts = text.split(_BETWEEN)
        types, shapes, strides = map(list_in, parts[:3])
        values: list[Any] = [None] * len(types)
        for at, value in zip(_plain_places(parts[0]), parts[3:], strict=False):
            values[at] = value_in(value)
        group = {"types": types, "shapes": shapes, "values": values}
        if len(strides) == len(types):  # A Triton node's are one short.
            group["strides"] = strides
        return values_of({"inputs": group}, "input")

    def lazy_nodes(self, at: Ints) -> list[LazyNode | None]:
        return [*self.text.decode(at, LazyEtNode)]

    def tensor_bytes(self, at: Ints) -> list[int]:
        """An ET states each tensor's size, so a search of its text spares decoding every node."""
        total = np.zeros(len(at), np.int64)
        pieces = self.text.by_piece(at)
        while batch := list(islice(pieces, _PIECES)):
            stated = _stated_bytes([bytes(text) for _, texts in batch for text in texts])
            total[np.concatenate([indices for indices, _ in batch])] = stated
        sizes: list[int] = total.tolist()
        return sizes


@lru_cache(maxsize=4096)
def _plain_places(types: bytes) -> list[int]:
    return [at for at, kind in enumerate(list_in(types)) if "Tensor" not in str(kind)]


def _stated_bytes(nodes: list[bytes]) -> Ints:
    found = pl.Series(nodes).cast(pl.String).str.extract_all(_TENSOR)
    text = found.explode().str.join("").item().encode()
    numbers = text.translate(None, _NOT_NUMBERS).replace(b".0", b"")
    tensors = np.fromstring(numbers, np.int64, sep=",").reshape(-1, 5).astype(np.float64)
    node = np.repeat(np.arange(len(nodes)), found.list.len().to_numpy())
    sums = np.bincount(node, tensors[:, 3] * tensors[:, 4], len(nodes))
    return sums.clip(0, MOST_BYTES).astype(np.int64)


def _collective(node: EtNode) -> CollectiveRecord:
    stated = _passed(node.inputs) if node.name == PARAMS else {}
    stated |= node.attrs
    return CollectiveRecord(
        name=optional_text(stated.get("collective_name")),
        dtype=optional_text(stated.get("dtype")),
        in_elements=integer(stated.get("in_msg_nelems")),
        out_elements=integer(stated.get("out_msg_nelems")),
        nbytes=integer(stated.get("passed_bytes", stated.get("comm_size"))),
        group=optional_text(stated.get("pg_name")),
        group_size=integer(stated.get("pg_size")),
        first_rank=integer(stated.get("global_rank_start")),
        rank_stride=integer(stated.get("global_rank_stride")),
        sequence=integer(stated.get("passed_sequence")),
        source=integer(stated.get("src_rank")),
        destination=integer(stated.get("dst_rank")),
    )


def _passed(inputs: list[Value]) -> dict[str, Any]:
    """What the inputs of `record_param_comms` say, which is all that an older ET has."""
    # After the tensors, if any: sequence, group, rank, name, splits twice, ..., group size.
    values = [value.value for value in inputs]
    at = next((at for at, value in enumerate(inputs) if value.type == "String"), 0)
    if at < 3:
        return {}
    sequence, group = (v[0] if isinstance(v, list) and v else v for v in values[at - 3 : at - 1])
    tensors = values[0] if at > 3 and isinstance(values[0], list) else []
    return {
        "collective_name": values[at],
        "pg_name": group,
        "pg_size": values[-1] if len(values) > at + 3 else None,
        "passed_sequence": sequence,
        "passed_bytes": sum(map(_bytes_of, [tensors, *tensors])) or None,
    }


def _bytes_of(value: object) -> int:
    try:
        tensor = msgspec.convert(value, tuple[int, int, int, int, int, str], strict=False)
    except msgspec.ValidationError:
        return 0
    return tensor[3] * tensor[4]


DETAILS = EtDetails
