"""A tool that loads a trace and saves it again can turn 512 into 512.0 or "512"."""

import gzip
import json

import pytest

from et_engine import Scope
from et_engine.analysis.dataflow import edges
from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.analysis.memory.usage import memory
from et_engine.analysis.roofline.peaks import peaks_of
from et_engine.model.arguments import signature, tensor_bytes
from et_engine.model.scope import WHOLE
from tests.build import (
    et_of,
    id_of,
    kineto_text,
    node,
    op,
    open_rank,
    run_json,
    saved,
    tensor,
    trace_of,
)

spellings = pytest.mark.parametrize("spell", [int, float, str, lambda n: str(float(n))])


def rewritten(value, spell):
    if isinstance(value, dict):
        return {key: rewritten(item, spell) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rewritten(item, spell) for item in value]
    return spell(value) if type(value) is int else value


def shaped(name, types, dims, strides=(), start=0):
    args = {"Input type": types, "Input Dims": dims, "Input Strides": strides}
    return op(name, start, 1000, **args)


def work(trace):
    return hotspots(trace, Scope(), by="shape").select("name", "calls", "flops", "bytes").rows()


@spellings
def test_kineto_shapes_and_strides_mean_the_same_in_any_spelling(spell):
    dims, strides = [[4, 512], [4, 512], []], [[512, 1], [0, 1], []]  # The second is expanded.
    types = ["float", "float", "Scalar"]
    trace = trace_of(
        shaped("aten::add", types, rewritten(dims, spell), rewritten(strides, spell)),
        shaped("aten::add", types, dims, strides, start=2000),
    )
    assert work(trace) == [("aten::add f32[4,512] f32[4,512]", 2, 2048, 4 * (2048 + 512 + 2048))]
    assert tensor_bytes(trace, [id_of(trace, "aten::add")]).tolist() == [2 * 4 * 2048]


@spellings
def test_a_list_of_tensors_keeps_its_shapes_in_a_command(spell):
    event = shaped("aten::cat", ["TensorList"], rewritten([[[2, 8], [3, 8]]], spell))
    rows = run_json("hotspots", saved(kineto_text(event)), "--by", "shape")["rows"]
    assert [row["name"] for row in rows] == ["aten::cat [[2,8], [3,8]]"]


def conv_then_relu(spell):
    x, weight, y = tensor(101, [1, 3, 8, 8]), tensor(102, [4, 3, 3, 3]), tensor(103, [1, 4, 3, 3])
    settings = [("GenericList[Int,Int]", [n, n], [[], []]) for n in (2, 0, 1)]
    inputs = [x, weight, ("None", "<None>", []), *settings, ("Int", 1, [])]
    given, made = rewritten(inputs, spell), rewritten([y], spell)
    return et_of(
        node(3, "aten::conv2d", 2, inputs=given, outputs=made),
        node(4, "aten::relu", 2, inputs=made, outputs=rewritten([tensor(104, y[2])], spell)),
    )


@spellings
def test_an_ets_tensors_and_integers_mean_the_same_in_any_spelling(spell):
    trace = conv_then_relu(spell)
    conv, relu = id_of(trace, "aten::conv2d"), id_of(trace, "aten::relu")
    assert work(trace) == [
        ("aten::conv2d f32[1,3,8,8] f32[4,3,3,3] stride 2", 1, 2 * 9 * 108, 4 * (192 + 108 + 36)),
        ("aten::relu f32[1,4,3,3]", 1, 36, 4 * (36 + 36)),
    ]
    assert [*map(str, signature(trace, conv).inputs[3:])] == ["[2, 2]", "[0, 0]", "[1, 1]", "1"]
    assert tensor_bytes(trace, [conv, relu]).tolist() == [4 * (192 + 108 + 36), 4 * (36 + 36)]


@spellings
def test_dataflow_follows_tensors_in_any_spelling(spell):
    found = edges(conv_then_relu(spell), WHOLE).select("producer_name", "name", "label")
    assert found.rows() == [("aten::conv2d", "aten::relu", "f32[1,4,3,3]")]


def test_a_list_of_digits_is_not_taken_for_a_tensor():
    digits = ("GenericList[" + ",".join(["String"] * 6) + "]", [*"123456"], [[]] * 6)
    trace = et_of(node(3, "custom::op", 2, inputs=[digits, tensor(101, [8])]))
    assert tensor_bytes(trace, [id_of(trace, "custom::op")]).tolist() == [4 * 8]


@pytest.mark.parametrize("size", [512.5, "many", "²", "9" * 30, True, None, 1e300])
def test_a_shape_that_cannot_be_read_is_marked_and_gives_no_work(size):
    """Without its second operand, the sum would seem to have 4 elements."""
    trace = trace_of(shaped("aten::add", ["float", "float"], [[4, 1], [4, size]]))
    assert work(trace) == [("aten::add f32[4,1] f32[?]", 1, None, None)]


@pytest.mark.parametrize("spell", [float, str])
def test_a_recorded_trace_gives_the_same_with_all_its_arguments_rewritten(samples, spell):
    """Modules need the sequence numbers of backward ops, and memory its sizes and addresses."""
    file = samples / "cpu.kineto.json.gz"
    document = json.loads(gzip.decompress(file.read_bytes()))
    for event in document["traceEvents"]:
        event["args"] = rewritten(event.get("args", {}), spell)
    clean, changed = open_rank(file), open_rank(saved(json.dumps(document)))
    for by in ("shape", "module"):
        assert hotspots(changed, Scope(), by=by).equals(hotspots(clean, Scope(), by=by))
    assert memory(changed, WHOLE).live.equals(memory(clean, WHOLE).live)


@spellings
def test_the_device_is_known_in_any_spelling(spell):
    device = {"id": 0, "name": "NVIDIA A100-SXM4-40GB", "totalGlobalMem": 40 << 30, "numSms": 108}
    trace = trace_of(op("aten::mm", 0, 10), deviceProperties=rewritten([device], spell))
    assert peaks_of(trace).name == "A100-40GB"
