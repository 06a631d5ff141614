"""Packed, scaled and grouped products, and ops whose inputs have no recorded type."""

import pytest

from et_engine import Scope
from et_engine.analysis.roofline.bounds import roofline
from et_engine.analysis.roofline.peaks import peaks_of
from tests.build import kernel, launch, op, trace_of

F4, F8, BF16 = "c10::Float4_e2m1fn_x2", "c10::Float8_e4m3fnuz", "c10::BFloat16"
B200 = {"id": 0, "name": "NVIDIA B200"}
SCALE, SCALES, OFFSETS, ABSENT = ("float", [1]), ("TensorList", [[1]]), ("int", [4]), ("", [])
V2_SCALES = (SCALES, "[0]", "[0]") * 2


def shaped(name, start, *inputs, dur=100):
    """Each input is a type with a shape, or a plain value as Kineto writes it."""
    pairs = [("Scalar", []) if isinstance(each, str) else each for each in inputs]
    args = {
        "Input type": [kind for kind, _ in pairs],
        "Input Dims": [shape for _, shape in pairs],
        "Concrete Inputs": [each if isinstance(each, str) else "" for each in inputs],
    }
    return op(name, start, dur, **args)


def row_of(name, *inputs):
    events = shaped(f"aten::{name}", 0, *inputs), launch(10, 10, 1), kernel("k", 200, 500, 1)
    return roofline(trace_of(*events, deviceProperties=[B200]), Scope()).rows.row(0, named=True)


def test_an_fp4_element_is_two_values_in_one_byte():
    row = row_of("_scaled_mm", (F4, [8, 16]), (F4, [16, 4]), SCALE, SCALE, ABSENT, ABSENT, "15")
    assert (row["flops"], row["bytes"]) == (2 * 8 * 4 * 32, 128 + 64 + 2 * 32)
    assert (row["precision"], row["peak_tflops_per_s"]) == ("f4", 9000)


def test_the_second_scaled_product_has_its_bias_and_type_further_on():
    row = row_of("_scaled_mm_v2", (F8, [8, 16]), (F8, [16, 4]), *V2_SCALES, (BF16, [4]), "6", "[]")
    assert (row["flops"], row["bytes"], row["precision"]) == (1024 + 32, 128 + 64 + 8 + 128, "f8")


@pytest.mark.parametrize(
    ("a", "b", "flops", "elements"),
    [
        ([32, 16], [4, 16, 8], 2 * 32 * 16 * 8, 512 + 512 + 32 * 8),
        ([4, 8, 16], [16, 32], 2 * 8 * 16 * 32, 512 + 512 + 8 * 32),
        ([8, 64], [64, 16], 2 * 8 * 64 * 16, 512 + 1024 + 4 * 8 * 16),
        ([4, 8, 16], [4, 16, 8], 4 * 2 * 8 * 16 * 8, 512 + 512 + 4 * 8 * 8),
    ],
)
def test_each_row_of_a_grouped_product_meets_one_matrix(a, b, flops, elements):
    row = row_of("_grouped_mm", (BF16, a), (BF16, b), OFFSETS, ABSENT, ABSENT)
    assert (row["flops"], row["bytes"]) == (flops, 2 * elements)


@pytest.mark.parametrize(
    ("name", "scales"),
    [("_scaled_grouped_mm", (SCALE, SCALE)), ("_scaled_grouped_mm_v2", V2_SCALES)],
)
def test_a_scaled_grouped_product_writes_16_bits(name, scales):
    row = row_of(name, (F8, [32, 16]), (F8, [4, 16, 8]), *scales, OFFSETS)
    assert (row["flops"], row["bytes"]) == (8192, 512 + 512 + 2 * 256)


def test_cat_takes_its_type_from_what_ran_beneath_it():
    parts = ("TensorList", [[2, 3], [4, 3]])
    copy = "void at::native::CatArrayBatchedCopy<at::native::OpaqueType<2u>, unsigned int, 2>(int)"
    events = [shaped("aten::narrow", 5, ("long int", [6, 3]), dur=2)]
    for at, name in enumerate(("k", copy, "k")):
        events += [shaped("aten::cat", 1000 * at, parts, "0"), launch(1000 * at + 10, 10, at + 1)]
        events.append(kernel(name, 1000 * at + 200, 500, at + 1))
    rows = roofline(trace_of(*events), Scope()).rows
    assert sorted(rows["bytes", "calls"].rows()) == [(2 * 18 * 2, 1), (2 * 18 * 8, 1)]


@pytest.mark.parametrize(("second", "nbytes"), [("double", [2 * 18 * 8]), ("bool", [])])
def test_cat_takes_its_type_from_its_results_users_if_they_agree(second, nbytes):
    cat = shaped("aten::cat", 0, ("TensorList", [[2, 3], [4, 3]]), "-2")
    user = shaped("my::op", 200, ("float", [2, 3]), ("double", [6, 3]), (second, [6, 3]))
    assert roofline(trace_of(cat, user), Scope()).rows["bytes"].to_list() == nbytes


@pytest.mark.parametrize(
    ("name", "processors", "gib", "known"),
    [
        ("NVIDIA H800", 132, 79, "H800-SXM"),
        ("NVIDIA H20", 78, 95, "H20"),
        ("NVIDIA H20-3e", 78, 139, "H20-141GB"),
        ("NVIDIA H200", 132, 139, "H200"),
        ("NVIDIA GH200 480GB", 132, 94, "GH200-96GB"),
        ("AMD Instinct MI300A", 228, 128, "MI300A"),
        ("AMD Instinct MI355X", 256, 287, "MI355X"),
    ],
)
def test_devices_with_like_names_are_told_apart(name, processors, gib, known):
    device = {"id": 0, "name": name, "numSms": processors, "totalGlobalMem": gib << 30}
    assert peaks_of(trace_of(kernel("k", 0, 5, 1), deviceProperties=[device])).name == known
