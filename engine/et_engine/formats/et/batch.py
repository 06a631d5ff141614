"""Decode a stretch of an Execution Trace into packed columns, here or in a worker."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated

import msgspec

from et_engine.formats.json import pieces

_Id = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]


class NodeFields(msgspec.Struct, gc=False):
    """The fields that shape the tree. Attributes and tensors are decoded when asked for."""

    id: _Id
    name: str = ""
    parent: _Id = -1  # Until schema 1.0.2.
    ctrl_deps: _Id = -1
    inclusive_dur: float | None = None


DECODER = pieces.Decoder(NodeFields)


class NodeBatch(msgspec.Struct, array_like=True):
    """The nodes of a stretch, as the bytes of parallel int64 arrays."""

    names: list[str]
    name: bytes
    id: bytes
    parent_id: bytes
    has_times: bool
    texts: list[tuple[bytes, int]]
    """Each piece compressed, and the nodes in it."""


def batch_of(decoded: Iterable[tuple[bytes, list[NodeFields]]]) -> NodeBatch:
    """Pack pieces, each of which is its text and its nodes."""
    compress, texts, nodes = pieces.compressor(), [], []
    for text, found in decoded:
        texts.append((compress(text), len(found)))
        nodes += found
    codes: dict[str, int] = defaultdict(itertools.count().__next__)
    name = array("q", [codes[node.name] for node in nodes])
    return NodeBatch(
        list(codes),
        name.tobytes(),
        array("q", [node.id for node in nodes]).tobytes(),
        array("q", [max(node.parent, node.ctrl_deps) for node in nodes]).tobytes(),
        any(node.inclusive_dur is not None for node in nodes),
        texts,
    )
