import re

import pytest

from et_engine.base import units
from et_engine.base.text import inert, short_name
from et_tui.toolkit.widgets.glyphs import to_ascii
from et_tui.toolkit.widgets.lines import cells, cut, fit, plain, wrap


@pytest.mark.parametrize(
    ("ns", "shown"),
    [
        (None, "-"),
        (0, "0 ns"),
        (999, "999 ns"),
        (3_648, "3.65 µs"),
        (99_960, "100 µs"),
        (999_600, "1.00 ms"),
        (-48_200_000, "-48.2 ms"),
        (7_200 * 10**9, "7,200 s"),
    ],
)
def test_durations_have_three_digits(ns, shown):
    assert units.duration(ns) == shown


def test_what_was_not_recorded_is_never_zero():
    assert {f(None) for f in (units.duration, units.size, units.count, units.share)} == {"-"}


def test_a_share_is_not_rounded_to_none_or_all():
    shares = [units.share(fraction) for fraction in (0, 0.0001, 0.07, 0.52, 0.998, 1)]
    assert shares == ["0%", "<0.1%", "7.0%", "52%", ">99%", "100%"]


def test_rates_and_operations_have_three_digits():
    figures = [units.figure(x) for x in (611.2, 90.34, 0.8812, 0.0001, 0, None)]
    assert figures == ["611", "90.3", "0.881", "<0.001", "0", "-"]
    assert [units.flops(n) for n in (12, 73_996_800)] == ["12", "74.0 M"]


def test_sizes_are_in_powers_of_1024():
    assert [units.size(n) for n in (512, 4 << 20)] == ["512 B", "4.00 MiB"]


def test_control_codes_are_spelled_out_and_brackets_kept():
    assert inert("a\x1b[31m\n\x9b\u202e[/]é") == r"a\x1b[31m\n\x9b\u202e[/]é"


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>,"
            " std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<float>)",
            "vectorized_elementwise_kernel<CUDAFunctor_add, float>",
        ),
        ("void cutlass::Kernel2<cutlass_80_sgemm>(cutlass_80_sgemm::Params)", "cutlass_80_sgemm"),
        ("ncclDevKernel_AllReduce_Sum(ncclDevComm*, unsigned long)", "ncclDevKernel_AllReduce_Sum"),
        ("_ZN7cutlass6KernelI9fast_gemmEEvv", "cutlass Kernel fast_gemm"),
        ("torch/nn/modules/module.py(1520): _call_impl", "module.py(1520): _call_impl"),
        ("lib/torch/cuda/__init__.py(9): init", "cuda/__init__.py(9): init"),
        ("<built-in method linear of type object at 0x7f00>", "<built-in linear>"),
        ("<built-in method run of torch._C._Engine object at 0x7f00>", "<built-in _Engine.run>"),
        ("<built-in method wait of PyCapsule object at 0x7f00>", "<built-in wait>"),
        (
            "<built-in method  of pybind11_builtins.pybind11_detail_record_v1 object at 0x7f00>",
            "<built-in C++ function>",
        ),
        ("aten::mm bf16[8,4] bf16[4,2]", "aten::mm bf16[8,4] bf16[4,2]"),
        ("void cudnn::bn_bw<float, 128, true, 1>(float, int)", "bn_bw<float, 128>"),
        ("execute_context_1(88)_generation_0(0)", "execute_context_1(88)_generation_0(0)"),
        ("void at::<unnamed>::pool<float, (int)16, (bool)0>(T1 *)", "pool<float, 16>"),
        ("aten::conv2d(0)", "aten::conv2d(0)"),
        ("Memcpy DtoD (Device -> Device)", "Memcpy DtoD (Device -> Device)"),
    ],
)
def test_a_short_name_keeps_what_tells_it_apart(name, short):
    assert re.sub(r" #[0-9a-f]{4}$", "", short_name(name)) == short


@pytest.mark.parametrize("width", [18, 30, 200])
def test_kernels_that_differ_never_read_alike(width):
    names = [
        *(f"void moe::GemmKernel<{flag}, 2>(moe::Params)" for flag in ("true", "false")),
        *(f"void {space}::dispatch(int*)" for space in ("internode", "intranode")),
        *(f"scan_rows({kind}*)" for kind in ("int", "long")),
        *(f"sm90_xmma_gemm_bf16bf16_bf16f32_f32_{end}" for end in ("tn_n", "nt_n")),
        *(f"_ZN3lib4gemmILi{size}EEEvv" for size in (16, 32)),
    ]
    shown = {cut(short_name(name), width) for name in names}
    assert (len(shown), max(map(len, shown)) <= width) == (len(names), True)


@pytest.mark.parametrize("width", range(12))
def test_a_line_fits_exactly_even_with_wide_characters(width):
    assert cells(plain(fit(["ab", "注意力", "c"], width))) == width


def test_wrapping_breaks_at_spaces_and_inside_words_that_are_too_long():
    assert wrap("one two abcdefghij", 7) == ["one two", "abcdefg", "hij"]


def test_ascii_keeps_the_width():
    assert to_ascii("▸ é 3 µs 注") == "> e 3 us ??"
