from tests.build import kineto_text, run, saved
from tests.drive import App
from tests.engine.analysis.steps.programs import server, training
from tests.engine.analysis.steps.test_serving import BATCHES


def test_the_tab_divides_the_step_under_the_cursor_and_enter_goes_into_it():
    app = App.open(saved(kineto_text(*training([False, True] * 2)))).press("Z", "end")
    assert "optimizer 40.0 µs" in app.text and "micro-batch" in app.text
    state = app.press("up", "enter").state
    assert (state.scope.step, state.tab) == (2, "Ops")


def test_a_phase_becomes_the_scope_and_has_a_plot():
    app = App.open(saved(kineto_text(*server(BATCHES)))).press("Z", "end", "f")
    assert app.state.scope.phase == "decode" and "decode steps  770 µs" in app.text
    assert "median time against tokens" in app.press("g").text
    assert app.press("u").state.scope.is_whole


def test_the_longest_of_many_steps_is_one_key_away():
    batches = [("DECODE bs=4", 9000 if number == 217 else 100) for number in range(300)]
    app = App.open(saved(kineto_text(*server(batches)))).press("Z")
    assert "█" * 20 in next(
        line for line in app.text.splitlines() if " decode " in line and "  4  " in line
    )
    assert "longest first" in app.press("o").text
    assert app.press("o", "down", "enter").state.scope.step == 218


def test_one_long_step_among_a_few_dozen_does_not_flatten_the_others():
    batches = [("DECODE bs=4", 100 if number else 9000) for number in range(40)]
    app = App.open(saved(kineto_text(*server(batches))), size=(80, 24)).press("Z", "end")
    assert app.line_with(" 38  decode").count("█") > 10


def test_the_command_says_how_steps_were_found():
    printed = run("steps", saved(kineto_text(*server(BATCHES)))).stdout
    assert printed.startswith("Steps were found by the server's own marks.")


def test_the_report_draws_the_parts(tmp_path):
    run("report", saved(kineto_text(*training([True] * 2))), "-o", tmp_path / "r.html")
    assert "<title>backward: 30.0 µs</title>" in (tmp_path / "r.html").read_text()
