"""The diff screen, from the command and from inside the app."""

import pytest

from et_engine.analysis.diff import WAYS
from et_engine.analysis.diff.opening import open_sides
from et_engine.model.scope import WHOLE
from et_tui.subjects.diff.screen import diff_screen
from tests.build import saved
from tests.drive import App
from tests.engine.analysis.ranks.jobs import data_parallel, slow
from tests.pty_terminal import COMMAND, Terminal
from tests.tui.subjects.diff.runs import run_file


def screen(a, b, by=None, size=(100, 30)):
    return App(
        lambda report: diff_screen(*open_sides((a, b), (WHOLE,) * 2, False, None, report), by), size
    )


@pytest.fixture(scope="module")
def pair():
    before = run_file(more=[("aten::old", 30)], name="before.json")
    return before, run_file(mm=[400, 400, 401, 400], name="after.json")


@pytest.mark.parametrize("size", [(100, 30), (80, 24)])
def test_it_opens_on_the_verdict_and_the_largest_change(pair, size):
    app = screen(*pair, size=size)
    assert "Slower: the step goes from 470 µs to 540 µs (+14.9%)" in app.text
    assert app.cursor_row.startswith("aten::mm +100 µs slower 300 µs 400 µs")


def test_it_says_when_the_steps_are_too_few():
    app = screen(run_file(steps=2, mm=[200, 400]), run_file(steps=2, mm=[1100, 1500]))
    assert "Too few steps to tell" in app.text and "unsure" in app.cursor_row


def test_enter_opens_the_slowest_call_in_the_run_that_has_it(pair):
    app = screen(*pair).press("enter")
    assert (app.state.job.label, app.state.scope.step, app.selected) == (
        "after.json",
        3,
        "aten::mm",
    )
    app.press("escape", "a")
    assert (app.state.job.label, app.selected) == ("before.json", "aten::mm")
    app.press("escape", "down")
    assert "B has no such call" in app.press("b").text
    assert (app.press("enter").state.job.label, app.selected) == ("before.json", "aten::old")


def test_by_path_enter_follows_the_change_down_the_tree_and_escape_climbs_back(pair):
    app = screen(*pair).click("path")
    for name in ("▸ forward", "▸ Linear_0", "▸ aten::linear", "aten::mm"):
        assert app.cursor_row.startswith(f"{name} +100 µs slower")
        app.press("enter")
    assert app.selected == "aten::mm"
    assert app.press(*["escape"] * 4).cursor_row.startswith("▸ forward")
    assert "aten::linear > aten::mm +100 µs" in app.press("g").cursor_row


def test_a_change_outside_any_op_opens_where_it_shows():
    assert screen(run_file(), run_file(sleep=90)).cursor_row.startswith("forward +90.0 µs")


def test_rows_can_be_filtered_and_the_sides_swapped(pair):
    app = screen(*pair).press("/").type("old")
    assert app.cursor_row.startswith("aten::old -30.0 µs removed") and "aten::mm" not in app.text
    assert app.press("x").cursor_row.startswith("aten::old +30.0 µs added")
    assert "Faster" in app.text and "aten::mm" in app.press("escape").text


def test_warnings_are_counted_and_listed():
    whole = run_file()
    app = screen(whole, saved(whole.read_text()[:-300]))
    assert "(W)" in app.lines[0] and " B: " in app.press("W").text


@pytest.mark.parametrize("other", ["cpu.kineto.json.gz", "cpu.et.json.gz", "ddp"])
def test_every_grouping_draws_and_opens(samples, other):
    app = screen(samples / "cpu.kineto.json.gz", samples / other, size=(80, 24))
    for _ in WAYS:
        app.press("a")
        del app.shell.screens[1:]
        app.press("tab")
        assert "Working" not in app.text and "bug" not in app.text


def test_inside_the_app_a_key_compares_with_another_step_or_trace(pair):
    app = App.open(run_file(relu=[100, 100, 160, 100]), step=3).press("D").type("step 2")
    assert app.cursor_row.startswith("aten::relu +60.0 µs slower")
    app.press("escape", "D").type("another").type(str(pair[0]))
    assert "A: before.json" in app.text
    app.press("escape", "D").type("another").type(str(pair[0].with_name("gone.json")))
    assert "gone.json does not exist" in app.text.replace("\n", "") and app.state.scope.step == 3
    assert "~no-one/a.json" in "".join(app.press("D").type("another").type("~no-one/a.json").lines)


def test_from_the_ranks_pane_a_key_compares_the_straggler_with_a_typical_rank():
    app = App.open(data_parallel(extra=slow(2)).folder()).press("D")
    assert "rank 2" in app.line_with("B: ")
    assert "+5.00 ms" in app.line_with("aten::mm")


def test_on_a_terminal_the_command_opens_the_screen(pair):
    with Terminal(COMMAND, "diff", *pair) as terminal:
        terminal.wait_for("aten::mm")
        assert "q quit" in terminal.text
        terminal.send("q")
        assert terminal.process.wait(30) == 0


def test_a_narrow_screen_never_shows_half_of_a_pair_of_columns(pair):
    app = screen(*pair)
    seen = set()
    for width in range(60, 100):
        app.size = (width, 24)
        titles = app.settle().line_with("  change")
        seen.add(("calls A" in titles, "calls B" in titles))
        assert (" A " in f"{titles} ") == (" B " in f"{titles} ")
    assert seen == {(False, False), (True, True)}


def test_a_path_that_is_too_long_keeps_its_end(pair):
    app = screen(*pair, by="path", size=(56, 24)).press("g")
    assert app.cursor_row.startswith("…") and "aten::linear > aten::mm +100 µs" in app.cursor_row
