"""A node of an Execution Trace that keeps its parts as text, in either layout."""

from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import UNSET, Raw, field

from et_engine.formats.et.nodes import listed_attrs
from et_engine.model.entries import decoded
from et_engine.model.et_values import LazyNode, Operands, Side, as_list

_NULL = Raw(b"null")
_BETWEEN = b"\0"  # No JSON text holds it.
_AS_FIELDS = (
    *("rf_id", "fw_parent", "seq_id", "scope", "tid", "fw_tid", "op_schema"),
    *("kernel_backend", "kernel_file", "pg_name"),
)
"""The attributes that the oldest schemas, or ET+, have among a node's own fields."""
_fields = attrgetter(*_AS_FIELDS)
_NO_FIELDS = (UNSET,) * len(_AS_FIELDS)


class Attr(msgspec.Struct, gc=False):
    name: str
    value: object = None


class _RawGroup(msgspec.Struct, gc=False):
    values: Raw = _NULL
    types: Raw = _NULL
    shapes: Raw = _NULL
    strides: Raw = _NULL


_AnyGroup = _RawGroup | list[Raw] | str | float | bool | None
"""A list is the values of the older layout. The rest is damage, which loses only that side."""
_attrs = msgspec.json.Decoder(list[Attr]).decode


class LazyEtNode(LazyNode, gc=False):
    given: _AnyGroup = field(name="inputs", default=None)
    input_types: Raw = _NULL
    input_shapes: Raw = _NULL
    input_strides: Raw = _NULL
    returned: _AnyGroup = field(name="outputs", default=None)
    output_types: Raw = _NULL
    output_shapes: Raw = _NULL
    output_strides: Raw = _NULL
    listed: Raw = field(name="attrs", default=_NULL)
    rf_id: Any = UNSET
    fw_parent: Any = UNSET
    seq_id: Any = UNSET
    scope: Any = UNSET
    tid: Any = UNSET
    fw_tid: Any = UNSET
    op_schema: Any = UNSET
    kernel_backend: Any = UNSET
    kernel_file: Any = UNSET
    pg_name: Any = UNSET

    def inputs(self) -> Side:
        group = self.given
        if not isinstance(group, _RawGroup):
            group = _RawGroup(
                _joined(group), self.input_types, self.input_shapes, self.input_strides
            )
        return _side(group)

    def outputs(self) -> Side:
        group = self.returned
        if not isinstance(group, _RawGroup):
            rest = self.output_types, self.output_shapes, self.output_strides
            group = _RawGroup(_joined(group), *rest)
        return _side(group)

    def attrs(self) -> dict[str, Any]:
        try:
            attrs = {attr.name: attr.value for attr in _attrs(self.listed)}
        except (msgspec.DecodeError, RecursionError):
            attrs = listed_attrs(decoded(self.listed))
        if (fields := _fields(self)) != _NO_FIELDS:
            for name, value in zip(_AS_FIELDS, fields, strict=True):
                if value is not UNSET:
                    attrs.setdefault(name, value)
        return attrs


def _joined(values: object) -> Raw:
    return Raw(b"[%s]" % b",".join(as_list(values)))


def _side(group: _RawGroup) -> Side:
    operands = _operands(_BETWEEN.join((group.types, group.shapes, group.strides)))
    values = decoded(group.values)
    if type(values) is not list or len(values) != len(operands.types):
        values = _fitted(values, len(operands.types))
    return operands, values


@lru_cache(maxsize=8192)
def _operands(text: bytes) -> Operands:
    types, shapes, strides = map(decoded, text.split(_BETWEEN))
    types = list(map(str, as_list(types)))
    return Operands(types, _fitted(shapes, len(types)), _fitted(strides, len(types)))


def _fitted(values: object, count: int) -> list[Any]:
    return (as_list(values) + [None] * count)[:count]
