"""The main screen, by keys, on the hand-made trace of conftest.py."""

import re

import pytest

from et_engine.base.errors import TraceError
from tests import build
from tests.build import kineto_text, op, saved
from tests.drive import App

NARROW = (80, 24)


def row(app):
    """The row under the cursor, without its bar."""
    return re.sub(r" [━╸]+", "", app.cursor_row)


def test_it_opens_on_a_typical_step_with_the_main_thread_open(training):
    app = App.open(training, size=NARROW)
    assert "step 3 (3/4)  700 µs" in app.lines[0]
    assert "91% idle" in app.lines[0]  # Three kernels of 20 µs in 700.
    assert app.line_with("▾ forward").split()[-6:] == ["400", "µs", "60.0", "µs", "160", "µs"]


def test_enter_drills_down_to_a_kernel_and_escape_steps_back(training):
    app = App.open(training, size=NARROW).press("home", "left", "enter", "enter", "enter")
    assert row(app) == "▾ aten::linear ×3 34% 240 µs 60.0 µs 30.0 µs"
    app.press("enter", "enter", "enter", "enter")
    assert re.match(r"gemm<float> #\w+ 2.9% 20.0 µs", row(app))
    assert "f32[64,512], f32[512,8]" in app.line_with("inputs")
    assert app.press("escape", "escape").selected == "aten::addmm"


def test_the_heaviest_path_ends_in_the_slowest_call(training):
    app = App.open(training, size=NARROW).press("home", "left", "*", "up", "up")
    assert row(app).startswith("▾ aten::addmm 14% 100 µs")


@pytest.mark.parametrize(("inner", "reached"), [(9, "aten::mm"), (11, "aten::resolve_conj")])
def test_the_heaviest_path_stops_above_a_trifle(inner, reached):
    events = [op("aten::mm", 0, 100), op("aten::resolve_conj", 10, inner)]
    assert App.open(saved(kineto_text(*events))).press("*").selected == reached


def test_sorting_and_unfolding_keep_the_selection(training):
    app = App.open(training, size=NARROW).press("up", "g")
    assert row(app).startswith("▾ aten::linear 16% 110 µs")
    assert re.findall(r"aten::linear +(\S+)%", app.text) == ["16", "10", "8.6"]
    assert row(app.press("o")).startswith("▾ aten::linear 16% 110 µs")
    assert re.findall(r"aten::linear +(\S+)%", app.text) == ["8.6", "16", "10"]


def test_a_hotspot_lists_its_calls_slowest_first_and_lands_on_one(training):
    app = App.open(training, size=NARROW).press("H")
    assert app.cursor_row.startswith("aten::addmm 198 µs")  # 50 + 100 + 60, less 3 launches of 4.
    assert app.press("enter").cursor_row.startswith("aten::addmm 100 µs")
    assert app.press("down", "enter").state.tab == "Ops"
    assert row(app).startswith("▸ aten::addmm 8.6% 60.0 µs")
    assert "calls of aten::addmm" in app.press("escape").text
    assert "by op" in app.press("escape").text


def test_hotspots_group_by_kernel_and_follow_the_scope(training):
    app = App.open(training, size=NARROW).press("H", "g").type("kernel")
    assert re.match(r"gemm<float> #\w+ 60.0 µs", app.cursor_row)
    assert re.match(r"gemm<float> #\w+ 240 µs", app.press("u").cursor_row)


def test_ranking_by_the_longest_call_selects_that_call():
    events = [op("often", 100 * n, 40) for n in range(3)] + [op("once", 500, 50)]
    app = App.open(saved(kineto_text(*events)), size=NARROW).press("H")
    assert app.cursor_row.startswith("often 120 ns")
    assert app.press("o").type("longest").cursor_row.startswith("once 50 ns")
    assert app.line_with(" often ").split()[1:3] == ["40", "ns"]
    assert app.selected == "once"


def test_moving_in_the_hotspots_moves_the_tree(training):
    app = App.open(training).press("H", "down")
    assert app.selected == "aten::item"
    assert re.search(r"›\s+aten::item", app.text)


def test_hotspots_can_be_filtered(training):
    app = App.open(training, size=NARROW).press("H", "/").type("BACK")
    assert app.cursor_row.startswith("AddmmBackward0")
    assert "aten::item" not in app.text


def test_search_walks_the_matches_and_wraps(training):
    app = App.open(training).press("/").type("aten*mm")
    assert "1 of 3" in app.lines[-1]
    assert "100 µs" in app.press("n").cursor_row
    assert "3 of 3" in app.press("N", "N").lines[-1]
    assert "No name holds 'conv'" in app.press("/").type("conv").lines[-1]


def test_a_search_from_a_thread_begins_with_the_first_match_in_the_scope(training):
    app = App.open(training).press("end", "up")
    assert app.cursor_row.startswith("▸ thread 101")
    assert app.press("/").type("addmm").selected == "aten::addmm"


def test_search_leaves_a_scope_that_has_no_match(training):
    app = App.open(training).press("/").type("Step#1")
    assert app.state.scope.step == 1
    assert app.press("escape").state.scope.step == 3


def test_focus_narrows_every_pane_and_escape_widens_them(training):
    app = App.open(training).press("home", "down", "down", "f", "H")
    assert "in forward  400 µs" in app.lines[0]
    assert "aten::item" not in app.text
    assert "aten::item" in app.press("escape").text


def test_brackets_switch_steps_and_stop_at_the_last(training):
    app = App.open(training).press("]")
    assert "step 4 (4/4)  900 µs" in app.lines[0]
    assert "Step 4 is the last" in app.press("]").lines[-1]


def test_back_and_forward_retrace_jumps(training):
    app = App.open(training).press("/").type("item").press("/").type("Backward")
    assert app.press("<").selected == "aten::item"
    assert app.press(">").selected == "AddmmBackward0"


def test_it_opens_on_the_node_asked_for(training):
    node = build.id_of(App.open(training).state.trace, "aten::addmm", 1)
    app = App.open(training, node=node)
    assert app.state.scope.step == 1
    assert app.cursor_row.startswith("▾ aten::addmm 70.0 µs")


def test_it_opens_on_the_annotation_asked_for(training):
    app = App.open(training, annotation="forward", instance=1)
    assert "in forward" in app.lines[0]
    assert "220 µs" in app.line_with("aten::linear ×3")


@pytest.mark.parametrize("scope", [{"step": 40}, {"node": 10**6}, {"rank": 5}])
def test_a_scope_that_does_not_exist_closes_the_app_with_the_reason(training, scope):
    with pytest.raises(TraceError, match="has no"):
        App.open(training, **scope)


def test_the_threads_pane_goes_to_a_root(training):
    app = App.open(training, size=NARROW).press("T", "end")
    assert app.cursor_row.startswith("stream 7 240 µs")
    assert re.match(r"▾ gemm<float> #\w+ ×3 8.6% 60.0 µs", row(app.press("enter", "enter")))


def test_the_timeline_zooms_on_the_selection_and_follows_it(training):
    app = App.open(training).press("/").type("item").press("=")
    assert "item" + " " * 55 in app.line_with("thread 100")
    assert "┬500 µs" in app.text
    assert "┬500 µs" not in app.press("/").type("linear").text
    assert "┬600 µs" in app.press("0").text


def test_the_full_timeline_is_walked_by_arrows(training):
    app = App.open(training).press("home", "down", "down", "t", "right")
    assert app.selected == "aten::item"
    assert app.press("up").selected == "ProfilerStep#3"
    assert app.press("enter").state.tab == "Ops"


def test_full_details_have_the_whole_name_and_copy_takes_it(training):
    app = App.open(training).press("/").type("gemm").press("y")
    assert app.clipboard == "void at::native::gemm<float>(int)"
    assert "void at::native::gemm<float>(int)" in app.press("i").text
    assert "20,000 ns, from 6,050,000 ns" in app.text
    assert app.press("escape").state.tab == "Ops"


def test_the_palette_and_the_help_come_from_the_commands(training):
    app = App.open(training).press(":").type("previous step")
    assert app.state.scope.step == 2
    assert "[ Go to the previous step" in app.press("?").text + app.press("pagedown").text


def test_the_mouse_opens_tabs_and_selects_rows(training):
    app = App.open(training, size=NARROW).click("▾ forward")
    assert app.selected == "forward"
    assert app.click("Hot").state.tab == "Hotspots"


def test_ranks_are_switched_at_the_same_step(samples):
    app = App.open(samples / "ddp", rank=0).press("O")
    step = app.state.scope.step
    assert f"rank 1  step {step}" in app.press("}").lines[0]
    assert app.press("escape").state.rank == 0


def test_an_et_with_no_times_shows_shapes_and_bytes_but_no_time():
    matrix = build.tensor(5, (256, 4))
    nodes = [*build.et_roots(), build.node(3, "aten::relu", 2, inputs=[matrix], outputs=[matrix])]
    app = App.open(saved(build.et_text(*nodes)), size=NARROW).press("enter")
    assert app.cursor_row == "aten::relu 1 8.00 KiB f32[256,4]"
    for key in "OHTi":
        assert not re.search(r"\d (ns|µs|ms)", app.press(key).text)


def test_text_from_a_trace_stays_text():
    app = App.open(saved(kineto_text(op("[/]\x1b[2J[bold]", 0, 10, note="\x07"))))
    for key in ["enter", "H", "enter", "i", "t", "y"]:
        assert app.press(key).text.replace("\n", "").isprintable()
    assert r"[/]\x1b[2J[bold]" in app.text


def test_what_was_repaired_is_shown(training):
    app = App.open(saved(training.read_bytes()[:-300]))
    assert "1 warning" in app.lines[0]
    assert app.state.trace.warnings[0][:20] in app.press("W").text


def test_calls_have_a_gpu_column_only_where_there_is_a_gpu(training):
    on_cpu = saved(kineto_text(op("aten::mm", 0, 100)))
    for path, has_gpu in ((training, True), (on_cpu, False)):
        titles = App.open(path, size=NARROW).press("H", "enter").line_with("▾time")
        assert ("GPU" in titles) == has_gpu


def test_a_long_thread_id_is_listed_whole():
    app = App.open(saved(kineto_text(op("aten::mm", 0, 100, tid=140737353971520))), size=NARROW)
    assert app.press("T").cursor_row.endswith(" 140737353971520")


def test_an_ets_thread_goes_by_its_number_in_the_details(samples):
    app = App.open(samples / "cpu.et.json.gz")
    assert "execution_trace" not in app.text
    assert "thread 1" in app.press("down", "i").line_with("inside")
