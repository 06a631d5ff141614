from et_tui.subjects.tensors import pane
from tests.drive import App
from tests.engine.analysis.dataflow.programs import diamond


def at(node, **more):
    app = App.open(diamond(), **more)
    app.state.jump(node)
    return app.settle()


def test_the_pane_lists_tensors_and_then_the_ops_that_touch_one():
    app = App.open(diamond(), size=(80, 24)).press("E")
    assert app.cursor_row.startswith("f32[4,8] 128 B aten::ones 3 2")
    assert "(not recorded)" in app.line_with("f16[8] ")
    app.press("enter", "down", "down")
    assert "ops that touch f32[4,8]" in app.text
    assert app.cursor_row == "aten::relu read f32[4,8] 4"
    app.press("enter")
    assert (app.state.tab, app.state.selection) == ("Ops", 4)
    app.press("escape", "escape")
    assert "made by" in app.text


def test_a_weights_uses_open_at_the_present_step(samples):
    app = App.open(samples / "ddp/rank-0.et.json.gz", step=2).press("E", "enter", "enter")
    assert app.state.trace.col.step[app.state.selection] == 2


def test_details_name_each_producer_and_consumer():
    app = at(5)
    assert "from aten::relu" in app.text
    assert "read by aten::add" in app.text
    app.press("i")
    assert "aten::relu, id 4: f32[4,8] as argument 1" in app.text
    assert "no recorded op: f16[8] as argument 1" in at(6).press("i").text


def test_a_key_jumps_along_a_single_edge_and_escape_returns():
    app = at(3)
    assert app.press(")").state.selection == 5
    assert app.press("escape").state.selection == 3
    assert app.press("(").state.selection == 2


def test_a_key_offers_a_choice_of_several_edges():
    app = at(5).press("(")
    assert "Producers" in app.text
    assert app.press("down", "enter").state.selection == 4


def test_a_key_with_nowhere_to_go_says_why(samples):
    assert "No recorded op reads the outputs of aten::add" in at(6).press(")").text
    assert "which tensor is which" in App.open(samples / "cpu.kineto.json.gz").press("(").text


def test_a_large_et_is_followed_only_once_a_key_asks(monkeypatch):
    monkeypatch.setattr(pane, "_MOST_UNASKED", 3)
    app = at(3)
    assert "from aten::ones" not in app.text
    assert "from aten::relu" in app.press(")").text
