from tests.build import id_of, kineto_text, saved
from tests.drive import App
from tests.engine.analysis.compiles.programs import FORWARD, HASH, recompiling, region
from tests.engine.analysis.findings.programs import frame


def test_the_tab_lists_frames_and_enter_goes_to_the_compilation():
    app = App.open(saved(kineto_text(*recompiling(stacks=True)))).press("u", "J")
    assert app.cursor_row.startswith("rest of forward (model.py:44) 3 2 1.30 ms 1 to 3")
    state = app.press("enter").state
    assert state.trace.name(state.selection) == "dynamo"


def test_the_tree_and_details_name_generated_code_and_there_is_no_tab_without_compiles():
    call = f"{HASH}.py(90): call"
    app = App.open(saved(kineto_text(*region("0/0", 0, 100, FORWARD), frame(call, 10, 90))))
    assert "JIT" not in app.text
    app.press("v", "v", "v")
    app.state.jump(id_of(app.state.trace, call))
    assert "generated for forward" in app.press("O", "z").cursor_row
    assert "generated for forward (model.py:41), region 0/0" in app.press("i").text
