"""Read an Execution Trace into flat columns, in file order."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.formats.et.batch import DECODER, batch_of
from et_engine.formats.json.batches import batches
from et_engine.formats.json.stream import Document


@dataclass
class NodeColumns:
    """Parallel columns, one row for each entry of the file."""

    names: list[str]
    name: Ints
    id: Ints
    parent_id: Ints
    has_times: bool = False
    """Whether it is an ET+ file."""


def read_nodes(document: Document, keep: Callable[[bytes, int], None]) -> NodeColumns:
    """Read every node. `keep` is handed each piece, compressed, and its node count."""
    codes: dict[str, int] = {}
    name, ids, parent_id = array("i"), array("q"), array("q")
    has_times = False
    for batch in batches(document, DECODER, batch_of):
        for text, count in batch.texts:
            keep(text, count)
        code_of = np.array([codes.setdefault(each, len(codes)) for each in batch.names], np.int32)
        name.frombytes(code_of[np.frombuffer(batch.name, np.int64)].tobytes())
        ids.frombytes(batch.id)
        parent_id.frombytes(batch.parent_id)
        has_times |= batch.has_times
    return NodeColumns(
        list(codes), np.asarray(name), np.asarray(ids), np.asarray(parent_id), has_times
    )
