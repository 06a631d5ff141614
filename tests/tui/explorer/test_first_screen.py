"""What shows before any key is pressed, and what is left out."""

import re

import pytest

from tests.build import annotation, kernel, kineto_text, launch, op, run_json, saved, step
from tests.drive import App
from tests.engine.analysis.ranks.jobs import data_parallel, slow

US = 1000
NARROW = (80, 24)


def opened(*events, size=NARROW):
    return App.open(saved(kineto_text(*events)), size=size)


def tree(app):
    """The name and the share of each row in sight."""
    found = (re.match(r"[ ◆◇]+[▸▾ ] (\S.*?) +([\d.<>]+%|-) ", line) for line in app.lines[3:])
    return [(each[1], each[2]) for each in found if each]


@pytest.fixture
def late_heavy():
    """A step of 1 ms on a CPU: 40 ops of 5 µs, and only then 450 µs and 300 µs of work."""
    return [
        step(1, 0, 1000 * US),
        *(op(f"tiny_{at}", 5 * at * US, 5 * US) for at in range(40)),
        op("middling", 200 * US, 300 * US),
        annotation("backward", 500 * US, 450 * US),
        op("aten::mm", 500 * US, 400 * US),
    ]


def test_the_heaviest_path_is_open_and_one_row_totals_the_small_ones(late_heavy):
    app = opened(*late_heavy)
    assert tree(app)[1:] == [
        ("ProfilerStep#1", "100%"),
        ("backward", "45%"),
        ("aten::mm", "40%"),
        ("middling", "30%"),
        ("40 smaller", "20%"),
    ]
    assert app.selected == "aten::mm"
    assert app.line_with(" backward  ").count("█") == 2  # 45% of six cells.


def test_the_small_rows_open_and_a_search_reaches_into_them(late_heavy):
    assert opened(*late_heavy).press("end", "enter").selected == "tiny_0"
    assert opened(*late_heavy).press("/").type("tiny_33").cursor_row.startswith("tiny_33 0.5%")


def test_time_order_is_one_key_away(late_heavy):
    app = opened(*late_heavy).press("o", "home")
    assert "in time order" in app.text
    assert [name for name, _ in tree(app)[2:5]] == ["tiny_0", "tiny_1", "tiny_2"]


def test_a_busy_gpu_orders_the_tree_by_its_own_time():
    app = opened(
        step(1, 0, 1000 * US),
        op("slow_on_host", 0, 50 * US),
        launch(0, US, 1),
        kernel("short", 10 * US, 100 * US, 1),
        op("slow_on_gpu", 50 * US, 10 * US),
        launch(50 * US, US, 2),
        kernel("lengthy", 110 * US, 700 * US, 2),
    )
    shares = dict(tree(app))
    assert list(shares).index("slow_on_gpu") < list(shares).index("slow_on_host")
    assert (shares["slow_on_gpu"], shares["slow_on_host"]) == ("88%", "12%")
    app.press("H")
    assert app.cursor_row.startswith("slow_on_gpu 700 µs")
    assert "by GPU time" in app.press("L").text


def test_threads_are_listed_largest_first():
    app = opened(
        step(1, 0, 1000 * US),
        op("main", 0, 900 * US),
        op("little", 0, 10 * US, tid=2),
        op("much", 100 * US, 500 * US, tid=3),
    )
    threads = [share for name, share in tree(app) if name.startswith("thread")]
    assert threads == ["100%", "50%", "1.0%"]


def test_with_launches_but_no_ops_the_stream_names_the_work():
    events = [step(1, 0, 1000 * US)]
    for at in range(30):
        name, length = ("gemm", 40) if at % 2 else ("relu", 10)
        start = 30 + 50 * (at // 2) + 10 * (at % 2)
        events += [launch(at * US, US, at + 1), kernel(name, start * US, length * US, at + 1)]
    assert {("gemm ×15", "80%"), ("relu ×15", "20%")} <= set(tree(opened(*events)))


def test_a_cpu_trace_has_no_diamonds_and_nothing_of_a_gpu(samples):
    app = App.open(samples / "cpu.kineto.json.gz", size=(200, 50))
    for key in "OHFTZ":
        assert not re.search(r"◆|GPU|CUDA", app.press(key).text), key


def test_a_diamond_marks_the_kernel_that_the_step_waits_for():
    app = opened(
        step(1, 0, 1000 * US),
        launch(0, US, 1),
        kernel("hidden", 10 * US, 300 * US, 1),
        op("aten::mm", 10 * US, 490 * US),
        launch(500 * US, US, 2),
        kernel("awaited", 510 * US, 600 * US, 2),
        size=(80, 40),
    ).press("T", "end", "enter", "enter")
    signs = {name: app.line_with(f"  {name}  ")[0] for name in ("hidden", "awaited")}
    assert signs == {"hidden": " ", "awaited": "◆"}


def test_the_details_take_the_lines_that_they_need(late_heavy):
    app = opened(*late_heavy, size=(200, 50))
    assert app.lines.index(app.line_with("i more")) == 47  # One line of fields, and the keys.


def test_the_header_follows_the_cursor_among_ranks_and_steps():
    app = App.open(data_parallel(3, steps=4, extra=slow(2)).folder())
    for key in ["home", "right", "down", "]", "}", "left"]:
        rank, number = re.search(r"rank (\d)  step (\d)", app.press(key).lines[0]).groups()
        assert f" rank {rank}, step {number} " in app.text
    assert "step 4 (4/4)" in app.press("Z", "end").lines[0]


def test_a_job_opens_in_its_straggler_unless_a_rank_is_asked_for():
    folder = data_parallel(3, steps=4, extra=slow(2)).folder()
    assert "rank 2  step" in App.open(folder).lines[0]
    assert "rank 1  step" in App.open(folder, rank=1).lines[0]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("autograd::engine::evaluate_function: MmBackward0", "▸ autograd: MmBackward0 ×5"),
        ("autograd::engine::evaluate_function: AddmmBackward0", "…ograd: AddmmBackward0"),
        ("/site-packages/lib/net.py(12): forward", "net.py(12): forward"),
        ("<built-in method to of Tensor object at 0x7f00>", "<built-in Tensor.to>"),
        ("nn.Module: Linear_3", "Linear_3"),
        ("void at::native::gemm<float>(int)", "gemm<float> #084f"),
        ("void at::native::gemm<float>(int)", "gemm<f… #084f"),
    ],
)
def test_a_name_as_shown_can_be_pasted_into_the_search_and_into_match(name, shown):
    other = op("void at::cuda::gemm<float>(long)", 0, 50 * US)
    path = saved(kineto_text(other, op(name, 50 * US, 10 * US)))
    assert App.open(path).press("/").type(shown).selected == name
    assert [row["name"] for row in run_json("tree", path, "--match", shown)["rows"]] == [name]


@pytest.mark.parametrize("shown", ["aten::mm f32[8,8] f32[8,8]", "mm f32[8,8]×2", "mm f32[8,8…"])
def test_a_row_of_shapes_can_be_pasted_too(shown):
    def product(at, size):
        shapes = {"Input Dims": [[size, size]] * 2, "Input type": ["float"] * 2}
        return op("aten::mm", at * US, size * US, **shapes)

    app = opened(product(0, 16), product(20, 8)).press("/").type(shown)
    assert "1 of 1" in app.lines[-1] and "8.00 µs" in app.cursor_row


def test_with_lines_to_spare_one_of_many_like_layers_is_opened():
    events = [step(1, 0, 2100 * US)]
    for at in range(20):
        length = (90 if at == 7 else 80) * US
        events += [
            annotation("layer", 100 * at * US, length),
            op("aten::mm", 100 * at * US, length),
        ]
    tall = opened(*events, size=(200, 50))
    assert tall.cursor_row.startswith("aten::mm 4.3%")  # 90 µs of 2,100.
    assert opened(*events).cursor_row.startswith("▸ layer ×20")


def test_a_folded_row_has_a_diamond_only_if_half_of_its_nodes_do():
    def sign(hidden):
        """Of four kernels alike, the first `hidden` end while the host still works."""
        events = [step(1, 0, 1000 * US), op("aten::mm", 10 * US, 990 * US)]
        for at in range(4):
            start = (20 + 100 * at if at < hidden else 1000 + 100 * at) * US
            events += [launch(start if at < hidden else (990 + at) * US, US, at + 1)]
            events += [kernel("gemm", start + 2 * US, 90 * US, at + 1)]
        return opened(*events).press("T", "end", "enter", "enter").line_with("gemm ×4")[0]

    assert (sign(hidden=1), sign(hidden=3)) == ("◆", " ")
