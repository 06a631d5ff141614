import numpy as np
import pytest

from et_engine.base.errors import TraceError
from et_engine.model.entries import Entries
from et_engine.model.scope import WHOLE
from et_engine.replay import reading, selection
from et_engine.replay.protocol import Settings, tensors_in
from et_engine.replay.runner import drafts_of
from tests.build import et_of, id_of, node, tensor


def old(id, name, parent, inputs, outputs, **attrs):
    """A node as the ETs that record no strides have it."""
    entry = node(id, name, parent, inputs=inputs, outputs=outputs, op_schema=f"{name}()", **attrs)
    for side in ("inputs", "outputs"):
        entry[side].pop("strides", None)
    return entry


def as_strided(id, parent, strides):
    pair = "GenericList[Int,Int]"
    inputs = [tensor(1, [3, 2]), (pair, [2, 3], [[], []]), (pair, strides, [[], []])]
    return old(id, "aten::as_strided", parent, inputs, [VIEW])


VIEW = tensor(5, [2, 3], storage=1)


@pytest.fixture(params=[1, 2, 100], autouse=True)
def batch(request, monkeypatch):
    monkeypatch.setattr(reading, "BATCH", request.param)


def read(trace, *names):
    return reading.read_ops(trace, np.array([id_of(trace, name) for name in names]))


def test_an_input_has_the_strides_that_its_view_was_last_made_with():
    trace = et_of(
        old(10, "aten::abs", 2, [VIEW], []),
        as_strided(11, 2, [1, 2]),
        old(12, "aten::neg", 2, [VIEW], []),
        old(13, "aten::expand", 2, [tensor(1, [3, 2])], [VIEW]),
        as_strided(14, 13, [0, 1]),
        old(15, "aten::relu", 2, [VIEW], []),
    )
    found = read(trace, "aten::abs", "aten::neg", "aten::relu")
    found.views.fill_in(trace, found.calls)
    assert [tensors_in(call.args)[0].strides for call in found.calls] == [None, [1, 2], [0, 1]]


def test_scratch_is_what_inner_ops_returned_and_were_not_given():
    x, mask, out = (tensor(id, [4]) for id in (21, 22, 23))
    trace = et_of(
        old(10, "aten::dropout", 2, [x], [out]),
        old(11, "aten::empty_like", 10, [x], [mask]),
        old(12, "aten::view", 10, [x], [x]),
        old(13, "aten::mul", 10, [x, mask], [out]),
        old(14, "aten::relu", 2, [out], [tensor(24, [4])], tensor_range='{"0":[0,1]}'),
    )
    found = read(trace, "aten::relu", "aten::dropout")
    assert [call.name for call in found.calls] == ["aten::relu", "aten::dropout"]
    assert found.scratch == {id_of(trace, "aten::dropout"): {22, 23}}
    assert found.with_ranges == {id_of(trace, "aten::relu")}


def test_too_many_ops_are_refused_before_any_is_decoded(monkeypatch):
    trace = et_of(*(old(id, "aten::relu", 2, [VIEW], []) for id in (10, 11, 12)))
    monkeypatch.setattr(selection, "MOST_OPS", 2)
    monkeypatch.delattr(Entries, "_text")
    with pytest.raises(TraceError, match="3 ops are selected"):
        drafts_of(selection.of_scope(trace, WHOLE), Settings(), [])
