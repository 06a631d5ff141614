"""Columns are encoded as the protobuf library encodes each of their values."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from et_engine.formats.chakra import wire
from et_engine.formats.chakra.messages import Attribute, IOInfo, Node, framed

_NATURALS = st.integers(0, 2**63 - 1)
_EDGES = [0, 1, *(2**bits + step for bits in range(7, 63, 7) for step in (-1, 0))]


@given(st.lists(_NATURALS))
@example(_EDGES)
def test_a_number_is_left_out_if_it_is_zero(values):
    found = wire.numbers(Node, "id", np.array(values, np.int64))
    assert found == [Node(id=value).SerializeToString() for value in values]


@given(st.lists(st.integers(-(2**63), 2**63 - 1)))
@example([*_EDGES, -1, -(2**63)])
def test_an_attribute_keeps_its_zero_and_its_sign(values):
    found = wire.numbers(Attribute, "int64_val", np.array(values, np.int64))
    assert found == [Attribute(int64_val=value).SerializeToString() for value in values]


@given(st.lists(st.lists(_NATURALS, min_size=1, max_size=30)))
def test_lists_are_packed(listed):
    rows = np.repeat(np.arange(len(listed)), list(map(len, listed)))
    values = np.array([value for each in listed for value in each], np.int64)
    found = wire.lists(Node, "data_deps", rows, values, len(listed))
    assert found == [Node(data_deps=each).SerializeToString() for each in listed]


def test_messages_of_any_length_are_framed():
    texts = ["\0" * length for length in (1, 125, 126, 127, 128, 20_000)]
    found = wire.framed(wire.delimited(IOInfo, "values", [text.encode() for text in texts]))
    assert found == [framed(IOInfo(values=text)) for text in texts]
