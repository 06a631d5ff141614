"""Shapes, peaks and the roofline, on traces small enough to work out by hand."""

import re

import pytest

from et_engine import Scope
from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.analysis.roofline.bounds import roofline
from et_engine.analysis.roofline.peaks import KNOWN, PRECISIONS, peaks_of
from et_engine.base.errors import NotRecorded
from tests.build import kernel, kineto_text, launch, op, open_rank, run, run_json, saved, trace_of
from tests.conftest import ROOT
from tests.drive import App

BF16 = "c10::BFloat16"
H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "numSms": 132, "totalGlobalMem": 79 << 30}


def shaped(name, start, dur, *inputs, dtype=BF16, **more):
    """An op whose inputs are shapes (lists) or plain values (text, as Kineto writes them)."""
    args = {
        "Input Dims": [each if isinstance(each, list) else [] for each in inputs],
        "Input type": [dtype if isinstance(each, list) else "Scalar" for each in inputs],
        "Concrete Inputs": ["" if isinstance(each, list) else each for each in inputs],
    }
    return op(name, start, dur, **args, **more)


def on_gpu(name, start, kernel_ns, *inputs, called="k", category="kernel", **more):
    return [
        shaped(name, start, 100, *inputs, **more),
        launch(start + 10, 10, start),
        kernel(called, start + 200, kernel_ns, start, category=category),
    ]


def file_of(*events, device=H100):
    return saved(kineto_text(*events, deviceProperties=[device]))


@pytest.fixture(scope="module")
def two_ops():
    """2e12 FLOPs in 4 ms, and 6e8 bytes in 1 ms."""
    return file_of(
        *on_gpu("aten::mm", 1000, 4_000_000, [10_000, 10_000], [10_000, 10_000]),
        *on_gpu("aten::add", 5_000_000, 1_000_000, [10**8], [10**8], "1"),
    )


@pytest.mark.parametrize(
    ("name", "inputs", "flops", "elements"),
    [
        ("addmm", ([512], [141, 512], [512, 512]), 73_996_800, 512 + 2 * 141 * 512 + 512 * 512),
        ("bmm", ([2, 3, 4], [2, 4, 5]), 2 * 2 * 3 * 4 * 5, 24 + 40 + 30),
        ("mv", ([3, 4], [4]), 24, 12 + 4 + 3),
        ("add", ([4, 1], [3], "1"), 12, 4 + 3 + 12),
        ("relu_", ([6],), 6, 12),
        ("sum", ([4, 3], "[1]", "False", ""), 12, 12 + 4),
        ("copy_", ([5], [5], "False"), 0, 10),
        ("native_layer_norm", ([4, 8], "[8]", [8], [8], "1e-5"), 5 * 32, 32 + 8 + 8 + 32),
        ("_softmax", ([4, 8], "1", "False"), 5 * 32, 64),
        # Four query heads share two of keys and values.
        (
            "_scaled_dot_product_flash_attention",
            ([1, 4, 3, 8], [1, 2, 5, 8], [1, 2, 5, 8], "0.", "False"),
            2 * (2 * 4 * 3 * 5 * 8),
            96 + 80 + 80 + 96,
        ),
    ],
)
def test_the_work_of_one_call(name, inputs, flops, elements):
    (row,) = hotspots(
        trace_of(shaped(f"aten::{name}", 0, 10, *inputs)), Scope(), by="shape"
    ).to_dicts()
    assert (row["flops"], row["bytes"]) == (flops, 2 * elements)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("my::kernel", ([4, 4],)),
        ("aten::mm", ([3, 4], [5, 6])),
        ("aten::mm", ([2**40, 2**40], [2**40, 2**40])),
        ("aten::convolution", ([1, 3, 8, 8], [4, 3, 3, 3], "", "", "", "", "", "", "")),
        ("aten::_scaled_dot_product_flash_attention", ([1, 2, 3, 8],) * 3 + ("", "")),
    ],
)
def test_an_op_with_no_model_or_unusable_inputs_is_blank(name, inputs):
    path = saved(kineto_text(shaped(name, 0, 10, *inputs)))
    (row,) = run_json("hotspots", path, "--by", "shape")["rows"]
    assert (row["calls"], row["flops"], row["bytes"], row["tflops_per_s"]) == (1, None, None, None)


def test_an_expanded_input_is_read_once():
    event = shaped("aten::mul", 0, 10, [4, 8], [4, 8], **{"Input Strides": [[8, 1], [0, 1]]})
    assert hotspots(trace_of(event), Scope(), by="shape")["bytes"].item() == 2 * (32 + 8 + 32)


def test_work_counts_once_however_many_ops_wrap_it():
    trace = trace_of(
        shaped("aten::linear", 0, 100, [3, 4], [5, 4], ""),
        shaped("aten::matmul", 10, 80, [3, 4], [4, 5]),
        shaped("aten::mm", 20, 60, [3, 4], [4, 5]),
        shaped("aten::copy_", 30, 10, [3, 5], [3, 5], "False"),
    )
    result = roofline(trace, Scope())
    assert result.rows["op", "time_ns"].rows() == [("aten::mm", 60)]
    assert (result.flops, result.whole_ns) == (120, 100)


def test_each_shape_has_its_bound_its_share_of_peak_and_its_gain(two_ops):
    result = run_json("roofline", two_ops)
    product, add = result["rows"]
    assert result["device"] == "H100-SXM"
    assert (product["bound"], product["tflops_per_s"]) == ("compute", 500)
    assert product["peak_share"] == pytest.approx(500 / 989)
    assert product["gain_ns"] == 4_000_000 - round(2e12 / 989e3)
    assert (add["bound"], add["tb_per_s"]) == ("memory", 0.6)
    assert add["gain_ns"] == 1_000_000 - round(6e8 / 3350)


@pytest.mark.parametrize(
    ("flags", "shares"),
    [
        ("--peak-tflops 1000 --peak-tbps 1.2", [0.5, 0.5]),
        ("--peak-tflops 9 --peak-tflops bf16=2000", [0.25, 0.6 / 3.35]),
        ("--device mi300x", [500 / 1307.4, 0.6 / 5.3]),
    ],
)
def test_flags_override_the_peaks(two_ops, flags, shares):
    rows = run_json("roofline", two_ops, *flags.split())["rows"]
    assert [row["peak_share"] for row in rows] == pytest.approx(shares)


@pytest.mark.parametrize(
    "flags", ["--device Z80", "--peak-tbps 0", "--peak-tflops nan", "--peak-tflops f3=1"]
)
def test_a_wrong_peak_is_refused(two_ops, flags):
    result = run("roofline", two_ops, *flags.split())
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize(
    ("device", "name"),
    [
        (H100 | {"name": "NVIDIA H100 PCIe", "numSms": 114}, "H100-PCIe"),
        ({"name": "NVIDIA A100-SXM4-40GB", "numSms": 108, "totalGlobalMem": 39 << 30}, "A100-40GB"),
        ({"name": "", "computeMajor": 9, "computeMinor": 0, "numSms": 110}, "MI250X"),
        # A slice of a device has none of its peaks.
        (H100 | {"numSms": 60}, "NVIDIA H100 80GB HBM3"),
        ({"name": "NVIDIA GeForce RTX 3090"}, "NVIDIA GeForce RTX 3090"),
    ],
)
def test_the_device_is_told_from_the_header(device, name):
    peaks = peaks_of(open_rank(file_of(kernel("k", 0, 1, 1), device=device)))
    assert (peaks.name, peaks.tb_per_s is not None) == (name, name in KNOWN)


def test_an_unknown_device_has_rates_but_no_shares_and_says_so():
    path = file_of(*on_gpu("aten::mm", 0, 1000, [100, 100], [100, 100]), device={"name": "X1"})
    (row,) = run_json("roofline", path)["rows"]
    assert (row["tflops_per_s"], row["peak_share"], row["gain_ns"]) == (2, None, None)
    assert "no known peak on X1" in run("roofline", path).stderr


@pytest.mark.parametrize(("called", "peak"), [("ampere_sgemm", 67), ("sm90_gemm_tf32f32", 494.5)])
def test_a_kernels_name_tells_tf32_from_f32(called, peak):
    events = on_gpu("aten::mm", 0, 10**6, [999, 999], [999, 999], called=called, dtype="float")
    assert run_json("roofline", file_of(*events))["rows"][0]["peak_tflops_per_s"] == peak


def test_an_upload_is_not_held_against_the_devices_memory():
    upload = {"called": "Memcpy HtoD (Pageable -> Device)", "category": "gpu_memcpy"}
    path = file_of(
        *on_gpu("aten::copy_", 0, 500, [9], [9], "False", **upload),
        *on_gpu("aten::copy_", 1000, 500, [7], [7], "False"),
    )
    assert [row["bytes"] for row in run_json("roofline", path)["rows"]] == [28]


def test_what_was_not_recorded_is_named():
    with pytest.raises(NotRecorded, match="record_shapes"):
        roofline(trace_of(op("aten::mm", 0, 10)), Scope())
    with pytest.raises(NotRecorded, match="no kernels"):
        roofline(open_rank(file_of(shaped("aten::mm", 0, 10, [2, 2], [2, 2]))), Scope())


def test_an_et_and_its_kineto_trace_give_the_same_work(samples):
    def work(name):
        rows = hotspots(open_rank(samples / name), Scope(), by="shape")
        return set(rows.filter(family="product")["name", "flops"].rows())

    assert work("cpu.et.json.gz") == work("cpu.kineto.json.gz") != set()


def test_the_command_plots_each_bound(two_ops):
    plot = [line for line in run("roofline", two_ops).stdout.splitlines() if re.search("│|┤", line)]
    (compute,), (memory,) = ([n for n, line in enumerate(plot) if s in line] for s in "▲●")
    assert compute < memory
    assert plot[compute].index("▲") > plot[memory].index("●")


def test_the_pane_jumps_to_a_shapes_call_and_takes_other_peaks(two_ops):
    app = App.open(two_ops).press("I")
    assert "H100-SXM: 989 TFLOP/s in bf16, 3.35 TB/s" in app.text
    assert "51%" in app.cursor_row
    app.press(".", "enter").type("2000 3")
    assert "25%" in app.cursor_row
    app.press("down", "enter")
    assert app.selected == "aten::add"
    assert "20% of the memory peak" in app.text


def test_the_manual_lists_every_device_with_its_peaks():
    manual = (ROOT / "docs/roofline.md").read_text()
    for name, peaks in KNOWN.items():
        figures = [peaks.tb_per_s, *map(peaks.tflops_in, PRECISIONS)]
        assert " | ".join([f"| {name}", *(f"{n:g}" if n else "-" for n in figures)]) in manual


def test_an_op_that_lost_one_of_its_kernels_is_not_made_faster_by_that():
    square = [1000, 1000]
    whole = *on_gpu("aten::mm", 1000, 30_000, square, square), launch(1030, 10, 2)
    partial = *on_gpu("aten::mm", 100_000, 30_000, square, square), launch(100_030, 10, 3)
    path = file_of(*whole, kernel("k", 31_200, 50_000, 2), *partial)
    (row,) = run_json("roofline", path)["rows"]
    assert (row["calls"], row["time_ns"]) == (1, 80_000)
